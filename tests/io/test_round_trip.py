"""One recording with known triggers and defects, written and read in every format."""

import datetime
from dataclasses import dataclass

import mne
import numpy as np
import pybv
import pytest
from exports import MUSE, UNIX, make_noise, write_edf, write_lines, write_xdf
from numpy.testing import assert_allclose

from mienwave.recordings.eeg import open_eeg

ELECTRODES = ("F3", "F4", "Cz")
INSIGHT = ("AF3", "T7", "Pz", "T8", "AF4")
CROWN = ("CP3", "C3", "F5", "PO3", "PO4", "F6", "C4", "CP4")
SECONDS, PACKET = 16, 12


def make_numbered_names(count):
    return tuple(f"EEG {number}" for number in range(1, count + 1))


@dataclass
class Transmission:
    """The true samples, and the sample index and arrival time of each received row."""

    sfreq: int
    names: tuple
    truth: np.ndarray
    all_codes: np.ndarray
    index: np.ndarray
    arrived: np.ndarray

    @property
    def data(self):
        return self.truth[:, self.index]

    @property
    def codes(self):
        return self.all_codes[self.index]

    @property
    def times(self):
        return UNIX + self.index / self.sfreq

    @property
    def expected(self):
        return np.where(np.isin(np.arange(self.truth.shape[1]), self.index), self.truth, np.nan)

    @property
    def onsets(self):
        return np.flatnonzero(np.diff(self.all_codes, prepend=0) > 0)


def simulate_transmission(sfreq, names, defects, seed):
    rng, count = np.random.default_rng(seed), SECONDS * sfreq
    codes = np.zeros(count, dtype=int)
    for second in (1, 4, 11, 14):
        codes[second * sfreq + rng.integers(sfreq // 2) :][: rng.integers(1, 9)] = rng.integers(
            1, 256
        )
    packets = np.arange(-(-count // PACKET))
    second = packets * PACKET / sfreq
    received = np.ones(len(packets), dtype=bool)
    if "losses" in defects:
        for time in (2.2, 12.2):
            received[np.searchsorted(second, time + rng.random()) :][: rng.integers(2, 5)] = False
    if "pause" in defects:
        received[(second > 5.5 + rng.random()) & (second < 9.5 + rng.random())] = False
    # From a single packet to most of the recording.
    is_duplicate = ("repeats" in defects) & (second > 0.9) & (second < 1 + 14 * rng.random() ** 2)
    packets = np.repeat(packets, received * (1 + is_duplicate))
    index = (packets[:, None] * PACKET + np.arange(PACKET)).ravel()
    index = index[index < count]
    if "records" in defects:
        index = index[(index < 6 * sfreq) | (index >= rng.integers(7, 11) * sfreq)]
    burst = PACKET * rng.integers(1, 6) if "long bursts" in defects else PACKET
    delays = rng.uniform(0, 0.002, count)
    arrived = UNIX + (index // burst + 1) * burst / sfreq + delays[index // burst]
    return Transmission(sfreq, names, make_noise(len(names), count, seed), codes, index, arrived)


def write_table(path, head, *columns, separator=","):
    columns = [np.broadcast_to(column, len(columns[0])) for column in columns]
    cells = [
        column.round(6).astype(str) if column.dtype.kind == "f" else column.astype(str)
        for column in columns
    ]
    return write_lines(path, [*head, *map(separator.join, zip(*cells, strict=True))])


def format_clock_times(timestamps, form):
    return np.array(
        [format(datetime.datetime.fromtimestamp(t, datetime.UTC), form)[:-3] for t in timestamps]
    )


def format_sparse_codes(codes):
    return np.where(codes > 0, codes.astype(str), "")


def write_discontinuous_edf(directory, s):
    annotations = [b"+%d\x14\x14\0" % time for time in s.index[:: s.sfreq] // s.sfreq]
    status = [("Trigger", s.codes)]
    return write_edf(
        directory / "a.edf", s.names, s.data, s.sfreq, status=status, notes=annotations
    )


def write_bdf(directory, s):
    status = [("Status", s.codes + 0x1CFF00)]
    return write_edf(directory / "a.bdf", s.names, s.data, s.sfreq, status=status)


def make_raw(s):
    info = mne.create_info([*s.names, "STI 014"], s.sfreq, ["eeg"] * len(s.names) + ["stim"])
    return mne.io.RawArray([*s.expected * 1e-6, s.all_codes + 0xF000], info, verbose="error")


def write_fif(directory, s):
    make_raw(s).save(directory / "a_raw.fif", verbose="error")
    return directory / "a_raw.fif"


def write_eeglab(directory, s):
    annotations = mne.Annotations(s.onsets / s.sfreq, 0, s.all_codes[s.onsets].astype(str))
    make_raw(s).pick("eeg").set_annotations(annotations).export(
        directory / "a.set", verbose="error"
    )
    return directory / "a.set"


def write_brainvision(directory, s):
    events = np.column_stack([s.onsets, s.all_codes[s.onsets]])
    options = {"sfreq": s.sfreq, "ch_names": list(s.names), "events": events, "fname_base": "a"}
    pybv.write_brainvision(data=s.expected * 1e-6, folder_out=directory, **options)
    return directory / "a.vhdr"


def write_xdf_streams(directory, s, has_trigger_channel=False):
    names = [*s.names, "Trigger"] if has_trigger_channel else s.names
    labels = [f"<channel><label>{name}</label></channel>" for name in names]
    rows = np.vstack([s.data, s.codes]).T if has_trigger_channel else s.data.T
    markers = ("task", "Markers", 0, UNIX + s.onsets / s.sfreq, s.all_codes[s.onsets, None])
    eeg = ("amp", "EEG", s.sfreq, s.arrived if has_trigger_channel else s.times, rows, *labels)
    return write_xdf(directory / "a.xdf", eeg, *([] if has_trigger_channel else [markers]))


def write_xdf_trigger_channel(directory, s):
    return write_xdf_streams(directory, s, has_trigger_channel=True)


def write_muselsl(directory, s):
    head = ["timestamps,TP9,AF7,AF8,TP10,Right AUX,Marker0"]
    return write_table(directory / "a.csv", head, s.times.round(3), *s.data, 0, s.codes)


def write_mind_monitor(directory, s):
    head = ["TimeStamp,RAW_TP9,RAW_AF7,RAW_AF8,RAW_TP10,HeadBandOn,Elements"]
    s.truth += 800
    timestamps = format_clock_times(s.arrived, "%Y-%m-%d %H:%M:%S.%f")
    return write_table(
        directory / "a.csv", head, timestamps, *s.data, 1, format_sparse_codes(s.codes)
    )


def write_openbci(directory, s, counter=None):
    names = ", ".join(f"EXG Channel {number}" for number in range(len(s.names)))
    head = [f"%Sample Rate = {s.sfreq} Hz", f"Sample Index, {names}, Timestamp, Marker Channel"]
    counter = s.index % 256 if counter is None else counter
    return write_table(
        directory / "a.txt", head, counter, *s.data, s.arrived, s.codes, separator=", "
    )


def write_ganglion(directory, s):
    return write_openbci(directory, s, s.index // 2 % 100 + 101)


def write_restarted_openbci(directory, s):
    resumed = s.index[np.diff(s.index).argmax() + 1]
    return write_openbci(
        directory, s, np.where(s.index < resumed, s.index, s.index - resumed) % 256
    )


def write_brainflow(directory, s):
    columns = [s.index % 256, *s.data, *[0] * 13, s.arrived, s.codes]
    return write_table(directory / "a.csv", [], *columns, separator="\t")


def write_emotiv_pro(directory, s):
    names = ",".join(f"EEG.{name}" for name in s.names)
    head = [
        "title:a, sampling rate:eeg_128;mot_64",
        f"Timestamp,EEG.Counter,EEG.Interpolated,{names},MarkerValueInt,EEG.MarkerHardware",
    ]
    odd, even = format_sparse_codes(s.codes * (s.codes % 2)), s.codes * (1 - s.codes % 2)
    return write_table(directory / "a.csv", head, s.times, s.index % 128, 0, *s.data, odd, even)


def write_emotiv_labels(directory, s):
    labels = f"COUNTER INTERPOLATED {' '.join(s.names)} MARKER TIME_STAMP_s TIME_STAMP_ms"
    whole, part = np.divmod(s.index * 1000 // 128, 1000)
    head = [f"title:a, sampling:128, labels:{labels}, units:emotiv"]
    return write_table(directory / "a.csv", head, s.index % 128, 0, *s.data, s.codes, whole, part)


def write_crown(directory, s):
    timestamps = np.rint(s.times * 1000).astype(int)
    return write_table(
        directory / "a.csv", [], s.index % 32, *s.data, format_sparse_codes(s.codes), timestamps
    )


def write_enobio(directory, s):
    data, timestamps = np.rint(s.data * 1000).astype(int), np.rint(s.times * 1000).astype(int)
    montage = "".join(f"\tChannel {n}: {name}\n" for n, name in enumerate(s.names, 1))
    (directory / "a.info").write_text(
        f"Number of EEG channels: 8\nEEG electrode montage:\n{montage}Accelerometer data: OFF\n"
    )
    return write_table(directory / "a.easy", [], *data, s.codes, timestamps, separator="\t")


def write_unicorn(directory, s):
    head = [",".join([*s.names, "Counter", "Validation Indicator", "Trigger"])]
    return write_table(directory / "a.csv", head, *s.data, s.index + 5000, 1, s.codes)


def write_openvibe(directory, s):
    head = [f"Time:{s.sfreq}Hz,Epoch,{','.join(s.names)},Event Id,Event Date,Event Duration"]
    times, codes = s.index / s.sfreq, s.codes * np.isin(s.index, s.onsets)
    dates = np.where(codes, times.astype(str), "")
    return write_table(
        directory / "a.csv",
        head,
        times,
        s.index // 32,
        *s.data,
        format_sparse_codes(codes),
        dates,
        "",
    )


def write_neurosky(directory, s):
    head = ["timestamp,rawEeg,poorSignalLevel,attention,lowAlpha,marker"]
    steps = s.data[0] / (1.8e6 / 4096 / 2000)
    return write_table(directory / "a.csv", head, s.times, steps, 0, 50, 36815, s.codes)


def write_spreadsheet(directory, s):
    head = ["Anna, second day", "", f"Time (ms);{';'.join(s.names)};Light;Event;"]
    path = write_table(
        directory / "a.csv", head, s.index * 4, *s.data, 3.5, s.codes, "", separator=";"
    )
    path.write_text(path.read_text().replace(".", ","), encoding="utf-16")
    return path


GAPS, ALL = ("losses", "pause"), ("losses", "pause", "repeats")
FORMATS = {
    write_discontinuous_edf: (128, ELECTRODES, ("records",)),
    write_bdf: (256, ELECTRODES, ()),
    write_fif: (250, ELECTRODES, GAPS),
    write_eeglab: (250, ELECTRODES, GAPS),
    write_brainvision: (250, ELECTRODES, GAPS),
    write_xdf_streams: (250, ("Cz",), ALL),
    write_xdf_trigger_channel: (250, ELECTRODES, ALL),
    write_muselsl: (256, MUSE, ALL),
    write_mind_monitor: (256, MUSE, ALL),
    write_openbci: (250, make_numbered_names(8), (*ALL, "long bursts")),
    write_restarted_openbci: (250, make_numbered_names(8), ALL),
    write_ganglion: (200, make_numbered_names(4), (*ALL, "long bursts")),
    write_brainflow: (250, make_numbered_names(8), (*ALL, "long bursts")),
    write_emotiv_pro: (128, INSIGHT, ALL),
    write_emotiv_labels: (128, INSIGHT, ALL),
    write_crown: (256, CROWN, ALL),
    write_enobio: (500, CROWN, ALL),
    write_unicorn: (250, make_numbered_names(8), ALL),
    write_openvibe: (256, ELECTRODES, ALL),
    write_neurosky: (512, ("Fp1",), ALL),
    write_spreadsheet: (250, ELECTRODES, ALL),
}


def assert_round_trip(write, seed, directory):
    transmission = simulate_transmission(*FORMATS[write], seed)
    recording = open_eeg(
        write(directory, transmission), board="cyton" if write is write_brainflow else None
    )
    assert (recording.sfreq, recording.channels) == (transmission.sfreq, transmission.names)
    names = [event.name.removeprefix("Stimulus/S").strip() for event in recording.events]
    assert names == transmission.all_codes[transmission.onsets].astype(str).tolist()
    assert_allclose(
        [event.onset * transmission.sfreq for event in recording.events],
        transmission.onsets,
        atol=1,
    )
    assert_allclose(recording.read().data, transmission.expected, atol=0.06)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("write", FORMATS)
def test_every_format_round_trips_sfreq_channels_and_events(write, seed, tmp_path):
    assert_round_trip(write, seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("write", FORMATS)
def test_every_format_round_trips_with_many_seeds(write, tmp_path):
    for seed in range(3, 60):
        (tmp_path / str(seed)).mkdir()
        try:
            assert_round_trip(write, seed, tmp_path / str(seed))
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
