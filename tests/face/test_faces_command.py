import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
from clips import draw_scene, write_clip

import mienwave
from mienwave.errors import DataWarning
from mienwave.face.track import FIRST_NETWORK, get_network_path
from mienwave.io.video.container import read_frame_times
from mienwave.io.video.frames import read_frames
from mienwave.io.video.image import to_bgr_image
from mienwave.labels import EXPRESSIONS

COLUMNS = ["frame", "time", "face", "x", "y", "width", "height", "expression", *EXPRESSIONS]
COLUMNS += ["eye_open", "blink", "brow_inner", "brow_outer", "mouth_width", "lip_corner"]
COLUMNS += ["mouth_open", "yaw", "pitch", "roll", "mouth_covered", "cut"]


def draw_face(expression):
    return draw_scene((160, 120, 100, expression))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    images = [draw_face("neutral")] * 20 + [draw_scene()] * 20 + [draw_face("happiness")] * 20
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", images)


def test_frames_without_face_have_missing_measures(cli, clip, tmp_path):
    run = cli("faces", clip, "-o", tmp_path / "out.csv")
    assert (run.status, run.err.count("\n"), "Haar" in run.err) == (0, 1, True)
    table = pd.read_csv(tmp_path / "out.csv")
    assert table.columns.tolist() == COLUMNS
    np.testing.assert_allclose(table["time"], np.arange(60) / 10)
    assert table["face"].tolist() == [1] * 20 + [0] * 20 + [1] * 20
    assert table.loc[20:39, "x":].isna().all(axis=None)
    assert table["expression"].dropna().tolist() == ["neutral"] * 20 + ["happiness"] * 20
    returned = mienwave.faces(clip, detector="haar")
    assert returned.attrs["detector"] == "haar"
    pd.testing.assert_frame_equal(returned, table, check_dtype=False, atol=0.051)


def test_clip_without_face_warns(tmp_path):
    with pytest.warns(DataWarning, match="grey.mp4") as caught:
        table = mienwave.faces(
            write_clip(tmp_path / "grey.mp4", [draw_scene()] * 9), detector="haar"
        )
    assert [warning.message.args[0].code for warning in caught] == ["no_face_in_source"]
    assert len(table) == 9
    assert table.loc[:, "x":].isna().all(axis=None)


@pytest.mark.parametrize("pixels", ["yuvj420p", "yuv420p10le", "yuv444p", "gray"])
def test_pixel_format_does_not_change_expression(tmp_path, pixels):
    names = ["neutral", "happiness", "anger"]
    path = write_clip(tmp_path / "a.mkv", [draw_face(name) for name in names], pixels=pixels)
    assert mienwave.faces(path, detector="haar")["expression"].tolist() == names


def test_baseline_corrects_resting_expression(tmp_path):
    resting_image = cv2.addWeighted(draw_face("sadness"), 0.9, draw_face("neutral"), 0.1, 0)
    path = write_clip(tmp_path / "a.mp4", [resting_image] * 70 + [draw_face("happiness")] * 10)
    uncorrected, corrected = (
        mienwave.faces(path, detector="haar", baseline=b) for b in (None, "4:6")
    )
    assert uncorrected["expression"].tolist() == ["sadness"] * 70 + ["happiness"] * 10
    assert corrected["expression"].tolist() == ["neutral"] * 70 + ["happiness"] * 10
    np.testing.assert_allclose(corrected[list(EXPRESSIONS)].sum(axis=1), 1, atol=1e-5)


def test_directory_rows_name_file_and_unreadable_file_warns(cli, tmp_path):
    directory = tmp_path / "in"
    (directory / "more").mkdir(parents=True)
    cv2.imwrite(directory / "=a, b.PNG", draw_face("happiness"))
    cv2.imwrite(directory / "more" / "c.jpg", draw_scene())
    write_clip(directory / "d.mp4", [draw_face("neutral")] * 2)
    for name in ("broken.jpg", "._d.mp4", "notes.txt"):
        (directory / name).write_text("no picture")
    run = cli("faces", directory, "-o", tmp_path / "out.csv", "--detector", "haar")
    assert (run.status, run.err.count("\n"), "broken.jpg" in run.err) == (0, 1, True)
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["file"].tolist() == ["'=a, b.PNG", "d.mp4", "d.mp4", "more/c.jpg"]
    assert table["expression"].fillna("").tolist() == ["happiness", "neutral", "neutral", ""]


def test_every_image_in_directory_is_read_or_reported(tmp_path):
    cv2.imencode(".jpg", draw_face("happiness"))[1].tofile(tmp_path / "100%.jfif")
    write_clip(tmp_path / "b.avif", [draw_face("happiness")], codec="libsvtav1")
    for unreadable in ("c.heic", "d.cr2"):
        (tmp_path / unreadable).write_bytes(b"\0" * 99)
    with pytest.warns(DataWarning) as caught:
        table = mienwave.faces(tmp_path, tmp_path / "out.csv", detector="haar")
    assert table["file"].tolist() == ["100%.jfif", "b.avif"]
    assert set(table["expression"]) == {"happiness"}
    unsupported, skipped = (warning.message.args[0] for warning in caught)
    assert (unsupported.code, unsupported.values) == (
        "unsupported_media_files",
        {"names": ["d.cr2"]},
    )
    assert skipped.code == "media_file_skipped"
    assert "c.heic" in skipped.values["reason"]
    saved = pd.read_csv(tmp_path / "out.csv")
    pd.testing.assert_frame_equal(table, saved, check_dtype=False, atol=0.051)


def test_timestamp_gap_warns(tmp_path):
    times = np.r_[np.arange(10) / 10, 3600 + np.arange(10) / 10]
    path = write_clip(tmp_path / "a.mkv", [draw_face("neutral")] * 20, times=times)
    with pytest.warns(DataWarning, match=r"a\.mkv.*0\.9.*3600\.0"):
        table = mienwave.faces(path, detector="haar")
    np.testing.assert_allclose(table["time"], times)


def test_annotated_video_preserves_timestamps_and_draws_box(clip, tmp_path):
    copy, plot = tmp_path / "copy.mp4", tmp_path / "plot.svg"
    table = mienwave.faces(clip, detector="haar", fps=2, annotate=copy, plot=plot)
    np.testing.assert_allclose(read_frame_times(copy), np.arange(12) / 2)
    for (*_, frame), left in zip(read_frames(copy), table["x"], strict=True):
        blue, _, red = to_bgr_image(frame)[120].astype(int).T
        yellow = np.flatnonzero(red - blue > 30)
        assert yellow[:1].tolist() == ([] if np.isnan(left) else [pytest.approx(left, abs=2)])
    assert all(name in plot.read_text() for name in (*EXPRESSIONS, "yaw", "too few frames"))


def test_custom_network_classes_name_columns(cli, clip, tmp_path):
    options = ("--classifier", get_network_path(FIRST_NETWORK), "--classes", "a,b,c,d,e,f,g,h")
    assert cli("faces", clip, "-o", tmp_path / "out.csv", *options).status == 0
    table = pd.read_csv(tmp_path / "out.csv")
    assert ("".join(table.columns[8:16]), table["expression"].iloc[-1]) == ("abcdefgh", "b")
    assert table["mouth_width"].iloc[-1] > table["mouth_width"].iloc[0] + 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fps", "0"], "fps"),
        (["--fps", "nan"], "fps"),
        (["--jobs", "0"], "jobs"),
        (["--baseline", "5"], "START:END"),
        (["--baseline", "3:1"], "START:END"),
        (["--baseline", "2.5:3.5"], "no face from 2.5 to 3.5 s"),
        (["--baseline", "70:80"], "no face from 70 to 80 s"),
        (["--person", "1"], "X,Y"),
        (["--plot", "plot.txt"], ".png"),
        (["--classes", "a,b"], "--classifier"),
        (["--classifier", __file__], "no usable ONNX"),
    ],
)
def test_invalid_options_preserve_existing_output(cli, clip, tmp_path, options, message):
    output = tmp_path / "out.csv"
    existing_content = ",".join(COLUMNS) + "\n"
    output.write_text(existing_content)
    run = cli("faces", clip, "-o", output, "--detector", "haar", *options)
    assert (run.status, message in run.err) == (2, True)
    assert [file.read_text() for file in tmp_path.iterdir()] == [existing_content]


def test_output_cannot_overwrite_input_video(cli, clip, tmp_path):
    before = clip.read_bytes()
    assert cli("faces", clip, "-o", clip).status == 2
    assert cli("faces", clip, "-o", tmp_path / "out.csv", "--annotate", clip).status == 2
    assert clip.read_bytes() == before


def test_command_avoids_heavy_imports_and_disables_telemetry(clip, tmp_path):
    script = """
import os, sys
from mienwave.cli import main
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
try:
    main(sys.argv[1:])
finally:
    heavy = {"pandas", "scipy", "sklearn", "matplotlib", "mne", "torch"}
    print(sorted(heavy & set(sys.modules)), os.environ["ORT_DISABLE_TELEMETRY"])
"""
    command = [sys.executable, "-c", script, "faces", clip, "-o", tmp_path / "out.csv"]
    assert subprocess.check_output(command, text=True).splitlines()[-1] == "[] 1"
