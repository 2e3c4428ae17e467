import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from exports import index_issues, write_lines
from numpy.testing import assert_allclose

import mienwave
from mienwave.errors import InputError
from mienwave.io.features.feature_formats import (
    HEADER_KEYS,
    extract_expression_scores,
    identify_exporter,
)
from mienwave.io.tables.cells import CellGrid
from mienwave.io.tables.columns import ColumnReader
from mienwave.recordings.feature_tables import FeatureFile, read_feature_files, read_features


def read_lines(tmp_path, *lines, true_fps=None, extra_columns=()):
    """Return the table in ``lines``, and the values of its issues by code."""
    feature_file = FeatureFile(write_lines(tmp_path / "a.csv", lines), extra_columns)
    return feature_file.build_single_table(true_fps), index_issues(feature_file.issues)


def test_openface_yields_primary_face_without_metadata(tmp_path):
    table, issues = read_lines(
        tmp_path,
        "frame, face_id, timestamp, confidence, success, pose_Tx, pose_Rx, x_0, AU01_r, AU01_c",
        "1, 0, 0.0, 0.98, 1, 40, 0.1, 300, 1.5, 1",
        "1, 1, 0.0, 0.98, 1, 90, 0.9, 500, 4.0, 1",
        "2, 0, 0.1, 0.00, 0, 0, 0, 0, 0, 0",
        "3, 0, 0.2, 0.98, 1, 40, 0.2, 300, 0.5, 0",
    )
    assert table.names == ("pose_Rx", "AU01_r", "AU01_c")
    assert_allclose(table.values, [[0.1, 1.5, 1], [np.nan] * 3, [0.2, 0.5, 0]])
    assert issues["secondary_faces"]["count"] == 1


def test_py_feat_yields_largest_face_and_keeps_empty_frames(tmp_path):
    table, _ = read_lines(
        tmp_path,
        ",FaceRectX,FaceRectWidth,FaceScore,x_0,AU12,happiness,Identity,Identity_1,input,frame,approx_time",
        "0,5,20,0.9,1,0.1,0.1,Person_1,3,a.mp4,0,00:00",
        "1,5,90,0.9,1,0.5,0.7,Person_0,3,a.mp4,0,00:00",
        "2,,,,,,,,,a.mp4,15,00:00",
        "3,5,90,0.9,1,0.6,0.8,Person_0,3,a.mp4,30,00:01",
    )
    assert (table.names, table.time.tolist()) == (("AU12", "happiness"), [0, 0.5, 1])
    assert_allclose(table.values, [[0.5, 0.7], [np.nan] * 2, [0.6, 0.8]])


def test_label_columns_are_not_features(tmp_path):
    table, issues = read_lines(
        tmp_path,
        "Band powers;;",
        "Time (s);Subject;alpha;beta;valence;label;note",
        "2;1;1,5;#DIV/0!;7;1;x",
        "1;1;0,5;2;7;1;y",
    )
    assert (table.names, table.time.tolist()) == (("alpha", "beta"), [1, 2])
    assert_allclose(table.values, [[0.5, 2], [1.5, np.nan]])
    values = issues["non_numeric_features"]
    assert (values["column"], values["rows"]) == ("beta", [3])


def test_long_table_is_pivoted_by_channel(tmp_path):
    table, _ = read_lines(
        tmp_path, "time,channel,alpha,beta", "0,Cz,1,2", "0,Pz,3,4", "1,Cz,,", "1,Pz,7,8"
    )
    assert table.names == ("Cz_alpha", "Cz_beta", "Pz_alpha", "Pz_beta")
    assert_allclose(table.values, [[1, 2, 3, 4], [np.nan, np.nan, 7, 8]])


def test_real_mind_monitor_export_is_read(data):
    table, issues = read_features(next((data / "formats/mind-monitor").iterdir()))
    assert (len(table.names), table.names[0], issues) == (20, "Delta_TP9", [])
    assert_allclose([*table.time[:2], table.values[0, 0]], [0.839, 1.848, 0.80945124], atol=1e-6)


def test_table_without_time_raises(tmp_path):
    with pytest.raises(InputError, match="no column 'time'"):
        read_lines(tmp_path, "alpha,beta", "1,2", "3,4")


BASIC_EXPRESSIONS = {"neutral", "happiness", "sadness", "fear", "anger", "surprise", "disgust"}


@pytest.mark.parametrize(
    ("name", "tool", "rows", "last", "count", "expressions"),
    [
        ("pyfeat2.csv", "py-feat", 20, 1.46, 87, BASIC_EXPRESSIONS),
        ("pyfeat0.csv", "py-feat", 1, 0, 30, BASIC_EXPRESSIONS),
        ("imotions6.txt", "iMotions", 519, 17.316, 47, BASIC_EXPRESSIONS | {"contempt"}),
        ("facereader.txt", "FaceReader", 12106, 403.5, 7, BASIC_EXPRESSIONS),
        ("openface.csv", "OpenFace", 100, 0.099, 44, set()),
    ],
)
def test_real_face_tables_are_read(data, name, tool, rows, last, count, expressions):
    path = data / "formats/face-tables" / name
    table, issues = read_features(path)
    assert identify_exporter(ColumnReader(CellGrid(path, HEADER_KEYS), HEADER_KEYS)) == tool
    assert (len(table.time), len(table.names)) == (rows, count)
    assert table.time[-1] == pytest.approx(last, abs=0.005)
    assert len(issues) == (name == "openface.csv")  # Its video claimed 1,000 frames a second.
    metadata_words = (
        "age",
        "date",
        "time",
        "frame",
        "rect",
        "identity",
        "male",
        "glasses",
        "mesh",
        "_eye",
    )
    assert [item for item in table.names if any(map(item.lower().count, metadata_words))] == []
    scores = extract_expression_scores(table)
    assert set(scores.names) == expressions
    assert not ((scores.values < 0) | (scores.values > 1)).any()


def test_real_values_match_pandas(data):
    path = data / "formats/face-tables/imotions6.txt"
    table, expected = read_features(path)[0], pd.read_csv(path, sep="\t", skiprows=5)
    assert_allclose(table.values, expected[list(table.names)], rtol=1e-6)
    joy = extract_expression_scores(table).values[:, 0]
    assert_allclose(joy, 1 / (1 + 10 ** -expected["Joy Evidence"]), atol=1e-6)


@pytest.mark.parametrize("name", ["openface_images.csv", "pyfeat_old.csv"])
def test_frames_without_times_require_true_fps(data, name):
    path = data / "cases/tables-without-time" / name
    with pytest.raises(InputError, match="true_fps"):
        read_features(path)
    assert_allclose(read_features(path, 30)[0].time, np.arange(300) / 30)


@pytest.mark.parametrize(
    ("header", "cells", "true_fps", "expected"),
    [
        ("Time (ms)", ["0", "40", "120"], None, [0, 0.04, 0.12]),
        ("timestamp_ms", ["1700000000000", "1700000000040"], None, [0, 0.04]),
        ("frame,timestamp", ["0,0", "1,40", "3,120"], None, [0, 0.04, 0.12]),
        ("frame,Time (s)", ["0,0", "1,40", "3,120"], None, [0, 40, 120]),
        ("time", ["00:00:01.5", "00:01:02.5"], None, [1.5, 62.5]),
        ("time", ["14:59:59.5", "15:00:00.5"], None, [0, 1]),
        ("time", ["31/12/2024 23:59:59", "01/01/2025 00:00:01"], None, [0, 2]),
        ("Frame Number", ["0", "5", "20"], 10, [0, 0.5, 2]),
        ("frame", ["1", "2", "4"], 10, [0, 0.1, 0.3]),
        ("frame,time", ["0,0", "6,0.2"], 12, [0, 0.5]),
        ("frame,approx_time", ["0,00:00", "20,00:00", "25,00:01"], None, [0, 0.8, 1]),
        ("frame,approx_time", ["0,00:00:00", "25,00:01:00"], None, [0, 1]),
    ],
)
def test_time_formats_are_parsed(tmp_path, header, cells, true_fps, expected):
    lines = [f"{header},happiness", *(f"{cell},0.5" for cell in cells)]
    table, _ = read_lines(tmp_path, *lines, true_fps=true_fps)
    assert table.names == ("happiness",)
    assert_allclose(table.time, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("feature", "sfreq", "seconds", "start"),
    [
        ("gsr", 4, 10, 0),
        ("gsr", 128, 3, 0),
        ("gsr", 1000, 20, 0),
        ("Cz_alpha", 1, 60, 5_000_000),
        ("happiness", 30, 3, 0),
        ("happiness", 5, 60, 0),
    ],
)
def test_ambiguous_time_unit_raises(tmp_path, feature, sfreq, seconds, start):
    time = np.arange(sfreq * seconds) / sfreq
    rows = [f"{start + 1000 * item:.6f},0.5" for item in time]
    with pytest.raises(InputError, match=r"a\.csv: the column Time .* time_s or time_ms"):
        read_lines(tmp_path, f"Time,{feature}", *rows)
    assert_allclose(np.ptp(read_lines(tmp_path, f"time_ms,{feature}", *rows)[0].time), time[-1])
    assert_allclose(
        np.ptp(read_lines(tmp_path, f"time_s,{feature}", *rows)[0].time), 1000 * time[-1]
    )


@pytest.mark.parametrize("feature", ["gsr", "happiness"])
@pytest.mark.parametrize(("step", "seconds"), [(0.5, 18_000), (1, 7200), (5, 7200), (60, 1800)])
def test_plausible_seconds_are_accepted(tmp_path, feature, step, seconds):
    time = np.arange(0, seconds, step)
    table, issues = read_lines(tmp_path, f"time,{feature}", *(f"{item},0.5" for item in time))
    assert_allclose(table.time, time)
    assert not issues


def test_time_cells_with_units_raise(tmp_path):
    with pytest.raises(InputError, match="no plain number or clock time in 'Time'"):
        read_lines(tmp_path, "Time,gsr", "0 ms,1", "250 ms,2")


def test_cut_column_is_not_a_feature(tmp_path):
    lines = ("frame,time,face,expression,happiness,cut", "0,0,1,happiness,0.9,1")
    assert read_lines(tmp_path, *lines)[0].names == ("happiness",)


def test_true_fps_is_ignored_for_non_video_table(tmp_path):
    table, _ = read_lines(tmp_path, "time,gsr", "0,1", "0.25,2", true_fps=30)
    assert table.time.tolist() == [0, 0.25]


@pytest.mark.parametrize("times", [(0, 1, 1.7e9), (1.7e9, 1.7e9 + 1, 0), (0, 1, -1e308)])
def test_outlier_time_raises_with_row_number(tmp_path, times):
    with pytest.raises(InputError, match=r"a\.csv, row 4: the time .* from the rest"):
        read_lines(tmp_path, "time,alpha", *(f"{time},1" for time in times))


def test_summary_row_is_excluded_from_time_series(tmp_path):
    table, issues = read_lines(tmp_path, "note,time,alpha", ",0,1", ",1,3", "Mean,0.5,2")
    assert table.time.tolist() == [0, 1]
    assert issues["summary_row"]["row"] == 4
    (message,) = read_features(tmp_path / "a.csv")[1]
    assert type(message) is str
    assert message.startswith(f"{tmp_path / 'a.csv'}: ")


def test_generic_table_keeps_its_measures(tmp_path):
    names = ("AU12_r", "engagement_index", "blink_count", "rise_time", "age", "delta_TP9")
    header = f"time,trial_index,start_time,clip_id,{','.join(names)}"
    assert read_lines(tmp_path, header, "0" + ",1" * 9)[0].names == names


def test_label_in_old_py_feat_export_is_not_a_feature(tmp_path):
    table, _ = read_lines(tmp_path, "frame,FaceRectX,happiness,valence,my_label", "0,5,0.5,7,1")
    assert table.names == ("happiness",)


def test_extra_columns_are_read(tmp_path):
    lines = ("frame,timestamp,success,pose_Tx,pose_Rx,x_0", "1,0,1,40,0.5,300")
    assert read_lines(tmp_path, *lines)[0].names == ("pose_Rx",)
    table, _ = read_lines(tmp_path, *lines, extra_columns=("pose_Tx", "pose_Rx", "x_0"))
    assert table.values.tolist() == [[40, 0.5, 300]]


def test_multi_recording_table_is_split_by_file(tmp_path):
    path = write_lines(
        tmp_path / "a.csv",
        [
            "frame,time,face,x,y,width,height,expression,neutral,happiness,file,blink,mouth_width",
            "0,0.0,1,5,5,9,9,neutral,0.9,0.1,a.mp4,0,0.5",
            "1,0.1,0,,,,,,,,a.mp4,,",
            "0,0.0,1,5,5,9,9,happiness,0.2,0.8,b.mp4,1,0.7",
        ],
    )
    for source in (path, pd.read_csv(path)):
        tables, issues = read_feature_files(source)
        assert (list(tables), issues) == (["a.mp4", "b.mp4"], [])
        assert tables["a.mp4"].names == ("neutral", "happiness", "blink", "mouth_width")
        assert_allclose(tables["a.mp4"].values, [[0.9, 0.1, 0, 0.5], [np.nan] * 4])
    with pytest.raises(InputError, match=r"2 recordings, such as 'a\.mp4' and 'b\.mp4'"):
        read_features(path)


def test_recordings_are_split_only_if_times_overlap(tmp_path):
    images = (f"{n},9,0.5,frame{n}.png" for n in range(3))
    assert len(read_lines(tmp_path, "frame,FaceRectX,AU01,input", *images, true_fps=1)[0].time) == 3
    assert (
        len(read_lines(tmp_path, "time,trial,a", "0,0,1", "1,1,1", "2,0,1", "3,2,1")[0].time) == 4
    )
    with pytest.raises(InputError, match="2 recordings"):
        read_lines(tmp_path, "time,subject,a", "0,s1,1", "1,s1,1", "0.1,s2,1", "1.1,s2,1")


#: Rows of each layout, with the times and the features that they hold.
EXPORTS = {
    "iMotions with Affdex": (
        [
            ["#INFO"],
            ["#Respondent Age", 31],
            ["#METADATA"],
            ["#Category", "Timestamp", "Event", "Event", "Sensor", "Face", "Face", "Face", "Face"],
            ["#DATA"],
            [
                *("Row", "Timestamp", "EventSource", "SourceStimuliName", "GSR Raw"),
                *("SampleNumber", "Joy", "Brow Furrow", "Interocular Distance"),
            ],
            [1, 12.5, 1, "film", 512, "", "", "", ""],
            [2, 33.5, "", "film", "", 1, 80.5, 2.5, 140.5],
            [3, 50.5, "", "film", 513, "", "", "", ""],
            [4, 66.5, "", "film", "", 2, "", "", ""],
        ],
        [0.0335, 0.0665],
        {"Joy": [80.5, np.nan], "Brow Furrow": [2.5, np.nan]},
    ),
    "iMotions with FACET": (
        [
            ["#Study : A"],
            [],
            ["Name", "Age", "EventSource", "Timestamp", "FrameNo", "NoOfFaces", "Joy Evidence"],
            ["a", 22, "ET", 7, "", "", ""],
            ["a", 22, "Emotient FACET", 36, 0, 1, -0.5],
            ["a", 22, "ET", 57, 0, 1, -0.5],
            ["a", 22, "Emotient FACET", 71, 1, -1, ""],
        ],
        [0.036, 0.071],
        {"Joy Evidence": [-0.5, np.nan]},
    ),
    "FaceReader": (
        [
            ["Video analysis detailed log"],
            ["Start time", "6/4/2026 09:54:03.048"],
            ["Frame rate", 25.0],
            [],
            ["Video Time", "Neutral", "Happy", "Age", "Quality", "Action Unit 12 - Lip Puller"],
            ["01:00:00.000", *["FIT_FAILED"] * 5],
            ["01:00:00.040", 0.25, 0.5, 31, 0.75, "NotActive"],
            ["01:00:00.080", 0.125, 0.75, 32, 0.75, "C"],
        ],
        [3600, 3600.04, 3600.08],
        {
            "Neutral": [np.nan, 0.25, 0.125],
            "Happy": [np.nan, 0.5, 0.75],
            "Action Unit 12 - Lip Puller": [np.nan, 0, 3],
        },
    ),
}


@pytest.mark.parametrize("file_format", [",", "\t", ";", "utf-16", "xlsx"])
@pytest.mark.parametrize("export", EXPORTS)
def test_exports_are_invariant_to_file_format(tmp_path, export, file_format):
    rows, time, features = EXPORTS[export]
    path = tmp_path / ("a.xlsx" if file_format == "xlsx" else "a.txt")
    if file_format == "xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path)
    else:
        if file_format == ";":
            rows = [[str(cell).replace(".", ",") for cell in row] for row in rows]
        text = io.StringIO()
        csv.writer(text, delimiter="\t" if file_format == "utf-16" else file_format).writerows(rows)
        path.write_bytes(
            text.getvalue().encode(file_format if file_format == "utf-16" else "utf-8-sig")
        )
    table, issues = read_features(path)
    assert (table.names, issues) == (tuple(features), [])
    assert_allclose(table.time, time)
    assert_allclose(table.values.T, list(features.values()))


def test_affdex_percentages_become_probabilities(tmp_path):
    table, _ = read_lines(tmp_path, "Row,Timestamp,EventSource,Joy,Smile", "1,0,1,0.5,3")
    assert_allclose(extract_expression_scores(table).values, [[0.005]])


@pytest.mark.parametrize("path", ["formats/face-tables/openface.csv", "faces"])
def test_face_table_is_rejected_as_eeg(data, cli, tmp_path, path):
    if path == "faces":
        path = tmp_path / "faces.csv"
        cli("faces", data / "videos/single_face.mp4", "-o", path, "--detector", "haar", "--fps", 30)
    result = mienwave.inspect(data / path)
    assert result["kind"] == "features"
    assert {"frame", "success" if result["tool"] == "OpenFace" else "width"} <= {*result["ignored"]}
    run = cli("bands", data / path, "-o", tmp_path / "bands.csv")
    assert (run.status, "face_table" in run.err) == (2, True)


def test_inspect_reports_and_accepts_true_fps(tmp_path):
    path = write_lines(tmp_path / "p1.csv", ["frame,FaceRectX,AU01", "0,5,0.1", "15,5,0.2"])
    result = mienwave.inspect(path)
    assert (result["duration"], "true_fps" in result["problems"][0]) == (None, True)
    assert mienwave.inspect(path, true_fps=30)["duration"] == 0.5
    draft = mienwave.inspect(tmp_path)
    assert draft["trials"][0]["face_table"] == "p1.csv"
    assert "true_fps" in draft["problems"][1]


@pytest.mark.parametrize("command", ["inspect", "features", "evaluate"])
def test_outlier_unix_time_is_reported_by_commands(tmp_path, cli, command):
    write_lines(tmp_path / "a.csv", ["time,alpha", "0,1", "1,2", "1700000000,3"])
    rows = ["subject,eeg_table,emotion", "1,a.csv,happy", "2,a.csv,sad"]
    write_lines(tmp_path / "trials.csv", rows)
    output = () if command == "inspect" else ("-o", tmp_path / "out", "--jobs", 1)
    run = cli(command, tmp_path, *output)
    assert "row 4: the time 1700000000 s" in " ".join((run.out + run.err).split())


@pytest.mark.parametrize("name", ["pyfeat2.csv", "imotions6.txt", "facereader.txt"])
def test_markers_reads_scores_of_each_tool(data, tmp_path, name):
    path = data / "formats/face-tables" / name
    if name == "pyfeat2.csv":  # Its face shows no onset, so one is put in.
        frame = pd.read_csv(path).assign(Happy=[0.0] * 10 + [0.9] * 10, Sad=0.0)
        frame.to_csv(path := tmp_path / name, index=False)
    result = mienwave.markers(path).table
    scores = extract_expression_scores(read_features(path)[0])
    assert len(result)
    for onset, duration, expression in result[["onset", "duration", "expression"]].to_numpy():
        in_marker = (scores.time >= onset) & (scores.time <= onset + duration)
        assert np.nanmax(scores.values[in_marker, scores.names.index(expression)]) > 0.5
