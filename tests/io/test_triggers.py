import mne
import numpy as np
import pytest
import pyxdf
from exports import UNIX, index_issues, make_noise, write_edf, write_xdf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mienwave.io.eeg.triggers import (
    TriggerChannel,
    find_stream_triggers,
    find_triggers,
)
from mienwave.recordings.eeg import open_eeg

EXPECTED_EVENTS = ((2, "11"), (4, "12"), (6, "11"))


def decode_runs(label, *runs):
    levels, lengths = runs[::2], runs[1::2]
    return find_triggers(TriggerChannel(label, np.repeat(levels, lengths), 100))[0]


@pytest.mark.parametrize("name", ["all_high", "four_high", "key_idle_low"])
def test_idle_bits_are_masked_from_codes(data, name):
    path = data / f"cases/biosemi-idle-bits/{name}.bdf"
    raw = mne.io.read_raw(path, verbose="error")
    mne_events = mne.find_events(raw, mask=0xFF, verbose="error")
    assert open_eeg(path).events == open_eeg(raw).events == EXPECTED_EVENTS
    assert tuple((onset / 256, str(code)) for onset, _, code in mne_events) == EXPECTED_EVENTS
    issues = index_issues(open_eeg(path).issues)
    assert ("unused_trigger_inputs" in issues) == (name == "key_idle_low")


@pytest.mark.parametrize(
    ("label", "runs", "expected"),
    [
        # Wider codes, beside unused inputs or not.
        ("Status", (0xF000, 99, 0xF000 + 300, 3, 0xF000, 99), [(99, "300")]),
        ("Status", (0, 99, 256, 3, 0, 99, 4100, 3, 0, 9), [(99, "256"), (201, "4100")]),
        # Only four inputs are wired; a port that is set back to 255.
        ("Status", (0xFFF0, 99, 0xFFF5, 3, 0xFFF0, 99), [(99, "5")]),
        ("Status", (0xFFFF, 99, 0xFF0B, 3, 0xFFFF, 99), [(99, "11")]),
        # Codes that are held, and happen to share bits.
        ("Status", (0xFF01, 99, 0xFF03, 300, 0xFF01, 99), [(0, "1"), (99, "3"), (399, "1")]),
        ("Event", (33025, 99, 33026, 300), [(0, "33025"), (99, "33026")]),
        # Inputs that switch a sample apart; a key that is pressed during a code.
        ("Status", (0, 99, 3, 1, 11, 4, 8, 1, 0, 99), [(100, "11")]),
        ("Status", (0, 99, 11, 2, 267, 2, 256, 9, 0, 99), [(99, "11"), (101, "256")]),
        ("STI 014", (65280, 99, 65291, 3, 65280, 99), [(99, "11")]),
        ("marker", (-1, 99, 4, 1, -1, 99), [(99, "4")]),
        ("marker", (np.nan, 9, 1.5, 1, 2, 1, np.nan, 9), [(9, "1.5"), (10, "2")]),
        ("event", ("", 9, "rest", 300, "7.0", 1, "0", 5), [(9, "rest"), (309, "7")]),
        ("Trigger", (255, 99), []),
    ],
)
def test_trigger_is_at_code_onset(label, runs, expected):
    assert decode_runs(label, *runs) == expected


@given(
    st.lists(st.tuples(st.integers(30, 200), st.integers(1, 255), st.integers(1, 9)), max_size=6),
    st.sampled_from([0, 0xFF00, 0x1CF000]),
)
def test_each_pulse_gives_its_code_at_any_idle_level(pulses, idle):
    runs = [(idle + code * on, n) for gap, code, w in pulses for on, n in ((0, gap), (1, w))]
    values = np.repeat(*zip(*runs, (idle, 50), strict=True))
    triggers, _ = find_triggers(TriggerChannel("Status", values, 100))
    assert [trigger.name for trigger in triggers] == [str(code) for _, code, _ in pulses]


def test_marker_stream_yields_each_marker_once():
    samples = np.array([[UNIX + 2.5, 11, 1], [UNIX + 4.5, 11, 2], [UNIX + 6.5, 0, 0]])
    triggers, issues = find_stream_triggers("task", [], samples, 0)
    assert triggers == [(0, "11"), (1, "11"), (2, "0")]
    assert issues[0].values["channels"] == ["channel 3"]
    assert find_stream_triggers("task", ["", "trial", "code"], samples, 0)[0][:2] == [
        (0, "1"),
        (1, "2"),
    ]


@pytest.mark.parametrize("name", ["emotiv", "numeric", "sampled"])
def test_multichannel_and_regular_marker_streams_are_read(data, name):
    path = data / f"cases/xdf-marker-channels/{name}.xdf"
    recording = open_eeg(path)
    assert [(round(onset, 4), code) for onset, code in recording.events] == list(EXPECTED_EVENTS)
    expected = pyxdf.load_xdf(path)[0][0]["time_series"].T
    if name == "emotiv":
        expected = np.where(expected[2] > 0, np.nan, expected[3:8])
        assert np.isnan(expected[0]).sum() == 128
    assert_allclose(recording.read().data, expected, rtol=1e-6)


def test_xdf_marker_sources_are_used_or_reported(tmp_path):
    timestamps, rows = np.arange(1000) / 100, make_noise(2, 1000).T
    rows[:, 1] = 0xFF00 + 5 * (np.arange(1000) // 4 == 25)
    labels = [f"<channel><label>{label}</label></channel>" for label in ("Cz", "Trig1")]
    path = write_xdf(
        tmp_path / "a.xdf",
        ("amp", "EEG", 100, timestamps, rows, *labels),
        ("port", "Triggers", 100, [3, 4], np.array([[7], [7]])),
        ("mouse", "Position", 0, [5, 6], np.array([[300], [420]])),
        ("GSR", "EDA", 4, np.arange(20) / 4, np.arange(20)[:, None] * 0.5),
    )
    recording = open_eeg(path)
    assert [(round(onset, 4), code) for onset, code in recording.events] == [
        (1, "5"),
        (3, "7"),
        (4, "7"),
    ]
    assert [(i.code, i.values["stream"]) for i in recording.issues] == [("unused_stream", "mouse")]
    gsr = recording.read(channels=["GSR"]).data[0]
    assert_allclose(gsr[:475], 2 * timestamps[:475], atol=1e-5)
    assert np.isnan(gsr[476:]).all()


@pytest.mark.parametrize("name", ["old.edf", "pro.csv"])
def test_emotiv_hardware_trigger_is_read(data, name):
    recording = open_eeg(data / "cases/emotiv-edf" / name)
    assert recording.channels == ("AF3", "T7", "Pz", "T8", "AF4")
    assert recording.events == ((2, "7"), (4, "9"))


def test_analogue_trigger_channel_is_reported_and_unused(data):
    path = data / "formats/bdf/multiple_annotation_chans.bdf"
    raw, recording = mne.io.read_raw(path, verbose="error"), open_eeg(path)
    assert_array_equal([event.name for event in recording.events], raw.annotations.description)
    assert_allclose([event.onset for event in recording.events], raw.annotations.onset)
    assert index_issues(recording.issues)["analogue_trigger_channel"]["channel"] == "Trigger"


def test_latin_1_annotations_are_decoded(data):
    assert open_eeg(data / "cases/edf-odd-headers/latin.edf").events == ((2, "Tür"),)


def test_edf_longer_than_header_is_read_entirely(tmp_path):
    path = write_edf(tmp_path / "a.edf", ["Cz"], make_noise(1, 1000), 100)
    content = path.read_bytes()
    path.write_bytes(content + bytes(512))
    assert (open_eeg(path).duration, open_eeg(path).issues) == (10, ())
    path.write_bytes(content[:236] + b"4       " + content[244:])
    assert open_eeg(path).duration == 10
    assert open_eeg(path).issues[0].code == "edf_longer_than_header"


def test_rapid_markers_are_separate_events(tmp_path):
    eeg = ("amp", "EEG", 100, np.arange(1000) / 100, make_noise(2, 1000).T)
    codes = 1 + (np.arange(120) % 12 == 0)
    for rate, samples in ((0, codes[:, None]), (15, [f"letter {n % 7}" for n in range(120)])):
        stream = ("speller", "Markers", rate, np.arange(120) / 15, samples)
        assert len(open_eeg(write_xdf(tmp_path / f"{rate}.xdf", eeg, stream)).events) == 120
