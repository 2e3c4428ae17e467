import re
import shutil
import subprocess
import sys

import mne
import numpy as np
import pybv
import pytest
import pyxdf
from exports import (
    UNIX,
    index_issues,
    make_muse_lines,
    make_noise,
    make_sine,
    write_edf,
    write_lines,
    write_xdf,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import periodogram

from mienwave.errors import InputError
from mienwave.io.eeg.channels import (
    classify_channel,
    get_electrode_positions,
    normalize_electrode_name,
)
from mienwave.recordings.eeg import EEG_SUFFIXES, list_eeg_files, open_eeg

NAMES = ["Fp1", "Cz", "O2"]


def make_raw(data, names=NAMES, types="eeg", sfreq=128, **options):
    return mne.io.RawArray(
        data * 1e-6, mne.create_info(names, sfreq, types), verbose="error", **options
    )


@pytest.mark.parametrize(
    ("name", "electrodes"),
    [
        ("bdf/test.bdf", 66),
        ("bdf/test_bdf_stim_channel.bdf", 3),
        ("edf/test.edf", 136),
        ("emotiv/emotivpro_water.edf", 14),
        ("brainvision/test.vhdr", 26),
        ("eeglab/eeglab_data.set", 30),
        ("bids/tiny_bids/sub-01/ses-eeg/eeg/sub-01_ses-eeg_task-rest_eeg.vhdr", 63),
    ],
)
def test_real_files_match_mne(data, name, electrodes):
    path = data / "formats" / name
    raw, recording = mne.io.read_raw(path, verbose="error"), open_eeg(path)
    rows = [
        [*map(normalize_electrode_name, raw.ch_names)].index(item) for item in recording.channels
    ]
    expected = raw.get_data(rows) * 1e6
    assert (len(rows), recording.sfreq) == (electrodes, raw.info["sfreq"])
    assert_allclose(recording.read().data, expected, rtol=1e-6, atol=2e-3)
    first, last = round(0.25 * recording.sfreq), round(0.75 * recording.sfreq)
    segment = recording.read(0.25, 0.75, recording.channels[:0:-1])
    assert_allclose(segment.data, expected[:0:-1, first:last], rtol=1e-6, atol=2e-3)
    assert segment.data.dtype == np.float32
    date = raw.info["meas_date"]
    assert recording.start_timestamp == (date and pytest.approx(date.timestamp(), abs=1))


def test_real_triggers_and_annotations_match_mne(data):
    path = data / "formats/bdf/test_bdf_stim_channel.bdf"
    mne_events = mne.find_events(
        mne.io.read_raw(path, verbose="error"), shortest_event=1, verbose="error"
    )
    assert open_eeg(path).events == tuple((at / 500, str(code)) for at, _, code in mne_events)
    path = data / "formats/edf/test.edf"
    annotations = mne.io.read_raw(path, verbose="error").annotations
    events = [event for event in open_eeg(path).events if not event.name.lstrip("-").isdigit()]
    assert [event.name for event in events] == list(annotations.description)
    assert_allclose([event.onset for event in events], annotations.onset)


@pytest.mark.parametrize("name", ["minimal", "clock_resets", "neurosky_psychopy", "empty_streams"])
def test_real_xdf_matches_pyxdf(data, name):
    path = data / "formats/xdf" / f"{name}.xdf"
    streams = pyxdf.load_xdf(path, dejitter_timestamps=False)[0]
    numeric = [item for item in streams if isinstance(item["time_series"], np.ndarray)]
    stream = max(numeric, key=lambda item: len(item["time_stamps"]))
    recording = open_eeg(path)
    samples = recording.read().data
    retained = np.isfinite(samples[0])
    assert_array_equal(samples[:, retained], stream["time_series"].T)
    # Each marker's onset is that of the sample with its timestamp.
    timestamps = stream["time_stamps"]
    markers = next(item for item in streams if isinstance(item["time_series"], list))["time_stamps"]
    markers = markers[(markers >= timestamps[0]) & (markers <= timestamps[-1] + 0.11)]
    expected = np.interp(markers, timestamps, np.flatnonzero(retained) / recording.sfreq)
    assert_allclose(
        [e.onset for e in recording.events], expected, atol=0.11 if name == "minimal" else 0.025
    )


def test_samples_are_scaled_to_microvolts(tmp_path):
    data = np.tile(make_sine(4, 256), (4, 1))
    names = ["TP9", "AF7", "AF8", "TP10"]
    make_raw(data, names, sfreq=256).save(tmp_path / "a_raw.fif", verbose="error")
    for path in (
        write_lines(tmp_path / "a.csv", make_muse_lines(data)),
        write_edf(tmp_path / "a.edf", names, data, 256),
        tmp_path / "a_raw.fif",
    ):
        recording = open_eeg(path)
        frequencies, power = periodogram(recording.read().data, 256, scaling="spectrum")
        assert_allclose(
            power[:, (frequencies >= 8) & (frequencies < 13)].sum(axis=1), 200, rtol=0.01
        )
        assert recording.issues == ()
    wrong_unit_path = write_edf(tmp_path / "b.edf", names, data, 256, unit="mV")
    amplitude = index_issues(open_eeg(wrong_unit_path).issues)["implausible_amplitude"][
        "amplitude_uv"
    ]
    assert amplitude == pytest.approx(1.41e4, abs=50)
    assert_allclose(open_eeg(wrong_unit_path, unit="µV").read().data, data, atol=0.05)


@pytest.mark.parametrize(
    ("name", "stored", "unit"),
    [("a.vhdr", 1e-3, "mV"), ("a.set", 1e-6, "V"), ("a_raw.fif", 1e6, "uV")],
)
def test_unit_option_refers_to_stored_values(tmp_path, name, stored, unit):
    data = make_noise(3, 512)
    raw = make_raw(data * stored)
    (raw.save if name.endswith("fif") else raw.export)(tmp_path / name, verbose="error")
    assert open_eeg(tmp_path / name).issues[0].code == "implausible_amplitude"
    assert_allclose(open_eeg(tmp_path / name, unit=unit).read().data, data, atol=1e-3)


def test_flat_channels_and_line_noise_are_reported(tmp_path):
    data = make_noise(3, 2560)
    data[0] = 5
    data[2] += make_sine(10, 256, 100, 50)
    flat, line_noise = open_eeg(write_edf(tmp_path / "a.edf", NAMES, data, 256)).issues
    assert (flat.code, flat.values["channels"]) == ("flat_channels", ["Fp1"])
    assert (line_noise.values["frequency_hz"], line_noise.values["channels"]) == (50, ["O2"])


def test_raw_is_read_from_its_first_sample_and_not_modified():
    data = np.vstack([make_noise(5, 512), np.zeros(512)])
    data[5, 128:130] = 7e6
    raw = make_raw(
        data,
        ["FP1", "T3", "Cz", "eye", "ECG", "STI 014"],
        ["eeg"] * 3 + ["eog", "eeg", "stim"],
        first_samp=640,
    )
    raw.info["bads"] = ["Cz"]
    raw.set_annotations(mne.Annotations([2, 3], [0, 0.5], ["go", "BAD_move"]))
    before = raw.get_data()
    recording = open_eeg(raw)
    eeg = recording.read()
    assert (recording.channels, recording.peripheral) == (("Fp1", "T7"), ("eye",))
    assert recording.events == ((1, "7"), (2, "go"), (3, "BAD_move"))
    assert_array_equal(np.flatnonzero(np.isnan(eeg.data[0])), np.arange(384, 448))
    assert_allclose(eeg.data[:, :384], data[:2, :384], rtol=1e-6)
    eeg.data[:] = 0
    assert_array_equal(raw.get_data(), before)


@pytest.mark.parametrize("name", ["a.edf", "a.bdf", "a_raw.fif", "a.vhdr", "a.set"])
def test_truncated_file_is_read_partially_or_rejected(tmp_path, name):
    path, data = tmp_path / name, make_noise(3, 12800)
    if path.suffix == ".fif":
        make_raw(data).save(path, verbose="error")
    elif path.suffix in (".edf", ".bdf"):
        write_edf(path, NAMES, data, 128)
    else:
        make_raw(data).export(path, verbose="error")
    largest = max(list_eeg_files(path), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: largest.stat().st_size * 6 // 10 + 1])
    if name == "a.set":
        with pytest.raises(InputError, match=r"a\.set could not be read"):
            open_eeg(path).read()
        return
    recording = open_eeg(path)
    assert 55 < recording.duration <= 60
    assert_allclose(recording.read().data, data[:, : recording.n_times], atol=0.06)
    # BrainVision's header declares no length, so truncation is undetectable.
    assert name == "a.vhdr" or recording.issues[0].code == "truncated_file"


def test_brainvision_preserves_gaps_and_opens_from_any_file(tmp_path):
    data = make_noise(3, 512)
    data[:, 100:200] = np.nan
    options = {"sfreq": 128, "ch_names": NAMES, "events": np.array([[256, 12]])}
    pybv.write_brainvision(data=data * 1e-6, fname_base="a", folder_out=tmp_path, **options)
    recording = open_eeg(tmp_path / "a.eeg")
    assert_allclose(recording.read().data, data, atol=1e-3)
    assert recording.events == ((2, "Stimulus/S 12"),)
    assert {file.suffix for file in list_eeg_files(tmp_path / "a.vhdr")} == {
        ".vhdr",
        ".eeg",
        ".vmrk",
    }


def test_missing_eeglab_data_file_raises(data, tmp_path):
    with pytest.raises(InputError, match="fdt"):
        open_eeg(shutil.copy(data / "formats/eeglab/eeglab_data.set", tmp_path))


def test_discontinuous_edf_preserves_gaps(tmp_path):
    data = make_noise(3, 384)
    annotations = [b"+0.5\x14\x14\0", b"+1.5\x14\x14\0", b"+10.5\x14\x14\0+11\x14go\x14\0"]
    recording = open_eeg(write_edf(tmp_path / "a.edf", NAMES, data, 128, notes=annotations))
    assert (recording.duration, recording.events) == (11, ((10.5, "go"),))
    assert np.isnan(recording.read(2, 10).data).all()
    assert_allclose(recording.read(10).data, data[:, 256:], atol=0.05)


def test_markers_on_another_clock_are_not_clamped(tmp_path):
    eeg = ("amp", "EEG", 100, UNIX + np.arange(3000) / 100, make_noise(2, 3000).T)
    markers = ("task", "Markers", 0, 1850 + 5 * np.arange(5), list("abcde"))
    path = write_xdf(tmp_path / "a.xdf", eeg, markers)
    recording = open_eeg(path)
    assert recording.events == ()
    values = index_issues(recording.issues)["marker_clock_mismatch"]
    spans = [values[key] for key in ("start_s", "stop_s", "eeg_start_s", "eeg_stop_s")]
    assert_allclose(spans, [1850, 1870, UNIX, UNIX + 30], rtol=0, atol=0.05)
    shifted = open_eeg(path, event_offset=UNIX - 1848).events
    assert_allclose([event.onset for event in shifted], [2, 7, 12, 17, 22], atol=1e-4)


def test_numbered_markers_are_not_frame_numbers(tmp_path):
    eeg = ("amp", "EEG", 100, np.arange(3000) / 100, make_noise(2, 3000).T)
    markers = ("video markers", "Markers", 0, [5, 15, 25], ["1", "2", "3"])
    frames = ("webcam", "Markers", 0, np.arange(300) / 10, np.arange(300)[:, None])
    events = open_eeg(write_xdf(tmp_path / "a.xdf", eeg, markers, frames)).events
    assert [(round(onset, 3), name) for onset, name in events] == [(5, "1"), (15, "2"), (25, "3")]


def test_xdf_handles_dropout_units_and_truncation(tmp_path):
    data, retained = make_noise(3, 6000), np.r_[:2000, 2500:6000]
    channel_xml = [
        f"<channel><label>{label}</label><type>{kind}</type><unit>volts</unit></channel>"
        for label, kind in (("Cz", "EEG"), ("Right AUX", "EEG"), ("x1", "Accelerometer"))
    ]
    path = write_xdf(
        tmp_path / "a.xdf",
        ("amp", "EEG", 100, 50 + retained / 100, data.T[retained] * 1e-6, *channel_xml),
    )
    recording = open_eeg(path)
    data[:, 2000:2500] = np.nan
    assert recording.channels == ("Cz",)
    assert_allclose(recording.read().data, data[:1], atol=1e-4)
    path.write_bytes(path.read_bytes()[:50_000])
    assert open_eeg(path).issues[0].code == "corrupt_xdf"
    assert_allclose(open_eeg(path).read().data, data[:1, :2000], atol=1e-4)


def test_xdf_resumes_after_corrupt_chunk(data, tmp_path):
    path = data / "formats/xdf/neurosky_psychopy.xdf"
    content = bytearray(path.read_bytes())
    chunk = re.compile(rb"\x03\0[\x01\x02]\0\0\0\x04").search(content, len(content) // 2)
    content[chunk.end() : chunk.end() + 4] = b"\xff\xff\xff\x7f"
    (tmp_path / "a.xdf").write_bytes(content)
    recording = open_eeg(tmp_path / "a.xdf")
    assert recording.issues[0].code == "corrupt_xdf"
    assert recording.duration == pytest.approx(open_eeg(path).duration, abs=0.5)


def test_invalid_options_raise(tmp_path):
    path = write_edf(tmp_path / "a.edf", NAMES, make_noise(3, 128), 128)
    assert open_eeg(path, rename="f3, t4,Oz").channels == ("F3", "T8", "Oz")
    for options, message in (
        ({"rename": "F3,F4"}, "has 3 electrodes"),
        ({"rename": "F3,f3,F4"}, "different name"),
        ({"sfreq": 250}, "has 128 samples a second"),
        ({"unit": "furlong"}, "unknown unit"),
    ):
        with pytest.raises(InputError, match=message):
            open_eeg(path, **options)
    with pytest.raises(InputError, match="no channel F3"):
        open_eeg(path).read(channels=["F3"])


def test_sizes_above_limits_raise(tmp_path):
    path = write_edf(tmp_path / "a.edf", [f"E{n}" for n in range(1025)], np.zeros((1025, 2)), 2)
    with pytest.raises(InputError, match="1,025 electrodes; the limit is 1,024"):
        open_eeg(path)
    with pytest.raises(InputError, match="200,000 samples a second"):
        open_eeg(make_raw(make_noise(3, 10), sfreq=200_000))
    times = np.r_[:512, 10**10 : 10**10 + 512] / 256
    with pytest.raises(InputError, match="seconds; the limit is 604,800"):
        open_eeg(write_lines(tmp_path / "a.csv", make_muse_lines(make_noise(4, 1024), times)))


def test_edf_reader_imports_no_heavy_library(tmp_path):
    path = write_edf(tmp_path / "a.edf", NAMES, make_noise(3, 128), 128)
    script = (
        "import sys, mienwave.study.reader; from mienwave.recordings.eeg import open_eeg; "
        "recording = open_eeg(sys.argv[1]); recording.read(); recording.issues; "
        "print({'mne', 'scipy', 'pandas', 'av', 'polars'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "set()"
    )


def test_electrode_names_are_normalized():
    spellings = ["FP1", "EEG T3-REF", "Fc5.", "EEG.af4", "FCZ", "Fp1-F3", "E12"]
    expected = ["Fp1", "T7", "FC5", "AF4", "FCz", "Fp1-F3", "E12"]
    assert list(map(normalize_electrode_name, spellings)) == expected
    others = ["Right AUX", "COUNTER", "CQ_AF3", "EEG.RawCq", "Status", "GSR1", "", "-1", "Marker0"]
    assert set(map(classify_channel, others)) == {"other"}
    positions = get_electrode_positions(["T3", "T8", "E12"])
    assert positions.keys() == {"T3", "T8"}
    assert positions["T3"][0] < 0 < positions["T8"][0]


_READER_MODULE = """
import numpy as np
from mienwave.io.eeg.recording import RawRecording

SUFFIXES = (".acme", ".acme.txt")

def matches_file(path, head):
    return head.startswith(b"ACME")

def open_recording(path, options):
    data = np.fromfile(path, "<f4", offset=4).reshape(-1, 2).T
    return RawRecording.from_array(data, options.sfreq or 250, ["Fp1", "GSR"])
"""


def test_new_reader_module_is_discovered(tmp_path):
    (tmp_path / "acme.py").write_text(_READER_MODULE)
    samples = np.arange(6, dtype="<f4").tobytes()
    # The first two are selected by suffix, the next two by content, and .edf is never sniffed.
    headers = {"a.ACME": b"1234", "a.acme.txt": b"1234"}
    headers |= dict.fromkeys(("a.csv", "a.unknown", "a.edf"), b"ACME")
    for name, header in headers.items():
        (tmp_path / name).write_bytes(header + samples)
    script = (
        "import sys, mienwave.io.eeg; mienwave.io.eeg.__path__.append(sys.argv[1])\n"
        "from mienwave.recordings.eeg import EEG_SUFFIXES, open_eeg\n"
        "print('.acme' in EEG_SUFFIXES)\n"
        "for path in sys.argv[2:]: print(open_eeg(path).read().data.tolist())"
    )
    command = [sys.executable, "-c", script, tmp_path, *(tmp_path / name for name in headers)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.splitlines() == ["True", *["[[0.0, 2.0, 4.0]]"] * 4]
    assert "a.edf has no valid EDF or BDF header" in result.stderr


def test_rec_suffix_is_read_as_edf_but_not_listed(tmp_path):
    path = write_edf(tmp_path / "a.edf", ["Fp1", "Fp2"], make_noise(2, 256), 128)
    assert open_eeg(path.rename(tmp_path / "a.rec")).channels == ("Fp1", "Fp2")
    assert ".rec" not in EEG_SUFFIXES
