import datetime

import numpy as np
import pandas as pd
import pytest
from exports import MUSE, UNIX, index_issues, make_muse_lines, make_noise, make_sine, write_lines
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mienwave.errors import InputError
from mienwave.io.eeg.boards import import_board_shim
from mienwave.io.eeg.timing import align_samples
from mienwave.recordings.eeg import open_eeg


@pytest.mark.parametrize(
    ("name", "sfreq", "columns", "options"),
    [
        ("muselsl/*", 256, range(1, 5), {"skiprows": 1}),
        ("openbci-gui/*v6*", 250, range(1, 9), {"skiprows": 5}),
        ("openbci-gui/*sampleData*", 250, range(1, 9), {"skiprows": 6}),
        ("emotiv/*.bp.csv", 128, range(4, 18), {"skiprows": 2}),
        ("brainflow/*", 250, range(9, 25), {"delimiter": "\t"}),
    ],
)
def test_real_exports_yield_only_electrodes(data, name, sfreq, columns, options):
    path = next((data / "formats").glob(name))
    eeg = open_eeg(path).read()
    assert eeg.sfreq == sfreq
    expected = np.loadtxt(path, usecols=columns, **{"delimiter": ",", **options})
    assert_allclose(eeg.data, expected.T, rtol=1e-6)


def test_real_markers_and_gaps_are_read(data):
    path = next((data / "formats/muselsl").iterdir())
    markers = pd.read_csv(path)["Marker0"]
    assert open_eeg(path).events == tuple(
        (i / 256, str(v)) for i, v in markers[markers > 0].items()
    )
    path = data / "muse/subjectb-relaxed-2.csv"
    recording = open_eeg(path)
    assert index_issues(recording.issues)["lost_samples"]["gap_count"] == 9
    assert recording.duration == pytest.approx(np.ptp(pd.read_csv(path)["timestamps"]), abs=0.5)


def test_interval_export_is_rejected_as_waveform(data):
    with pytest.raises(InputError, match="give it as eeg_table"):
        open_eeg(next((data / "formats/mind-monitor").iterdir()))


def write_brainflow(path, rows, width=24, sfreq=250):
    table = np.zeros((len(rows), width))
    table[:, 0] = rows % 256
    table[:, 1:9] = make_sine(60, sfreq)[rows, None]
    burst = sfreq // 2
    table[:, -2] = UNIX + burst / sfreq * (rows // burst) + 1e-5 * (rows % burst)
    np.savetxt(path, table, "%.6f", "\t")
    return path


@pytest.mark.parametrize("board", ["cyton", 0, "CYTON_BOARD", None])
@pytest.mark.parametrize("lost", [(0, 0), (1000, 1050), (1010, 1610)])
def test_burst_timestamps_preserve_gaps(tmp_path, board, lost):
    rows = np.r_[: lost[0], lost[1] : 3750 if board else 7500]
    recording = open_eeg(write_brainflow(tmp_path / "a.csv", rows), board=board)
    expected = make_sine(recording.duration, 250)
    expected[slice(*lost)] = np.nan
    assert (recording.sfreq, recording.n_times) == (250, rows[-1] + 1)
    assert_allclose(recording.read().data, np.tile(expected, (8, 1)), atol=1e-4)
    counts = [issue.values["count"] for issue in recording.issues if issue.code == "lost_samples"]
    assert counts == ([lost[1] - lost[0]] if any(lost) else [])


def test_board_is_detected_by_rate_or_required(tmp_path):
    daisy = write_brainflow(tmp_path / "a.csv", np.arange(1250), 32, 125)
    assert open_eeg(daisy).sfreq == 125
    with pytest.raises(InputError, match="32 columns, but the board 'cyton' writes 24"):
        open_eeg(daisy, board="cyton")
    np.savetxt(
        daisy, np.column_stack([np.arange(300), make_noise(5, 300).T, np.full((300, 2), UNIX)])
    )
    np.savetxt(daisy, np.loadtxt(daisy), delimiter="\t")
    with pytest.raises(InputError, match="give its board"):
        open_eeg(daisy, sfreq=256, unit="uV")


def test_boards_match_brainflow_library(tmp_path):
    pytest.importorskip("brainflow")
    shim = import_board_shim("This test")
    for number in (-1, 0, 1, 2, 3, 38, 39, shim.BoardIds.CROWN_BOARD.value):
        description = shim.BoardShim.get_board_descr(number)
        table = np.tile(np.arange(description["num_rows"], dtype=float), (9, 1))
        table[:, description["timestamp_channel"]] = (
            UNIX + np.arange(9) / description["sampling_rate"]
        )
        np.savetxt(tmp_path / "a.csv", table, "%.6f", "\t")
        eeg = open_eeg(tmp_path / "a.csv", board=number).read()
        assert eeg.sfreq == description["sampling_rate"]
        assert eeg.data.T.tolist() == [description["eeg_channels"]] * 9


def test_openbci_channels_are_ordered_by_number(tmp_path):
    lines = [
        "%Sample Rate = 250 Hz",
        "Sample Index, EXG Channel 1, EXG Channel 0",
        "0, 5, 7",
        "1, 5, 7",
    ]
    assert open_eeg(write_lines(tmp_path / "a.txt", lines)).read().data[:, 0].tolist() == [7, 5]


def test_corrupt_bytes_invalidate_only_their_row(tmp_path):
    data = make_noise(4, 512)
    lines = [line.encode() for line in make_muse_lines(data)]
    lines[101] = b"\x81\xff\0\x9d" + lines[101][9:]
    (tmp_path / "a.csv").write_bytes(b"\n".join(lines) + b"\n" + b"\0" * 999)
    data[:, 100] = np.nan
    assert_allclose(open_eeg(tmp_path / "a.csv").read().data, data, atol=1e-4)


def test_corrupt_rows_are_excluded_and_times_preserved(tmp_path):
    data = make_noise(4, 2560)
    data[1, 700] = -1000
    header, *rows = make_muse_lines(data)
    rows[100], rows[103] = rows[103], rows[100]
    rows[200] = rows[200] + "\n" + rows[200]
    rows[300] = rows[300][:24]
    rows[400] = rows[400] + rows.pop(401)
    rows[499] = rows[499].replace(f",{data[2, 500]:.3f},", ",oops,")
    rows[599] = "9" + rows[599][1:]
    rows[-1] = rows[-1][:20]
    del rows[999:1011]
    recording = open_eeg(write_lines(tmp_path / "a.csv", [header, *rows]))
    data[:, np.r_[300, 400, 401, 600, 1000:1012]] = data[2, 500] = data[1, 700] = np.nan
    assert_allclose(recording.read().data, data[:, :-1], atol=1e-4)
    issues = index_issues(recording.issues)
    assert (issues["lost_samples"]["count"], issues["duplicate_samples"]["count"]) == (16, 1)
    assert issues["malformed_rows"]["rows"] == [303, 403, 2549]
    assert issues["non_numeric_samples"]["rows"] == [502]
    assert {"reordered_samples", "saturated_samples"} <= issues.keys()


@pytest.mark.parametrize("form", ["milliseconds", "direct", "late marker", "semicolons", "rounded"])
def test_muselsl_variants_are_read(tmp_path, form):
    data, path = make_noise(4, 1024), tmp_path / "a.csv"
    lines = make_muse_lines(
        data, (UNIX + np.arange(1024) / 256) * (1000 if form == "milliseconds" else 1)
    )
    if form == "direct":
        reordered = [",".join(line.split(",")[1:] + line.split(",")[:1]) for line in lines]
        lines = [f"{index - 1 if index else ''},{line}" for index, line in enumerate(reordered)]
    if form == "late marker":
        lines[513:] = [f"{line},{3 * (index == 0)}" for index, line in enumerate(lines[513:])]
    if form == "semicolons":
        lines = ["Muse export", "", *(line.replace(",", ";").replace(".", ",") for line in lines)]
    if form == "rounded":
        lines[1:] = ["1.70E+09" + line[line.index(",") :] for line in lines[1:]]
    recording = open_eeg(write_lines(path, lines))
    assert (recording.channels, recording.sfreq) == (MUSE, 256)
    assert_allclose(recording.read().data, data, atol=1e-4)
    assert recording.events == ((2, "3"),) * (form == "late marker")
    assert len(recording.issues) == (form == "rounded")


def test_mind_monitor_is_read_at_full_rate(tmp_path):
    data = make_noise(4, 5120) + 800
    start, lines = datetime.datetime(2024, 12, 31, 23, 59, 55), []
    for index in np.r_[:2400, 2520:5120]:
        time = start + datetime.timedelta(seconds=(index // 12 * 12 + 11) / 256)
        timestamp = time.isoformat(" ", "milliseconds")
        lines += [f"{timestamp},,,,,,,,/Marker/1"] * int(index == 512)
        lines.append(
            ",".join([timestamp, "0.5", *(f"{v:.3f}" for v in data[:, index]), "790", "1"])
        )
    header = "TimeStamp,Delta_TP9,RAW_TP9,RAW_AF7,RAW_AF8,RAW_TP10,AUX_RIGHT,HeadBandOn,Elements"
    recording = open_eeg(write_lines(tmp_path / "a.csv", [header, *lines]))
    data[:, 2400:2520] = np.nan
    assert (recording.channels, recording.sfreq) == (MUSE, 256)
    assert recording.events == ((2, "/Marker/1"),)
    assert_allclose(recording.read().data, data, atol=1e-3)


def test_emotiv_interpolated_samples_are_excluded(tmp_path):
    data = make_noise(2, 512) + 4100
    lines = [
        "title:x, start timestamp:1700000000, headset type:INSIGHT, sampling rate:eeg_128;mot_64",
        "Timestamp,EEG.Counter,EEG.Interpolated,EEG.AF3,EEG.T7,EEG.RawCq,MarkerValueInt,CQ.AF3",
    ]
    for i in np.r_[:300, 305:512]:
        cells = (UNIX + i / 128, i % 128, int(i == 50), *data[:, i], 500, "9" * int(i == 384), 4)
        lines.append(",".join(map(str, cells)))
    recording = open_eeg(write_lines(tmp_path / "a.csv", lines))
    data[:, np.r_[50, 300:305]] = np.nan
    assert (recording.channels, recording.events) == (("AF3", "T7"), ((3, "9"),))
    assert_allclose(recording.read().data, data, atol=1e-3)


@pytest.mark.parametrize(
    ("header", "clock", "options"),
    [
        ("time,Cz,Pz,label", 1 / 200, {"unit": "mV"}),
        ("time,Cz,Pz,score", 5, {"unit": "mV", "sfreq": 200}),
        ("Time (ms),Cz (mV),Pz (mV),Battery", 5, {}),
        ("sample,left,right,quality", 1, {"unit": "mV", "sfreq": 200}),
        (",ch1,ch2,AUX", 1, {"unit": "mV", "sfreq": 200}),
    ],
)
def test_generic_sample_table_is_read(tmp_path, header, clock, options):
    data = make_noise(2, 400)
    rows = [f"{i * clock:g},{a / 1000:.6f},{b / 1000:.6f},3" for i, (a, b) in enumerate(data.T)]
    recording = open_eeg(write_lines(tmp_path / "a.csv", [header, *rows]), **options)
    assert (recording.sfreq, recording.issues) == (200, ())
    assert_allclose(recording.read().data, data, atol=1e-4)


def test_undeclared_sfreq_and_unit_are_required_or_reported(tmp_path):
    data, path = make_noise(2, 400), tmp_path / "a.csv"
    data[:, 7] = np.nan
    pd.DataFrame(data.T, columns=["Cz", "Pz"]).to_csv(path, index=False, na_rep="NaN")
    with pytest.raises(InputError, match="Give it as sfreq"):
        open_eeg(path)
    assert open_eeg(path, sfreq=100).issues[-1].code == "unit_assumed"
    assert_allclose(open_eeg(path, sfreq=100).read().data, data, atol=1e-4)
    write_lines(path, make_muse_lines(make_noise(4, 512)))
    with pytest.raises(InputError, match="sfreq is 128, but its times show 256"):
        open_eeg(path, sfreq=128)


GAPS = st.lists(st.tuples(st.integers(300, 3500), st.integers(1, 400)), max_size=4)


def list_received_indices(gaps, count=5000):
    return np.setdiff1d(
        np.arange(count), [i for index, size in gaps for i in range(index, index + size)]
    )


@given(GAPS, st.sampled_from([128, 250, 256, 500]), st.integers(0, 99))
def test_exact_timestamps_resolve_loss_duplicates_and_swaps(gaps, sfreq, seed):
    rng, retained = np.random.default_rng(seed), list_received_indices(gaps)
    received = np.sort(np.append(retained, rng.choice(retained, 5)))
    for index in rng.integers(0, len(received) - 3, 3):
        received[[index, index + 2]] = received[[index + 2, index]]
    grid = align_samples("x", received[None] * 1.0, (UNIX + received / sfreq).round(3), sfreq)
    assert_array_equal(grid.positions, retained)
    assert_array_equal(received[grid.rows], retained)


@given(GAPS, st.integers(1, 60), st.integers(0, 99))
def test_counter_aligns_delayed_samples(gaps, burst, seed):
    retained = list_received_indices(gaps)
    delays = np.random.default_rng(seed).uniform(0, 0.02, 5000)
    timestamps = np.maximum.accumulate(
        (retained // burst + 1) * burst / 250 + delays[retained // burst]
    )
    grid = align_samples("x", retained[None] * 1.0, timestamps, 250, retained % 256.0)
    assert_array_equal(grid.positions, retained)


@given(st.integers(1, 125), st.floats(0, 0.2), st.integers(0, 99))
def test_jitter_is_not_reported_as_loss(burst, jitter, seed):
    index = np.arange(5000)
    delays = np.random.default_rng(seed).exponential(jitter / 8 + 1e-4, 5000)
    timestamps = np.maximum.accumulate((index // burst + 1) * burst / 250 + delays[index // burst])
    grid = align_samples("x", index[None] * 1.0, timestamps, 250)
    assert grid.sfreq == 250
    assert_array_equal(grid.positions, index)
    assert_array_equal(grid.rows, index)


def test_samples_after_clock_reset_are_dropped(tmp_path):
    data, times = make_noise(4, 3000), UNIX + np.r_[:2000, 100:1100] / 256
    recording = open_eeg(write_lines(tmp_path / "a.csv", make_muse_lines(data, times)))
    assert_allclose(recording.read().data, data[:, :2000], atol=1e-4)
    assert recording.issues[0].code == "clock_reset"
