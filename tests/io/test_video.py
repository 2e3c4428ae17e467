import av
import cv2
import numpy as np
import pytest
from clips import write_clip
from hypothesis import given
from hypothesis import strategies as st

from mienwave.errors import DataWarning, InputError
from mienwave.io.video import frames as video_frames
from mienwave.io.video.container import probe_video, read_frame_times
from mienwave.io.video.frames import read_frames, select_frames
from mienwave.io.video.image import to_bgr_image, to_grey_image

pytestmark = pytest.mark.filterwarnings("error::mienwave.errors.DataWarning")

GOP_OPTIONS = {"g": "20", "bf": "3", "sc_threshold": "0", "b_strategy": "0"}
MPEG = {"g": "20", "bf": "2", "b": "1M", "sc_threshold": "1000000000"}
ENCODINGS = {
    "h264.mp4": {"options": GOP_OPTIONS},
    "open.mp4": {"options": {**GOP_OPTIONS, "x264-params": "open-gop=1"}},
    "refresh.mkv": {"options": {"g": "20", "bf": "0", "intra-refresh": "1"}},
    "fragments.mp4": {"options": GOP_OPTIONS, "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "h264.mkv": {"options": GOP_OPTIONS},
    "h264.avi": {"options": GOP_OPTIONS},
    "open.avi": {"options": {**GOP_OPTIONS, "x264-params": "open-gop=1"}},
    "h264.ts": {"options": GOP_OPTIONS},
    "h264.flv": {"options": GOP_OPTIONS},
    "bare.h264": {"options": GOP_OPTIONS},
    "hevc.mov": {"codec": "libx265", "options": {"g": "20"}},
    "ten-bit.mp4": {"pixels": "yuv420p10le", "options": GOP_OPTIONS},
    "vp8.webm": {"codec": "libvpx", "options": {"g": "20"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "20", "cpu-used": "8", "b": "1M"}},
    "mpeg4.avi": {"codec": "mpeg4", "options": MPEG},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": MPEG},
    "mjpeg.avi": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "rgb.mkv": {"codec": "ffv1", "pixels": "bgr0"},
}


def make_numbered_images(count):
    """Make images that encode their index in eight binary stripes, above noise."""
    bits = (np.arange(count)[:, None] >> np.arange(8)) & 1
    images = (100 + 60 * bits).repeat(8, axis=1)[:, None].repeat(48, axis=1).astype(np.uint8)
    images[:, 32:] = np.random.default_rng(0).integers(80, 140, (count, 16, 64))
    return images


def decode_image_number(frame):
    return int((to_grey_image(frame)[8, 4::8] > 130) @ (1 << np.arange(8)))


def read_frame_records(path, **options):
    return [
        (number, time, decode_image_number(frame))
        for number, time, frame in read_frames(path, **options)
    ]


def make_expected_records(numbers, fps=25):
    return [(number, pytest.approx(number / fps), number) for number in numbers]


@pytest.fixture(scope="module", params=ENCODINGS)
def clip(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / request.param
    return write_clip(path, make_numbered_images(100), fps=25, **ENCODINGS[request.param])


def test_every_frame_has_correct_index_and_time(clip):
    info = probe_video(clip)
    assert (info.width, info.height, info.n_frames, info.issues) == (64, 48, 100, ())
    assert info.duration == pytest.approx(4)
    assert read_frame_records(clip) == make_expected_records(range(100))


@pytest.mark.parametrize("threads", [1, 3])
def test_interval_matches_full_decode(clip, threads):
    for first, last in [(0, 7), (18, 22), (39, 40), (40, 41), (57, 83), (90, 100)]:
        frames = read_frame_records(clip, start=first / 25, stop=last / 25, threads=threads)
        assert frames == make_expected_records(range(first, last))
    assert read_frame_records(clip, start=9) == []


@pytest.mark.parametrize("threads", [1, 3])
def test_lower_fps_selects_evenly_spaced_frames(clip, threads):
    for first, step in [(0, 5), (3, 7), (19, 41), (1, 38)]:
        frames = read_frame_records(clip, start=first / 25, fps=25 / step, threads=threads)
        assert frames == make_expected_records(range(first, 100, step))


@pytest.mark.parametrize(("kind", "max_decoded"), [("h264.mp4", 65), ("mjpeg.avi", 20)])
def test_lower_fps_decodes_fewer_frames(tmp_path, monkeypatch, kind, max_decoded):
    path = write_clip(tmp_path / kind, make_numbered_images(100), fps=25, **ENCODINGS[kind])
    decode, decoded = video_frames._decode_frames, []
    monkeypatch.setattr(
        video_frames,
        "_decode_frames",
        lambda *args: (decoded.append(f) or f for f in decode(*args)),
    )
    assert len(read_frame_records(path, fps=5)) == 20
    assert 20 <= len(decoded) <= max_decoded


@given(st.lists(st.integers(1, 300), min_size=1, max_size=60), st.floats(0.2, 80), st.floats(0, 2))
def test_selected_frames_are_sorted_in_range_and_bounded(gaps, fps, start):
    times = (np.cumsum(gaps) - gaps[0]) / 1000
    inside = select_frames(times, start, start + 3)
    selected = select_frames(times, start, start + 3, fps)
    assert set(selected) <= set(inside)
    assert (np.diff(selected) > 0).all()
    assert min(len(inside), 1) <= len(selected) <= 3 * fps + 1


@pytest.mark.parametrize("fps", [25, 30, 1000])
def test_fps_at_or_above_native_selects_every_frame(fps):
    assert select_frames(np.arange(50) / 25, fps=fps).tolist() == list(range(50))


def test_webm_without_duration_preserves_variable_frame_times(tmp_path):
    times = np.r_[np.arange(60) / 30, 2 + np.arange(20) / 10]
    path = write_clip(
        tmp_path / "browser.webm",
        make_numbered_images(80),
        times=times,
        codec="libvpx",
        muxer={"live": "1"},
    )
    with av.open(str(path)) as container:
        assert container.duration is None
    frames = read_frame_records(path)
    assert (len(frames), frames[60], frames[-1]) == (80, (60, 2.0, 60), (79, 3.9, 79))
    assert probe_video(path).duration == pytest.approx(4)
    assert [time for _, time, _ in read_frame_records(path, fps=2)] == [
        0,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        3.5,
    ]


def test_time_starts_at_first_frame(tmp_path):
    path = write_clip(tmp_path / "late.mkv", make_numbered_images(10), times=7 + np.arange(10) / 25)
    assert read_frame_records(path) == make_expected_records(range(10))


def test_frames_hidden_by_edit_list_are_excluded(tmp_path):
    times = (np.arange(30) - 7) / 25
    path = write_clip(
        tmp_path / "trimmed.mp4", make_numbered_images(30), times=times, options=GOP_OPTIONS
    )
    assert read_frame_records(path) == [(i, pytest.approx(i / 25), i + 7) for i in range(23)]


def test_concatenated_streams_are_timed_consecutively(tmp_path):
    images = make_numbered_images(100)
    parts = [write_clip(tmp_path / f"{i}.ts", images[i : i + 50], fps=25) for i in (0, 50)]
    joined = tmp_path / "joined.ts"
    joined.write_bytes(b"".join(part.read_bytes() for part in parts))
    with pytest.warns(DataWarning) as records:
        frames = read_frame_records(joined), read_frame_records(joined, start=3)
    assert frames == (make_expected_records(range(100)), make_expected_records(range(75, 100)))
    assert [record.message.args[0].code for record in records] == ["video_clock_reset"] * 2


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_tags_yield_upright_image(tmp_path, degrees, mirrored):
    upright = np.full((48, 64), 60, np.uint8)
    upright[:16, :32] = 200
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -degrees // 90).copy()
    path = write_clip(tmp_path / "turned.mp4", [stored] * 2, turn=(degrees, mirrored))
    _, _, frame = next(read_frames(path))
    np.testing.assert_array_equal(to_grey_image(frame) > 130, upright > 130)
    np.testing.assert_array_equal(to_bgr_image(frame)[..., 0] > 130, upright > 130)
    assert (probe_video(path).width, probe_video(path).height) == (64, 48)
    if not mirrored:
        opencv_image = cv2.VideoCapture(str(path)).read()[1]
        np.testing.assert_array_equal(opencv_image[..., 0] > 130, upright > 130)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(tmp_path, orientation):
    from PIL import Image, ImageOps

    stored = np.full((48, 64), 60, np.uint8)
    stored[:16, :32] = 200
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / "100%d.jpg"
    Image.fromarray(stored).save(path, exif=exif)
    ((_, _, frame),) = read_frames(path)
    with Image.open(path) as photo:
        expected = np.asarray(ImageOps.exif_transpose(photo))
    np.testing.assert_array_equal(to_grey_image(frame) > 130, expected > 130)


def test_anamorphic_video_is_scaled_to_square_pixels(tmp_path):
    options = {"x264-params": "sar=3/2"}
    path = write_clip(
        tmp_path / "wide.mkv", make_numbered_images(2), options=options, turn=(90, False)
    )
    assert [to_grey_image(frame).shape for *_, frame in read_frames(path)] == [(96, 48)] * 2
    assert (probe_video(path).height, probe_video(path).width) == (96, 48)


def test_grey_image_is_a_view(tmp_path):
    _, _, frame = next(read_frames(write_clip(tmp_path / "a.mp4", make_numbered_images(2))))
    assert np.shares_memory(to_grey_image(frame), np.frombuffer(frame.planes[0], np.uint8))


@pytest.mark.parametrize("kind", ["h264.mp4", "h264.mkv", "h264.avi", "mjpeg.avi", "vp8.webm"])
def test_truncated_file_yields_decodable_frames_and_warns(tmp_path, kind):
    muxer = {"movflags": "faststart"} if kind.endswith("mp4") else None
    path = write_clip(
        tmp_path / kind, make_numbered_images(200), fps=25, muxer=muxer, **ENCODINGS[kind]
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.warns(DataWarning) as records:
        frames = read_frame_records(path)
    issue = records[0].message.args[0]
    assert (issue.code, issue.values["file"]) == ("truncated_file", str(path))
    assert 70 < len(frames) < 130
    assert frames[:70] == make_expected_records(range(70))
    assert read_frame_records(path, stop=1) == make_expected_records(range(25))


def test_corrupt_packet_affects_only_dependent_frames(tmp_path):
    path = write_clip(
        tmp_path / "holed.mp4", make_numbered_images(100), fps=25, options=GOP_OPTIONS
    )
    with av.open(str(path)) as container:
        packet = list(container.demux())[45]
    content = bytearray(path.read_bytes())
    content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(content)
    for threads in (1, 3):
        with pytest.warns(DataWarning, match="holed.mp4") as records:
            frames = read_frame_records(path, threads=threads)
        assert records[0].message.args[0].code == "corrupt_video"
        assert frames[:40] + frames[-40:] == make_expected_records([*range(40), *range(60, 100)])


def test_longer_audio_is_not_reported_as_truncation(tmp_path):
    path = tmp_path / "sound.mkv"
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", 25, width=64, height=48)
        audio = container.add_stream("pcm_s16le", 8000, layout="mono")
        for image in make_numbered_images(25):
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, "gray")))
        for second in range(3):
            audio_frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
            audio_frame.sample_rate, audio_frame.pts = 8000, second * 8000
            container.mux(audio.encode(audio_frame))
    assert (probe_video(path).duration, probe_video(path).issues) == (1, ())


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "does not exist"), (b"", "is empty"), (b"a,b\n" * 9, "as video")]
)
def test_invalid_video_raises_with_file_name(tmp_path, content, cause):
    path = tmp_path / "bad.mp4"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=f"bad.mp4.*{cause}"):
        probe_video(path)


def test_modified_file_is_reindexed(tmp_path):
    assert len(read_frame_times(write_clip(tmp_path / "a.mp4", make_numbered_images(5)))) == 5
    assert len(read_frame_times(write_clip(tmp_path / "a.mp4", make_numbered_images(9)))) == 9


def test_non_utf8_tag_is_ignored(tmp_path):
    path = tmp_path / "tagged.avi"
    with av.open(str(path), "w") as output:
        output.metadata["title"] = "cafX"
        stream = output.add_stream("mjpeg", 10, width=32, height=32, pix_fmt="yuvj420p")
        output.mux(stream.encode(av.VideoFrame(32, 32, "yuvj420p")))
        output.mux(stream.encode())
    path.write_bytes(path.read_bytes().replace(b"cafX", "café".encode("latin-1")))
    assert probe_video(path).n_frames == 1
