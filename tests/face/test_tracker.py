import cv2
import numpy as np
import pytest
from clips import BACKGROUND_LEVEL, draw_scene, write_clip

from mienwave.errors import InputError
from mienwave.face import FaceReader, FaceSettings, FaceTrack, track_video
from mienwave.face.detection import Box, Detector, crop_box
from mienwave.face.tracker import Template
from mienwave.io.video.frames import read_frames
from mienwave.io.video.image import to_grey_image
from mienwave.labels import EXPRESSIONS

FPS = 20
LEFT, RIGHT = (70, 120, 64), (225, 120, 110, "happiness")


@pytest.fixture(params=["haar", "yunet"])
def detector(request):
    if request.param == "yunet":
        request.getfixturevalue("yunet")
    return request.param


def track_centres(images, detector, person="largest"):
    """Return the centre's x in each image, or NaN."""
    reader = FaceReader(FaceSettings(detector, keep=("crops",), person=person))
    track = FaceTrack.from_chunks(
        [reader.read(image, i / FPS, i) for i, image in enumerate(images)]
    )
    return track.boxes[:, 0] + track.boxes[:, 2] / 2


def repeat_scene(seconds, *faces):
    return [draw_scene(*faces)] * round(seconds * FPS)


def assert_centres_close(centres, expected):
    np.testing.assert_allclose(centres, np.broadcast_to(expected, centres.shape), atol=12)


def test_larger_face_entering_is_ignored(detector):
    assert_centres_close(
        track_centres(repeat_scene(1, LEFT) + repeat_scene(3, LEFT, RIGHT), detector), 70
    )


def test_bystander_does_not_replace_occluded_participant(detector):
    walking = [draw_scene((225 - i / 4, 120, 110)) for i in range(7 * FPS)]
    centres = track_centres(
        repeat_scene(1, LEFT)
        + repeat_scene(1, LEFT, RIGHT)
        + walking
        + repeat_scene(1, LEFT, RIGHT),
        detector,
    )
    assert_centres_close(centres, np.repeat([70, np.nan, 70], [2 * FPS, 7 * FPS, FPS]))


def test_track_returns_to_participant_from_other_face(detector):
    centres = track_centres(
        repeat_scene(1, LEFT) + repeat_scene(2, RIGHT) + repeat_scene(1, LEFT, RIGHT), detector
    )
    assert_centres_close(centres[-FPS + 4 :], 70)


def test_lost_face_is_redetected_at_new_position(detector):
    centres = track_centres(
        repeat_scene(2, LEFT) + repeat_scene(2) + repeat_scene(1, (250, 90, 70)), detector
    )
    assert_centres_close(centres, np.repeat([70, np.nan, 250], [2 * FPS, 2 * FPS, FPS]))


def test_occluded_face_is_lost_within_200_ms(detector):
    covered = draw_scene(LEFT)
    covered[80:160, 30:110] = np.random.default_rng(0).integers(60, 200, (80, 80))
    assert np.isnan(
        track_centres(repeat_scene(3, LEFT) + [covered] * FPS, detector)[-FPS + 4 :]
    ).all()


@pytest.mark.parametrize("speed", [1, 5, 22])
def test_moving_face_is_tracked(detector, speed):
    positions = 60 + abs((np.arange(40) * speed) % 400 - 200)
    assert_centres_close(
        track_centres([draw_scene((x, 120, 70)) for x in positions], detector), positions
    )


@pytest.mark.parametrize(
    ("person", "x"),
    [("largest", 225), ("Left", 70), ("right", 225), ("60, 130", 70), ("5,5", np.nan)],
)
def test_person_option_selects_face(detector, person, x):
    assert_centres_close(track_centres(repeat_scene(0.5, LEFT, RIGHT), detector, person), x)


def test_unknown_person_error_lists_choices():
    with pytest.raises(InputError, match=r"'tallest'.*largest, left.*X,Y"):
        FaceReader(FaceSettings("haar", person="tallest"))


@pytest.mark.parametrize(
    ("side", "size"), [(32, (640, 480)), (64, (1920, 1080)), (400, (640, 480))]
)
def test_faces_of_all_sizes_are_detected(detector, side, size):
    (centre,) = track_centres([draw_scene((300, 240, side), size=size)], detector)
    assert abs(centre - 300) < side / 6


def test_low_contrast_face_is_detected(detector):
    image = draw_scene((180, 120, 90)) // 5
    image[:, :40] = 235
    assert_centres_close(track_centres([image], detector), 180)


@pytest.mark.parametrize("degrees", [-25, 25])
def test_tilted_face_is_detected(detector, degrees):
    rotation = cv2.getRotationMatrix2D((100, 120), degrees, 1)
    image = cv2.warpAffine(
        draw_scene((100, 120, 90)), rotation, (320, 240), borderValue=BACKGROUND_LEVEL
    )
    assert_centres_close(track_centres([image], detector), 100)


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 3), (17, 17)])
def test_degenerate_image_shapes_have_no_face(detector, shape):
    assert np.isnan(track_centres([np.zeros(shape, np.uint8)] * 2, detector)).all()


def test_detector_rarely_runs_on_static_scenes(monkeypatch):
    calls = []
    detect_boxes = Detector._detect_boxes
    monkeypatch.setattr(
        Detector, "_detect_boxes", lambda *args: calls.append(1) or detect_boxes(*args)
    )
    track_centres(repeat_scene(5, LEFT), "haar")
    assert len(calls) < 15
    calls.clear()
    track_centres(repeat_scene(5), "haar")
    assert len(calls) < 5


def test_single_frame_expression_is_scored(tmp_path, detector):
    images = repeat_scene(2, (160, 120, 100))
    images[25] = draw_scene((160, 120, 100, "happiness"))
    track = track_video(write_clip(tmp_path / "a.mp4", images, fps=FPS), FaceSettings(detector))
    happy = track.scores.argmax(axis=1) == EXPRESSIONS.index("happiness")
    assert np.flatnonzero(happy).tolist() == [25]


def test_track_is_independent_of_threads_and_batching(tmp_path, detector):
    images = [draw_scene(*[(90 + i - i % 3, 120, 80)] * (i % 50 < 40)) for i in range(140)]
    path = write_clip(tmp_path / "a.mp4", images, fps=FPS, options={"qp": "0"})
    settings = FaceSettings(detector, keep=("scores", "embedding", "crops"))
    reader = FaceReader(settings)
    live = FaceTrack.from_chunks(
        [reader.read(to_grey_image(f), t, i) for i, t, f in read_frames(path)]
    )
    assert live.found.sum() == 120
    assert not live.crops[~live.found].any()
    for threads in (1, 3):
        track = track_video(path, settings, threads=threads)
        np.testing.assert_equal(track.to_dict(), live.to_dict())


def test_interval_past_end_gives_empty_track(tmp_path):
    track = track_video(
        write_clip(tmp_path / "a.mp4", repeat_scene(0.2)), FaceSettings("haar"), start=5
    )
    assert (track.boxes.shape, track.scores.shape) == ((0, 4), (0, 8))


@pytest.mark.parametrize("side", [30, 48, 100, 190, 450])
def test_crop_is_centred_on_box(side):
    y, x = np.mgrid[:600, :600] + 0.5
    blob = (250 * np.exp(-((x - 301.3) ** 2 + (y - 287.6) ** 2) / (side / 6) ** 2)).astype(np.uint8)
    crop = crop_box(blob, Box(301.3, 287.6, side), 48)
    for profile in (crop.sum(axis=0), crop.sum(axis=1)):
        assert np.average(np.arange(48), weights=profile) == pytest.approx(23.5, abs=0.05)


@pytest.mark.parametrize("box", [Box(0, 0, 90), Box(-500, 40, 50), Box(900, 900, 700)])
def test_crop_outside_image_replicates_border(box):
    assert (crop_box(np.full((61, 83), 7, np.uint8), box, 48) == 7).all()


def test_template_recovers_shift_despite_brightness_change():
    box = Box(160, 120, 96)
    template = Template(crop_box(draw_scene((160, 120, 96)), box, 48))
    correlation, moved = template.match_crop(
        crop_box(draw_scene((163, 118, 99)) // 2, box, 48), box
    )
    assert correlation > 0.85
    assert moved == pytest.approx((163, 118, 99), abs=1)
