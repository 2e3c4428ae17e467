"""Headerless headset exports, formats read through MNE, and tables that are not EEG."""

import shutil
import struct
import sys

import mne
import numpy as np
import pandas as pd
import pytest
from exports import UNIX, index_issues, make_noise, write_edf, write_lines
from numpy.testing import assert_allclose
from scipy.io import savemat

import mienwave
from mienwave.errors import InputError
from mienwave.io.eeg.boards import describe_board
from mienwave.io.eeg.recording import select_bad_intervals
from mienwave.io.eeg.sample_tables import NotEegError, NoWaveformError
from mienwave.recordings.eeg import list_eeg_files, open_eeg


@pytest.mark.parametrize(
    ("name", "sfreq", "columns", "first", "events"),
    [
        ("openbci-no-timestamp/cyton.txt", 250, range(1, 9), "EEG 1", []),
        ("openbci-no-timestamp/daisy.txt", 125, range(1, 17), "EEG 1", []),
        ("emotiv-labels-line/insight.csv", 128, range(2, 7), "AF3", [(2, "7")]),
        ("headerless-headsets/crown.csv", 256, range(1, 9), "CP3", []),
        ("headerless-headsets/enobio.easy", 500, range(8), "EEG 1", [(2, "3")]),
        ("headerless-headsets/unicorn.csv", 250, range(8), "EEG 1", []),
        ("neurosky-app-csv/mindwave.csv", 512, [1], "Fp1", []),
        (
            "openvibe-csv/signal.csv",
            256,
            range(2, 5),
            "F3",
            [(2, "33025"), (4, "33026"), (4, "32779")],
        ),
    ],
)
def test_headset_exports_are_read(data, name, sfreq, columns, first, events):
    path = data / "cases" / name
    recording = open_eeg(path)
    assert (recording.sfreq, recording.channels[0], recording.duration) == (sfreq, first, 10)
    assert list(recording.events) == events
    rows = path.read_text().replace("\t", ",").splitlines()[-10 * sfreq :]
    scale = {"enobio": 1e-3, "mindwave": 0.2197}.get(path.stem, 1)
    expected = np.loadtxt(rows, delimiter=",", usecols=columns, ndmin=2).T * scale
    assert_allclose(recording.read().data, expected, rtol=2e-4)


def test_headerless_unicorn_and_mindwave_mask_invalid_samples(data, tmp_path):
    path = data / "cases/headerless-headsets/unicorn.csv"
    lines = path.read_text().splitlines()[1:]
    lines[500] = lines[500][:-1] + "0"
    expected = open_eeg(path).read().data
    expected[:, 500] = np.nan
    assert_allclose(open_eeg(write_lines(tmp_path / "a.csv", lines)).read().data, expected)
    table = pd.read_csv(data / "cases/neurosky-app-csv/mindwave.csv")
    table.loc[1024, "poorSignalLevel"] = 200
    table.to_csv(tmp_path / "b.csv", index=False)
    missing = np.isnan(open_eeg(tmp_path / "b.csv").read().data[0])
    assert np.flatnonzero(missing).tolist() == list(range(1024, 1536))


@pytest.mark.parametrize(("board", "scale"), [("brainalive", 1), ("ant_neuro_ee_411", 1e6)])
def test_board_description_locates_marker_row(tmp_path, board, scale):
    pytest.importorskip("brainflow")
    description = describe_board(board)
    table = np.zeros((400, description.row_count))
    table[:, list(description.signals)] = make_noise(8, 400).T / scale
    table[:, description.timestamp_row] = UNIX + np.arange(400) / description.sfreq
    table[100, description.marker_row] = 5
    assert (description.timestamp_row == description.row_count - 1) == (board == "brainalive")
    np.savetxt(tmp_path / "a.csv", table, "%.9f", "\t")
    recording = open_eeg(tmp_path / "a.csv", board=board)
    assert recording.events == ((100 / description.sfreq, "5"),)
    assert_allclose(recording.read().data, make_noise(8, 400), atol=1e-3)


def test_changing_digital_input_is_reported(tmp_path):
    head = ["%Sample Rate = 250 Hz", "Sample Index, EXG Channel 0, Digital Channel 0 (D11)"]
    rows = [f"{i}, {i % 7}, {int(50 < i < 60)}" for i in range(100)]
    recording = open_eeg(write_lines(tmp_path / "a.txt", head + rows))
    values = index_issues(recording.file_issues)["unused_digital_input"]
    assert (values["channel"], values["count"]) == ("Digital Channel 0 (D11)", 2)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("image,trials.thisN,key_resp.rt,picture.started,date", "a.png,{0},0.{0}1,{0}.5,today"),
        ("onset\tduration\ttrial_type", "{0}\t2\thappy"),
        ("time,stimulus,rating,rt", "{0},a.mp4,5,0.4"),
        ("Nr;Bild;Antwort;Dauer", "{0};a.png;3;0,5"),
    ],
)
def test_stimulus_log_is_rejected_as_eeg(tmp_path, header, row):
    path = write_lines(tmp_path / "log.csv", [header, *map(row.format, range(300))])
    with pytest.raises(NotEegError, match="is not EEG"):
        mienwave.inspect(path)


def test_face_table_is_rejected_as_eeg(data):
    for path in (data / "formats/face-tables").iterdir():
        with pytest.raises(NoWaveformError, match="holds features from"):
            open_eeg(path)


def test_gdf_with_only_ecg_opens(data, cli, tmp_path):
    path = data / "formats/gdf/test_1ch.gdf"
    expected = mne.io.read_raw(path, verbose="error").get_data() * 1e6
    assert mienwave.inspect(path)["ignored"] == ["ECG"]
    assert_allclose(open_eeg(path, channels="ECG").read().data, expected, rtol=1e-6)
    for command in (["bands", "-o", tmp_path / "a.csv"], ["inspect", "--plot", tmp_path / "a.png"]):
        assert "has no EEG electrode among its channels (ECG)" in cli(*command, path).err


def test_egi_opens_from_directory_or_member_file(data):
    import mffpy

    path = data / "formats/egi/testmff.mff"
    reader = mffpy.Reader(str(path))
    expected = np.hstack(
        [reader.get_physical_samples_from_epoch(e)["EEG"][0] for e in reader.epochs]
    )
    recording = open_eeg(path / "signal1.bin")
    assert_allclose(recording.read().data, expected, rtol=1e-5)
    assert_allclose(recording.segments, [[0, 1.2], [1.2, 2.4]])
    assert recording.events[0] == (0.204, "stm+")
    assert path / "signal1.bin" in list_eeg_files(path)
    assert len(mienwave.inspect(path)["channels"]) == 257


def test_matlab_7_3_opens_or_names_missing_package(data, monkeypatch):
    path = data / "formats/eeglab/test_raw_hdf5.set"
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pymatreader", None)
        with pytest.raises(InputError, match=r"Run: pip install pymatreader$"):
            open_eeg(path)
    pytest.importorskip("pymatreader")
    with pytest.warns(UserWarning, match="Complex objects"):
        expected = mne.io.read_raw(path, verbose="error").get_data()[:256] * 1e6
    assert_allclose(open_eeg(path).read().data, expected, rtol=1e-6)


@pytest.mark.parametrize(("name", "package"), [("a.cnt", "antio"), ("a.cdt", "curryreader")])
def test_missing_package_error_includes_install_command(tmp_path, monkeypatch, name, package):
    monkeypatch.setitem(sys.modules, package, None)
    for file in (name, "a.cdt.dpa"):
        (tmp_path / file).write_bytes(b"RIFF\nSampleTimeUsec = 1000\nSampleFreqHz = 1000\n")
    with pytest.raises(InputError, match=f"Run: pip install {package}$"):
        open_eeg(tmp_path / name)


@pytest.mark.parametrize("trials", [1, 3])
def test_fieldtrip_file_is_read(tmp_path, trials):
    pytest.importorskip("pymatreader")
    data, cells = make_noise(3, 300), np.empty((2, trials), dtype=object)
    for index, part in enumerate(np.split(data, trials, axis=1)):
        cells[:, index] = [part, np.arange(part.shape[1]) / 100]
    labels = np.array(["F3", "F4", "ECG"], dtype=object)
    struct = {"label": labels, "fsample": 100.0, "trial": cells[0], "time": cells[1]}
    savemat(tmp_path / "a.mat", {"clean": struct})
    recording = open_eeg(tmp_path / "a.mat")
    assert (recording.channels, len(recording.segments)) == (("F3", "F4"), trials)
    assert_allclose(recording.read().data, data[:2], rtol=1e-6)


@pytest.mark.parametrize("name", ["export.dat", "export.vhdr", "renamed.vhdr", "nomarks.eeg"])
def test_brainvision_resolves_companion_files(data, name):
    directory = data / "cases/brainvision-siblings"
    recording = open_eeg(directory / name)
    expected = mne.io.read_raw(directory / "export.vhdr", verbose="error").get_data() * 1e6
    assert_allclose(recording.read().data, expected, rtol=1e-6)
    assert len(recording.events) == (name != "nomarks.eeg")
    assert len(recording.issues) == 2 * (name == "renamed.vhdr")


def test_missing_brainvision_companion_raises(data, tmp_path):
    for name, reason in (("renamed.vhdr", "names before.eeg"), ("nomarks.eeg", "has no header")):
        with pytest.raises(InputError, match=reason):
            open_eeg(shutil.copy(data / "cases/brainvision-siblings" / name, tmp_path))


def test_bids_sidecars_override_file(tmp_path):
    (tmp_path / "sub-P-1/eeg").mkdir(parents=True)
    (tmp_path / "dataset_description.json").write_text("{}")
    names = ["F3", "F4", "Cz", "EXG1", "EXG2"]
    path = tmp_path / "sub-P-1/eeg/sub-P-1_task-Music_listening_eeg.EDF"
    write_edf(path, names, make_noise(5, 500), 100)
    states = ["EEG\tgood", "EEG\tbad", "EEG\tgood", "VEOG\tgood", "ECG\tgood"]
    channels = ["name\ttype\tstatus", *map("\t".join, zip(names, states, strict=True))]
    write_lines(tmp_path / "task-music_listening_channels.tsv", channels)
    events = ["1\t0\tface\t11", "2\t0\tface\t12", "3\t0\tn/a\t5", "4\t0.5\tBAD_jaw\tn/a"]
    table = path.with_name("sub-P-1_task-Music_listening_events.tsv")
    write_lines(table, ["onset\tduration\ttrial_type\tvalue", *events])
    recording = open_eeg(path)
    assert (recording.channels, recording.peripheral) == (("F3", "Cz"), ("EXG1",))
    assert [event.name for event in recording.events] == ["face/11", "face/12", "5", "BAD_jaw"]
    assert np.isnan(recording.read().data[0]).sum() == 50
    assert table in list_eeg_files(path)


def test_eeglab_data_longer_than_header_is_reported(data, tmp_path):
    path = shutil.copyfile(data / "formats/eeglab/eeglab_data.set", tmp_path / "eeglab_data.set")
    samples = (data / "formats/eeglab/eeglab_data.fdt").read_bytes()
    path.with_suffix(".fdt").write_bytes(samples + samples[:12800])
    assert open_eeg(path).file_issues[0].code == "fdt_longer_than_header"


def write_persyst(directory, samples):
    (directory / "a.lay").write_text(
        "[FileInfo]\nFile=a.dat\nFileType=Interleaved\nSamplingRate=100\nHeaderLength=0\n"
        "Calibration=0.5\nWaveformCount=3\nDataType=0\n[ChannelMap]\nF3-Ref=1\nF4-Ref=2\nECG=3\n"
        "[Patient]\nSex=\nHand=\nID=\nBirthDate=01/02/00\nTestDate=01/02/2020\nTestTime=10:00:00\n"
        "[Comments]\n1.0,0,0,100,7\n"
    )
    (directory / "a.dat").write_bytes((samples.T * 2).astype("<i2").tobytes())
    return directory / "a.dat", ("F3", "F4"), "7"


def write_egi_binary(directory, samples):
    head = struct.pack(">i6hi5hih4s", 4, 2020, 1, 2, 3, 4, 5, 0, 100, 3, 1, 0, 0, 300, 1, b"stim")
    rows = np.vstack([samples, np.arange(300) == 100]).T
    (directory / "a.raw").write_bytes(head + rows.astype(">f4").tobytes())
    return directory / "a.raw", ("E1", "E2", "E3"), "stim"


@pytest.mark.parametrize("write", [write_persyst, write_egi_binary])
def test_other_mne_formats_are_read(tmp_path, write):
    samples = make_noise(3, 300).round()
    path, names, event = write(tmp_path, samples)
    recording = open_eeg(path)
    assert (recording.channels, recording.events) == (names, ((1, event),))
    assert_allclose(recording.read().data, samples[: len(names)], rtol=1e-6)
    with pytest.raises(InputError, match=r"a\.docx.*\.edf"):
        open_eeg(write_lines(tmp_path / "a.docx", ["notes"]))


def test_bad_intervals_require_an_onset_and_a_duration():
    annotations = [(1, 2, "BAD_blink"), (4, 0, "bad"), (np.nan, 1, "bad"), (6, 1, "stimulus")]
    assert select_bad_intervals(annotations) == [(1, 3)]
