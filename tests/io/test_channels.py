"""Channel classification, and reading of non-EEG channels."""

import mne
import numpy as np
import pytest
from exports import make_muse_lines, make_noise, write_edf, write_lines
from numpy.testing import assert_allclose

from mienwave.errors import InputError
from mienwave.io.eeg.channels import classify_channels, get_electrode_positions
from mienwave.recordings.eeg import open_eeg

TEN_TWENTY = "Fp1 Fp2 F7 F3 Fz F4 F8 T3 C3 Cz C4 T4 T5 P3 Pz P4 T6 O1 O2"
KUTAS = "MiPf LLPf RLPf LMPf RMPf LDFr RDFr LLFr RLFr LMFr RMFr LMCe RMCe MiCe MiPa LDCe RDCe A2"


def make_names(prefix, count, suffix=""):
    return [f"{prefix}{number}{suffix}" for number in range(1, count + 1)]


def get_montage_names(name):
    return mne.channels.make_standard_montage(name).ch_names


@pytest.mark.parametrize(
    ("electrodes", "other_names"),
    [
        (["F3", "F4", "Cz"], ["SaO2 X9", "POL DC01", "POL $A1", "BIP1", "Mystery", "A5"]),
        (["F3", "F4", "Cz"], ["PG1", "PG2", "E1", "E2", "IO1", "SO1"]),
        (["EEG", "EEG(sec)"], ["Airflow", "Position", "Light"]),
        (["C3:M2", "O1:M2"], ["Snore"]),
        ([*TEN_TWENTY.split(), *make_names("", 13)], ["Belt"]),
        (["Fp1"], ["lowAlpha", "delta", "Light"]),
        (
            TEN_TWENTY.split(),
            [*make_names("BIP", 24), *make_names("X", 11), "E1", "E2", "PG1", "IBI"],
        ),
        (["FP1-F7", "EEG Fpz-Cz", "T8-P8-1"], ["VNS", "-"]),
        ([*make_names("E", 128), "Cz"], ["DIN1", "ECG", "Belt"]),
        ([*TEN_TWENTY.split(), *make_names("E", 12)], ["Chin"]),
        ([*make_names("", 9, "Z"), *make_names("", 9, "LA"), *make_names("RR", 9), "Cz"], ["BIP1"]),
        (make_names("", 61), ["Status"]),
        ([*make_names("L", 8), "R4a", "R4b"], ["GyroX"]),
        (KUTAS.split(), ["Trigger"]),
        (make_names("EEG ", 8), ["Accelerometer X", "Light"]),
        (["Left Temporal", "Right Temporal"], ["Temp"]),
        (get_montage_names("biosemi128"), ["GSR1", "Erg1", "Status", "Ana 1"]),
    ],
)
def test_only_cap_channels_are_classified_as_electrodes(electrodes, other_names):
    names = [*other_names[:1], *electrodes, *other_names[1:]]
    kinds = classify_channels(names)
    assert [n for n, kind in zip(names, kinds, strict=True) if kind == "electrode"] == electrodes


@pytest.mark.parametrize("cap", ["biosemi128", "biosemi160", "biosemi256"])
def test_lettered_cap_has_no_standard_sites(tmp_path, cap):
    names = get_montage_names(cap)
    path = write_edf(tmp_path / "a.bdf", names, make_noise(len(names), 8), 8)
    assert list(open_eeg(path).channels) == names
    assert get_electrode_positions(names) == {}
    assert open_eeg(path, channels="C3,C4").sites == ()
    assert len(get_electrode_positions(get_montage_names("biosemi64"))) == 64


def test_unknown_channel_is_reported_and_selectable(data):
    path = data / "cases/non-eeg-channels/clinic.edf"
    recording = open_eeg(path)
    assert recording.channels == ("F3", "F4", "Cz")
    assert recording.ignored == ("SaO2 X9", "POL DC01", "POL $A1", "BIP1")
    assert recording.issues[0].values["channels"] == ["POL DC01", "POL $A1", "BIP1"]
    selected = open_eeg(path, channels="cz, bip1")
    assert (selected.channels, selected.file_issues) == (("Cz", "BIP1"), ())
    expected = mne.io.read_raw(path, verbose="error").get_data(["EEG Cz-Ref", "BIP1"]) * 1e6
    assert_allclose(selected.read().data, expected, atol=1e-3)
    assert open_eeg(path, channels="POL DC01").channels == ("POL DC01",)
    assert open_eeg(path, rename="O1 O2 Oz", channels="Oz").channels == ("Oz",)
    with pytest.raises(InputError, match="For new names, use rename"):
        open_eeg(path, channels="O1,O2,Oz")
    with pytest.raises(InputError, match="no channel Pz"):
        recording.read(channels=["Pz"])


def test_any_channel_is_read_in_native_unit_at_eeg_sfreq(tmp_path):
    import edfio

    gsr, ecg = np.linspace(2, 3, 40), make_noise(1, 2560)[0]
    signals = [
        edfio.EdfSignal(make_noise(1, 1280)[0], 128, label="Cz", physical_dimension="uV"),
        edfio.EdfSignal(gsr, 4, label="GSR", physical_dimension="uS"),
        edfio.EdfSignal(ecg / 1000, 256, label="ECG", physical_dimension="mV"),
    ]
    edfio.Edf(signals).write(tmp_path / "a.edf")
    recording = open_eeg(tmp_path / "a.edf")
    assert recording.units == {"Cz": "µV", "GSR": "uS", "ECG": "µV"}
    samples = recording.read(1.125, 9, ["gsr", "ECG"]).data
    assert_allclose(samples[0], gsr.repeat(32)[144:1152], atol=1e-3)
    assert_allclose(samples[1], ecg.reshape(-1, 2).mean(axis=1)[144:1152], atol=0.02)

    info = mne.create_info(["Cz", "skin"], 4, ["eeg", "gsr"])
    raw = open_eeg(mne.io.RawArray([gsr * 1e-6, gsr], info, verbose="error"))
    assert_allclose(raw.read(channels=["skin", "Cz"]).data, [gsr, gsr], rtol=1e-6)

    lines = make_muse_lines(make_noise(4, 512))
    del lines[101]
    aux = open_eeg(write_lines(tmp_path / "a.csv", lines)).read(channels=["Right AUX"]).data[0]
    assert_allclose(aux, np.where(np.arange(512) == 100, np.nan, 7))


def test_biosemi_is_unreferenced_until_rereferenced(data):
    path = data / "formats/bdf/test.bdf"
    raw = mne.io.read_raw(path, preload=True, verbose="error")
    assert open_eeg(path).read().crop(0, 0.5).unreferenced
    assert open_eeg(raw).read().unreferenced
    assert not open_eeg(raw.set_eeg_reference(verbose="error")).read().unreferenced
    for other in ("bdf/multiple_annotation_chans.bdf", "edf/test.edf"):
        assert not open_eeg(data / "formats" / other).unreferenced


@pytest.mark.parametrize(
    ("count", "state", "raw"), [(4, 0, False), (4, 1 << 20, True), (16, 0, True)]
)
def test_status_channel_alone_does_not_imply_biosemi(tmp_path, count, state, raw):
    status = [("Status", np.full(8, state))]
    path = write_edf(
        tmp_path / "a.bdf", make_names("E", count), make_noise(count, 8), 8, status=status
    )
    assert open_eeg(path).unreferenced == raw
    assert open_eeg(mne.io.read_raw(path, verbose="error").pick("eeg")).unreferenced == raw


def test_exg_inputs_are_peripheral_only_if_declared(tmp_path):
    """MAHNOB-HCI has its ECG on the first three, and DEAP its eyes and muscles on all eight."""
    names = ["F3", "F4", *make_names("EXG", 8)]
    path = write_edf(tmp_path / "a.bdf", names, make_noise(10, 8), 8)
    assert (open_eeg(path).peripheral, open_eeg(path).file_issues) == ((), ())
    assert open_eeg(path).ignored == tuple(names[2:])
    assert open_eeg(path, peripheral="EXG5,EXG6").peripheral == ("EXG5", "EXG6")
