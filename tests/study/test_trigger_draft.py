"""Drafting trials from triggers, and joining them to the logs of stimulus programs."""

import edfio
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mienwave
from mienwave import InputError
from mienwave.io.tables.reader import read_table
from mienwave.study.stimulus_log import StimulusLog
from mienwave.study.triggers import Trigger, pair_log

EVENTS = "11=happiness,13=sadness"
CODES = [11, 13, 13, 11, 13, 11, 11, 13]
UNEVEN = np.array([5.0, 12.3, 21.1, 28.0, 37.7, 44.9, 55.2, 63.0])
EVEN = 5.0 + 8 * np.arange(8)
VALENCE = [7.5, 2.0, 3.5, 8.0, 1.0, 6.5, 9.0, 2.5]


def write_recording(path, onsets=UNEVEN, codes=CODES):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.random.default_rng(0).normal(0, 10, 80 * 128)
    annotations = [edfio.EdfAnnotation(t, None, str(c)) for t, c in zip(onsets, codes, strict=True)]
    annotations.append(edfio.EdfAnnotation(1.0, None, "99"))
    signal = edfio.EdfSignal(samples, 128, label="Fz", physical_dimension="uV")
    edfio.Edf([signal], annotations=annotations).write(path)


def iter_trials(onsets):
    return enumerate(zip(onsets, CODES, VALENCE, strict=True))


def write_psychopy_log(path, onsets=UNEVEN, participant="01", code="trigger"):
    """Write a log with rows for the instructions and the end screen, and trailing commas."""
    lines = [
        f"movie_file,{code},trials.thisRepN,trials.thisN,thisRow.t,notes,welcome.started,"
        "fixation.started,movie.started,movie.stopped,valence_slider.response,valence_slider.rt,"
        "participant,session,date,",
        f",,,,0.01,,0.01,,,,,,{participant},001,2024-03-01_10h22.05.123,",
    ]
    for n, (onset, event_code, valence) in iter_trials(onsets + 31.4):
        lines.append(
            f"films/f{n}.mp4,{event_code},0,{n},{onset - 1:.4f},,,{onset - 1:.4f},{onset:.4f},"
            f"{onset + 5:.4f},{valence},1.2,{participant},001,2024-03-01_10h22.05.123,"
        )
    lines.append(f",,,,200.5,,,,,,None,None,{participant},001,2024-03-01_10h22.05.123,")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8-sig")


def write_eprime_export(path):
    lines = [
        "C:\\films\\films-1-1.edat3",
        "Subject\tMovie.OnsetTime\tStimulus\tValence.RESP\tValence.RT",
    ]
    lines += [
        f"1\t{t * 1000 + 8000:.0f}\tfilms/f{n}.mp4\t{v}\t900"
        for n, (t, _, v) in iter_trials(UNEVEN)
    ]
    path.write_text("\r\n".join(lines), encoding="utf-16")


def write_eprime_frames(path):
    lines = ["*** Header Start ***", "Subject: 1", "Session: 1", "*** Header End ***"]
    for n, (onset, _, valence) in iter_trials(UNEVEN):
        cells = [f"Stimulus: films/f{n}.mp4", f"Movie.OnsetTime: {onset * 1000 + 8000:.0f}"]
        cells = ["*** LogFrame Start ***", *cells, f"Valence.RESP: {valence}"]
        lines += [f"\t{item}" for item in ("Level: 2", *cells, "*** LogFrame End ***")]
    lines += ["Level: 1", "*** LogFrame Start ***", "Experiment: films", "*** LogFrame End ***"]
    path.write_text("\r\n".join(lines), encoding="utf-16")


def write_opensesame_log(path):
    lines = [
        '"clip","count_movie","response_time_valence","response_valence","subject_nr","time_movie"'
    ]
    for n, (onset, _, valence) in iter_trials(UNEVEN):
        lines.append(
            f'"films/f{n}.mp4","{n}","{800 + n}.5","{valence}","1","{onset * 1000 + 77:.2f}"'
        )
    path.write_text("\n".join(lines))


def write_psychtoolbox_log(path):
    lines = ["trial;stim;VBLTimestamp;valence"]
    lines += [f"{n + 1};films/f{n}.mp4;{t + 91234:.4f};{v}" for n, (t, _, v) in iter_trials(UNEVEN)]
    path.write_text("\n".join(lines).replace(".", ",").replace(",mp4", ".mp4"))


def draft_trials(directory, **options):
    summary = mienwave.inspect(directory, **{"events": EVENTS} | options)
    return pd.DataFrame(summary["trials"]), {
        issue["code"]: issue["values"] for issue in summary["issues"]
    }


def test_each_selected_trigger_starts_one_row(tmp_path, cli):
    write_recording(tmp_path / "p01.edf")
    run = cli(
        "inspect", tmp_path, "--draft", tmp_path / "trials.csv", "--events", EVENTS, "--duration", 5
    )
    assert "No problem" in run.out
    study = mienwave.load_study(tmp_path)
    assert [t.columns["emotion"][0] for t in study.trials] == list("hsshshhs")
    onsets = [trial.signals.streams["eeg"].onset for trial in study.trials]
    assert [onset.occurrence + 1 for onset in onsets] == [1, 1, 2, 2, 3, 3, 4, 4]
    assert mienwave.inspect(tmp_path)["problems"] == []


@pytest.mark.parametrize(
    "write",
    [
        write_psychopy_log,
        write_eprime_export,
        write_eprime_frames,
        write_opensesame_log,
        write_psychtoolbox_log,
    ],
)
def test_missing_and_spurious_triggers_do_not_shift_ratings(tmp_path, write):
    write_recording(tmp_path / "p01.edf", [*np.delete(UNEVEN, 2), 70.0], [*np.delete(CODES, 2), 13])
    write(tmp_path / "01_films.txt")
    table, issues = draft_trials(tmp_path, log="*films*", duration=5)
    assert table["valence"].astype(float).tolist() == np.delete(VALENCE, 2).tolist()
    assert table["stimulus"].tolist() == [f"films/f{n}.mp4" for n in (0, 1, 3, 4, 5, 6, 7)]
    assert "log_rows_unpaired" in issues
    assert issues["triggers_unpaired"].items() >= {"count": 1, "first_onset": 70.0}.items()


def test_files_are_paired_by_subject_across_directories(tmp_path):
    for number in (1, 2):
        write_recording(
            tmp_path / "eeg" / f"P0{number}.edf", UNEVEN[:: 3 - 2 * number].cumsum() / 4, CODES
        )
        onsets = UNEVEN[:: 3 - 2 * number].cumsum() / 4
        write_psychopy_log(
            tmp_path / "data" / f"{number}_films_2024-03-01.csv", onsets, str(number)
        )
        (tmp_path / f"p{number}_WIN_20240301.mp4").write_bytes(b"unread")
    table, issues = draft_trials(tmp_path, log="DATA\\*.csv")
    assert table["video"].tolist() == ["p1_WIN_20240301.mp4"] * 8 + ["p2_WIN_20240301.mp4"] * 8
    assert set(table["sync"]) == {"blinks"}
    assert set(table["duration"]) == {5}
    assert table["valence"].astype(float).tolist() == VALENCE * 2
    assert not issues.keys() & {"draft_unpaired_recordings", "draft_unpaired_candidates"}


def test_evenly_spaced_trials_with_missing_first_trigger_are_not_paired(tmp_path):
    write_recording(tmp_path / "p01.edf", EVEN[1:], [11] * 7)
    write_psychopy_log(tmp_path / "p01_log.csv", EVEN, code="group")
    table, issues = draft_trials(tmp_path, events="11=happiness", log="*.csv")
    assert "more than one way" in issues["log_pairing_failed"]["reason"]
    assert "valence" not in table


def test_codes_disambiguate_evenly_spaced_trials(tmp_path):
    write_recording(tmp_path / "p01.edf", EVEN[1:], CODES[1:])
    write_psychopy_log(tmp_path / "p01_log.csv", EVEN)
    assert draft_trials(tmp_path, log="*.csv")[0]["valence"].astype(float).tolist() == VALENCE[1:]


def test_log_of_another_session_is_not_joined(tmp_path):
    write_recording(tmp_path / "p01.edf")
    write_psychopy_log(tmp_path / "p01_log.csv", UNEVEN * 1.2)
    table, issues = draft_trials(tmp_path, log="*.csv")
    assert "do not match the triggers" in issues["log_pairing_failed"]["reason"]
    assert "valence" not in table


@pytest.mark.parametrize(
    ("rows", "code", "reason"),
    [
        (slice(None), "log_paired_by_order", ""),
        (slice(1, None), "log_pairing_failed", "7 trials for 8"),
        (slice(None, None, -1), "log_pairing_failed", "row 2"),
    ],
)
def test_log_without_times_must_agree_in_number_and_label(tmp_path, rows, code, reason):
    write_recording(tmp_path / "p01.edf")
    log = pd.DataFrame({"Mood": np.where(np.equal(CODES, 11), "Happy", "sad"), "Valence": VALENCE})
    log[rows].to_csv(tmp_path / "p01_log.csv", index=False)
    table, issues = draft_trials(tmp_path, log="*.csv", label="mood")
    assert reason in issues[code].get("reason", "")
    assert ("valence" in table) == (rows == slice(None))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": None, "log": "*.csv"}, r"'11' \(4\)"),
        ({"events": "12=fear"}, "none of the selected events"),
        ({"log": "*.xlsx"}, "No log"),
        ({"log": "*.csv", "label": "triger"}, "Did you mean 'trigger'"),
        ({"label": "mood"}, "--log"),
    ],
)
def test_error_names_invalid_option(tmp_path, options, message):
    write_recording(tmp_path / "p01.edf")
    write_psychopy_log(tmp_path / "p01_log.csv")
    with pytest.raises(InputError, match=message):
        draft_trials(tmp_path, **options)


@given(
    st.integers(0, 10**6), st.sampled_from([0, 0.05, 3]), st.sets(st.integers(0, 19), max_size=5)
)
def test_pairing_is_correct_or_rejected(seed, jitter, missing):
    random = np.random.default_rng(seed)
    onsets = np.cumsum(6 + random.uniform(0, jitter, 20))
    codes = random.choice(["11", "13"] if seed % 2 else ["11"], 20)
    retained = [index for index in range(20) if index not in missing]
    triggers = [Trigger(onsets[index] * 1.0001 + 3, codes[index], 0, "") for index in retained]
    cells = read_table(pd.DataFrame({"onset": onsets + 100, "code": codes}), normalize_names=True)
    try:
        rows = list(pair_log(triggers, StimulusLog("log.csv", cells), None).rows.values())
    except InputError:
        assert jitter < 1
        assert missing & {0, 19}
    else:
        assert rows == retained
