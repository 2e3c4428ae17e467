import mne
import numpy as np
import pytest
from exports import make_noise
from numpy.testing import assert_allclose

import mienwave
from mienwave.recordings.eeg import open_eeg


@pytest.mark.parametrize("preload", [True, False])
def test_epochs_are_concatenated_after_rejection(preload):
    data = make_noise(4, 3000)
    data[0, 1550] = 5000
    info = mne.create_info(["F3", "F4", "Cz", "Pz"], 100, "eeg")
    raw = mne.io.RawArray(data * 1e-6, info, verbose="error")
    raw.info["bads"] = ["Pz"]
    raw.set_eeg_reference(projection=True, verbose="error")
    events = np.array([[500, 0, 1], [1500, 0, 2], [2500, 0, 2]])
    options = {"baseline": None, "reject": {"eeg": 1e-3}, "preload": preload, "verbose": "error"}
    epochs = mne.Epochs(raw, events, {"happy": 1, "sad": 2}, -0.5, 1.49, **options)
    recording = open_eeg(epochs)
    assert (epochs.preload, len(epochs.events)) == (preload, 2 if preload else 3)
    assert (recording.channels, recording.segment_duration, recording.tmin) == (
        ("F3", "F4", "Cz"),
        2,
        -0.5,
    )
    assert recording.events == ((0.5, "happy"), (2.5, "sad"))
    expected = data[:3, np.r_[450:650, 2450:2650]]
    assert_allclose(recording.read().data, expected - expected.mean(axis=0), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "read"), [("epochs-epo.fif", mne.read_epochs), ("epochs.set", mne.read_epochs_eeglab)]
)
def test_epoched_files_match_mne(data, cli, name, read):
    path = data / "cases/eeglab-epochs" / name
    epochs, recording = read(path, verbose="error"), open_eeg(path)
    assert_allclose(recording.read().data, np.hstack(epochs.get_data()) * 1e6, atol=1e-4)
    onsets = np.arange(len(epochs)) * recording.segment_duration - epochs.tmin
    assert_allclose([event.onset for event in recording.events], onsets)
    assert cli("inspect", path).status == 0


def test_band_power_window_does_not_span_epochs():
    levels = np.arange(3)[:, None, None] * 1e-3
    data = make_noise(3, 150).reshape(3, 1, 150) * 1e-6 + levels
    epochs = mne.EpochsArray(data, mne.create_info(["Cz"], 100, "eeg"), verbose="error")
    table = mienwave.bands(epochs)
    assert table["time"].tolist() == [0, 1.5, 3]
    assert table["delta"].max() < 500
