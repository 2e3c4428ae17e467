import numpy as np
import pytest

from mienwave.face import FaceSettings, track_video
from mienwave.face.detection import YuNetDetector
from mienwave.face.yunet_file import load_yunet_weights
from mienwave.labels import EXPRESSIONS

pytestmark = [
    pytest.mark.usefixtures("yunet"),
    pytest.mark.filterwarnings("error::mienwave.errors.DataWarning"),
]
parametrize_detectors = pytest.mark.parametrize("detector", ["yunet", "haar"])


@pytest.fixture
def read_track(data):
    def track_file(name, detector, **settings):
        return track_video(data / "videos" / name, FaceSettings(detector, **settings), threads=1)

    return track_file


@pytest.mark.parametrize(("detector", "min_detection_rate"), [("yunet", 0.95), ("haar", 0.85)])
def test_small_faces_are_detected_across_cuts(read_track, detector, min_detection_rate):
    assert read_track("webcam_signers.mp4", detector, keep=()).found.mean() >= min_detection_rate


@parametrize_detectors
def test_cartoon_has_no_face(read_track, detector):
    assert read_track("no_face.mp4", detector).found.mean() <= 0.02


@parametrize_detectors
def test_track_ends_at_cut_to_cartoon(read_track, detector):
    assert read_track("face_noface.mov", detector).found.tolist() == [True] * 72 + [False] * 97


@parametrize_detectors
@pytest.mark.parametrize("name", ["single_face.mp4", "rotated_90.mp4"])
def test_neutral_to_smile_transition_is_scored(read_track, name, detector):
    labels = np.array(EXPRESSIONS)[read_track(name, detector).scores.argmax(axis=1)]
    assert (set(labels[:10]), set(labels[30:60])) == ({"neutral"}, {"happiness"})


def test_browser_recording_yields_all_frames(read_track):
    result = read_track("mediarecorder_firefox.webm", "yunet")
    assert len(result.time) == 324
    assert (np.diff(result.time) > 0).all()
    assert result.found.mean() > 0.95


@parametrize_detectors
@pytest.mark.parametrize("pixel", [(310, 190), (980, 520)])
def test_track_stays_on_selected_face_of_six(read_track, detector, pixel):
    boxes = read_track(
        "RAVDESS_zoom_demo.mp4", detector, person="{},{}".format(*pixel), fps=10
    ).boxes
    assert (np.hypot(*(boxes[:, :2] + boxes[:, 2:] / 2 - pixel).T) < 90).all()


def test_yunet_logs_no_opencv_warning(data, yunet, capfd):
    detector = YuNetDetector(load_yunet_weights(force_retry=True))

    assert detector._run_detector(np.zeros((120, 160), np.uint8), 0) == []
    assert capfd.readouterr().err == ""
