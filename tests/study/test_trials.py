import numpy as np
import pandas as pd
import pybv
import pytest
from exports import (
    UNIX,
    index_issues,
    make_muse_lines,
    make_noise,
    make_plain_frames,
    write_edf,
    write_lines,
    write_video,
    write_xdf,
)
from numpy.testing import assert_allclose

from mienwave.errors import InputError
from mienwave.study import reader as reader_module
from mienwave.study.load import load_study
from mienwave.study.reader import TrialReader, list_input_files
from mienwave.study.trials import TrialStreams

DATA = make_noise(2, 2560)


@pytest.fixture
def directory(tmp_path):
    codes = np.zeros(2560, dtype=int)
    codes[[256, 640, 1280]] = 4, 9, 4
    (tmp_path / "EEG").mkdir()
    write_edf(tmp_path / "EEG/a.bdf", ["Cz", "Pz"], DATA, 128, status=[("Status", codes)])
    write_video(tmp_path / "a.avi", make_plain_frames(80))
    return tmp_path.resolve()


def load_lines(directory, *lines):
    write_lines(directory / "trials.csv", lines)
    return load_study(directory)


def make_readers(directory, *lines):
    return [TrialReader(trial.signals) for trial in load_lines(directory, *lines).trials]


def test_spreadsheet_export_with_title_and_decimal_commas_is_parsed(directory):
    study = load_lines(
        directory,
        "Pilot study;;",
        "",
        " Subject ;EEG;EEG start (s);Duration;Emotion;Valence;Simulated",
        "01; eeg\\A.bdf ;1,5;2;Calm;7,5;",
        ";;;;;;",
        "NA;EEG/a.bdf;n/a;;calm;;",
        "01;EEG/a.bdf;4;2;'=1+1;3;",
    )
    first, second, third = study.trials
    assert first.signals == TrialStreams.from_columns(
        eeg=directory / "EEG/a.bdf", eeg_start=1.5, duration=2
    )
    assert [(t.subject, t.name, t.row) for t in study.trials] == [
        ("01", "1", 4),
        ("NA", "1", 6),
        ("01", "2", 7),
    ]
    assert first.columns == {"emotion": "Calm", "valence": "7.5"}
    assert (second.columns, third.columns["emotion"]) == ({"emotion": "Calm"}, "=1+1")
    assert (study.issues, study.simulated) == ((), False)


def test_unit_and_total_rows_are_skipped(directory):
    study = load_lines(directory, "subject,trial,eeg,duration", ",,,s", "a,1.0,x,２", "Total,,,2")  # noqa: RUF001
    assert [(trial.name, trial.signals.duration) for trial in study.trials] == [("1", 2)]
    assert [(issue.code, issue.location) for issue in study.issues] == [
        ("comment_row", "row 2"),
        ("comment_row", "row 4"),
    ]


def test_data_frame_is_loaded_as_study(directory, monkeypatch):
    monkeypatch.chdir(directory)
    table = pd.DataFrame(
        {"subject": [1, 2], "eeg": ["EEG/a.bdf", None], "video": "a.avi", "simulated": True}
    )
    study = load_study(table)
    assert [(t.subject, t.signals.eeg) for t in study.trials] == [
        ("1", directory / "EEG/a.bdf"),
        ("2", None),
    ]
    assert study.simulated


def test_all_table_errors_are_raised_together(directory):
    with pytest.raises(InputError) as error:
        load_lines(directory, "subject,trial,eeg,duration", "a,1,x,soon", ",2,x,1", "a,1,x,-3")
    assert [(issue.location, issue.code, issue.values) for issue in error.value.issues] == [
        ("row 2", "cell_not_number", {"column": "duration", "value": "soon"}),
        ("row 3", "subject_missing", {}),
        ("row 4", "duplicate_trial", {"subject": "a", "trial": "1", "first_row": 2}),
        ("row 4", "cell_not_positive", {"column": "duration", "value": "-3"}),
    ]
    assert str(error.value).count("trials.csv, row") == 4


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["person,eeg", "a,x"], "no column 'subject' among: person, eeg"),
        (["subject,file", "a,x"], "no column that names recordings"),
        (["subject,eeg"], "no trials"),
    ],
)
def test_table_without_required_columns_or_rows_is_rejected(directory, lines, message):
    with pytest.raises(InputError, match=message):
        load_lines(directory, *lines)


@pytest.mark.parametrize("column", ["eeg_strat", "duration_ms", "Video start time", "eventnumber"])
def test_misspelled_timing_column_is_rejected(directory, column):
    with pytest.raises(InputError) as error:
        load_lines(directory, f"subject,eeg,{column}", "01,x,1")
    assert [issue.code for issue in error.value.issues] == ["misspelled_timing_column"]


def test_other_misspelled_columns_are_warnings(directory):
    study = load_lines(directory, "subject,eeg,emotoin,onset,duration_of_sleep", "01,x,a,5,8")
    assert [issue.values["suggestion"] for issue in study.issues] == ["emotion", "eeg_start"]


@pytest.mark.parametrize("names", [("S1", "s01"), ("01", "1"), ("sub-001", "SUB-1")])
def test_subject_names_that_differ_by_zero_padding_are_merged(directory, names):
    study = load_lines(directory, "subject,eeg", *(f"{name},x" for name in names))
    assert [(t.subject, t.name) for t in study.trials] == [(names[0], "1"), (names[0], "2")]
    assert index_issues(study.issues) == {"names_merged": {"column": "subject", "names": [*names]}}


@pytest.mark.parametrize(
    "names",
    [("sub-01", "01"), ("P1", "S01"), ("sub_1", "sub1"), ("patient7", "7"), ("sub-ann", "Ann")],
)
def test_subject_names_that_differ_by_prefix_are_rejected(directory, names):
    with pytest.raises(InputError) as error:
        load_lines(directory, "subject,eeg", *(f"{name},x" for name in names))
    expected = {"first": names[0], "second": names[1]}
    assert index_issues(error.value.issues) == {"ambiguous_subjects": expected}


def test_distinct_subject_names_are_preserved(directory):
    names = ["patient1", "control1", "1_11", "11_1", "10", "100", "A2", "B2", "2.1", "2.10"]
    study = load_lines(directory, "subject,eeg", *(f"{name},x" for name in names))
    assert ([trial.subject for trial in study.trials], study.issues) == (names, ())


def test_each_row_starts_at_its_own_occurrence(directory):
    rows = [
        "a,EEG/a.bdf,4,0.5,2,1",
        "a,EEG/a.bdf,9,,2,",
        "a,EEG/a.bdf,4.0,,2,",
        "a,EEG/a.bdf,4,,2,",
        "a,EEG/a.bdf,7,,2,",
    ]
    *actual, fourth, unknown = make_readers(
        directory, "subject,eeg,eeg_event,eeg_start,duration,baseline", *rows
    )
    assert [reader.get_span("eeg") for reader in actual] == [(2.5, 4.5), (5, 7), (10, 12)]
    eeg = actual[0].read_eeg()
    assert (eeg.start, eeg.stop) == (-1, 2)
    assert_allclose(eeg.data, DATA[:, 192:576], atol=0.05)
    with pytest.raises(InputError, match="'4' 2 times, but the trial is to start at number 3"):
        fourth.read_eeg()
    with pytest.raises(InputError, match=r"no event '7'. Its events are: '4' \(2\), '9' \(1\)"):
        unknown.read_eeg()


@pytest.mark.parametrize("event", ["12", "S 12", "s12", "Stimulus/S 12"])
def test_brainvision_marker_matches_its_code(tmp_path, event):
    options = {"sfreq": 128, "ch_names": ["Cz", "Pz"], "events": np.array([[128, 1], [256, 12]])}
    pybv.write_brainvision(data=DATA * 1e-6, fname_base="a", folder_out=tmp_path, **options)
    signals = TrialStreams.from_columns(eeg=tmp_path / "a.vhdr", eeg_event=event)
    assert TrialReader(signals).get_span("eeg") == (2, 20)
    assert len(list_input_files(signals, "eeg")) == 3


def test_without_a_duration_each_signal_runs_to_its_own_end(directory):
    both, broken, long, late = make_readers(
        directory,
        "subject,eeg,video,eeg_start,video_start,duration",
        "a,EEG/a.bdf,a.avi,1,2,",
        "a,EEG/a.bdf,gone.avi,1,,",
        "a,EEG/a.bdf,,18,,1e12",
        "a,EEG/a.bdf,,25,,",
    )
    assert (both.duration, both.get_span("video"), both.read_eeg().stop) == (19, (2, 8), 19)
    assert both.to_trial_time(np.array([2.5])) == 0.5
    assert broken.duration == 19
    with pytest.raises(InputError, match=r"gone\.avi does not exist"):
        broken.get_span("video")
    assert long.read_eeg().stop == 2
    coverage = index_issues(long.issues)["partial_coverage"]
    assert (coverage["first"], coverage["last"]) == (0, 2)
    with pytest.raises(InputError, match="lasts 20 s, but the trial starts at 25 s"):
        late.read_eeg()


def test_file_is_opened_once_until_it_changes(directory, monkeypatch):
    opened, open_eeg = [], reader_module.open_eeg
    monkeypatch.setattr(
        reader_module, "open_eeg", lambda path, **k: opened.append(path) or open_eeg(path, **k)
    )
    path = directory / "EEG/a.bdf"
    for start in range(3):
        TrialReader(TrialStreams.from_columns(eeg=path, eeg_start=start)).read_eeg()
    assert len(opened) == 1
    write_edf(path, ["Oz"], DATA[:1], 128)
    assert TrialReader(TrialStreams.from_columns(eeg=path)).read_eeg().channels == ("Oz",)


def test_table_columns_supply_reader_options(directory):
    np.savetxt(directory / "b.csv", DATA.T / 1000, delimiter=",")
    (reader,) = make_readers(directory, "subject,eeg,sfreq,unit,channels", "a,b.csv,128,mV,F3 F4")
    assert reader.read_eeg().channels == ("F3", "F4")
    assert_allclose(reader.read_eeg().data, DATA, atol=1e-4)


def test_feature_tables_are_cropped_to_trial(directory):
    write_lines(directory / "f.csv", ["time,alpha", *(f"{time},{time * 10}" for time in range(8))])
    (reader,) = make_readers(
        directory, "subject,eeg_table,face_table,eeg_start,video_start", "a,f.csv,f.csv,2,5"
    )
    assert reader.duration == 6
    assert (
        reader.read_table("eeg").time.tolist()[:3]
        == reader.read_table("face").time.tolist()
        == [0, 1, 2]
    )
    assert (reader.read_table("eeg").values[0, 0], reader.read_table("face").values[0, 0]) == (
        20,
        50,
    )
    assert reader.read_eeg() is None


@pytest.mark.parametrize(
    "columns",
    [
        {"eeg": "a.edf", "eeg_event": "4", "occurrence": 1, "sfreq": 128.0, "gsr_table": "g.csv"},
        {"eeg": "a.edf", "eeg_start": 2.0, "video": "a.avi", "video_offset": 0.0, "person": "left"},
        {"eeg": "a.edf", "face_table": "f.csv", "blinks": True, "true_fps": 25.0},
        {"video": "a.avi", "video_start": 1.0, "face_table": "f.csv", "face_start": 0.0},
        {"eeg_table": "e.csv", "eeg_start": 3.0, "gsr_table": "g.csv", "gsr_start": 5.0},
    ],
)
def test_streams_round_trip_through_columns(columns):
    signals = TrialStreams.from_columns(**columns)
    assert signals.to_columns().items() >= columns.items()
    assert signals.with_columns() == signals


def test_cache_key_depends_on_timing_and_options_but_not_on_paths():
    signals = TrialStreams.from_columns(eeg="a.edf", video="a.avi", sync="a.csv")
    assert signals.with_columns(eeg="b.edf", sync="b.csv").cache_key == signals.cache_key
    for change in ({"eeg_start": 1}, {"unit": "mV"}, {"sync": None}, {"duration": 2}):
        assert signals.with_columns(**change).cache_key != signals.cache_key


def test_unknown_stream_column_is_rejected():
    with pytest.raises(TypeError, match="emotion"):
        TrialStreams.from_columns(eeg="a.edf", emotion="fear")


@pytest.mark.parametrize("first", [0, 1, 5000])
def test_hour_of_drift_and_a_dropout_stay_within_20_ms(tmp_path, first):
    """The amplifier runs 200 ppm fast, and the video file hides that its camera stalled for 5 s."""
    rng, rate = np.random.default_rng(first), 25 * 1.0002
    capture_times = np.arange(3, 3600, 0.5)
    capture_times = capture_times[(capture_times < 1800) | (capture_times >= 1805)]
    sampled = np.arange(25 * 3605) / rate
    # Each sample holds its own true time, which gives the expected time of each frame.
    eeg = ("amp", "EEG", 25, 900 + sampled + rng.normal(0, 0.004, len(sampled)), sampled[:, None])
    numbered = np.delete(np.arange(len(capture_times)), [10, 4000] if first < 2 else [])
    timestamps = 900 + capture_times[numbered] + rng.normal(0, 0.002, len(numbered))
    path = write_xdf(
        tmp_path / "a.xdf", eeg, ("webcam", "Markers", 2, timestamps, first + numbered[:, None])
    )
    video = write_video(tmp_path / "a.avi", make_plain_frames(len(capture_times)), 2)
    reader = TrialReader(
        TrialStreams.from_columns(eeg=path, video=video, frame_times=path, eeg_start=2)
    )
    samples, frame_times = (
        reader.read_eeg(),
        reader.to_trial_time(np.arange(len(capture_times)) / 2),
    )
    actual = np.interp(
        frame_times,
        samples.start + np.arange(samples.data.shape[1]) / samples.sfreq,
        samples.data[0],
    )
    assert np.abs(actual - capture_times).max() < 0.02


@pytest.mark.parametrize("origin", [0, UNIX])
def test_frame_times_may_be_seconds_or_the_recording_s_timestamps(directory, origin):
    write_lines(directory / "m.csv", make_muse_lines(make_noise(4, 5120)))
    times = 3 + np.arange(80) / 10 + 5 * (np.arange(80) >= 40)
    write_lines(directory / "f.csv", ["time", *(f"{origin + time:.3f}" for time in times)])
    (reader,) = make_readers(
        directory, "subject,eeg,video,frame_times,eeg_start,duration", "a,m.csv,a.avi,f.csv,4,10"
    )
    assert_allclose(reader.to_trial_time(np.arange(80) / 10), times - 4, atol=0.002)
    assert_allclose(reader.get_span("video"), (1, 6), atol=0.002)


def test_shared_events_correct_offset_and_drift(directory):
    write_lines(directory / "s.csv", ["Video time;EEG time", "1;3,5", "3601;3604,22"])
    (reader,) = make_readers(directory, "subject,eeg,video,sync", "a,EEG/a.bdf,a.avi,s.csv")
    assert_allclose(reader.to_trial_time(np.array([0, 1801])), [2.4998, 1803.86])


@pytest.mark.parametrize(
    ("column", "lines", "message"),
    [
        ("sync", ["video_time,eeg_time", "1,"], "no event with both"),
        ("sync", ["video_time,eeg_time", "1,2000", "5,6000"], "cannot belong together"),
        ("sync", ["video_time,eeg_time", "1,2", "50,56", "99,100"], "row 3 .* 3.33 s"),
        (
            "sync",
            ["video_time,eeg_time", "1,502", "5,506"],
            "501.0 to 509.0 s, but .* 0.0 to 20.0 s",
        ),
        (
            "frame_times",
            ["time", *(str(UNIX + n / 10) for n in range(80))],
            "cannot belong together",
        ),
        ("frame_times", ["time", *(str(n * 100) for n in range(80))], "in seconds"),
        ("frame_times", ["time", *(str(n / 7) for n in range(50))], "50 times for a video of 80"),
        ("frame_times", ["time", *(str(n % 40 / 10) for n in range(80))], "backwards at frame 40"),
    ],
)
def test_inconsistent_clocks_are_rejected(directory, column, lines, message):
    write_lines(directory / "c.csv", lines)
    (reader,) = make_readers(directory, f"subject,eeg,video,{column}", "a,EEG/a.bdf,a.avi,c.csv")
    with pytest.raises(InputError, match=message):
        reader.get_span("video")


def test_trial_at_a_marker_on_another_clock_is_an_error(tmp_path):
    eeg = ("amp", "EEG", 100, UNIX + np.arange(3000) / 100, make_noise(2, 3000).T)
    write_xdf(tmp_path / "a.xdf", eeg, ("task", "Markers", 0, 1850 + 5 * np.arange(5), ["go"] * 5))
    rows = ["subject,eeg,eeg_event,event_offset", "a,a.xdf,go,", f"a,a.xdf,go,{UNIX - 1850}"]
    wrong, right = make_readers(tmp_path, *rows)
    with pytest.raises(InputError, match=r"1850\.0 to 1870\.0 s.*1700000000\.0 to.*event_offset"):
        wrong.read_eeg()
    assert right.get_span("eeg") == pytest.approx((5, 30))
