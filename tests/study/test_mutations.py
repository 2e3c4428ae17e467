"""Mutation tests: for any corrupted file, each parser returns a result or raises InputError."""

import pickle
import random
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import replicas
from exports import (
    UNIX,
    make_muse_lines,
    make_noise,
    make_plain_frames,
    make_thinkgear_packet,
    write_edf,
    write_lines,
    write_video,
    write_xdf,
)
from scipy.io import savemat

from mienwave.errors import InputError
from mienwave.recordings.eeg import open_eeg
from mienwave.recordings.feature_tables import read_features
from mienwave.study.load import load_study
from mienwave.study.reader import TrialReader
from mienwave.study.trials import TrialStreams

MAX_CPU_SECONDS, MAX_BYTES = 2, 200 * 2**20
TOKENS = [
    *(b"", b"0", b"-1", b"1e308", b"-1e999", b"1e-300", b"99999999", b"nan", b"inf"),
    *(b"1,234", b"12:34", b",", b";", b"\t", b'"', b"\n", b"\r", b"\0", b" "),
    *(b"\xff\xfe", b"\xaa\xaa", b"True", b"\xc2\xb2", b"9" * 400, b"\xff\xff\xff\x7f"),
]


def mutate_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        # Headers affect parsing most, so half of the mutations are near the start.
        offset = rng.randrange(min(len(content), rng.choice([200, 1500, 10**9, 10**9])) + 1)
        size = rng.choice([1, 1, 4, 8, 30, 300])
        match rng.randrange(7):
            case 0:
                content[offset : offset + size] = rng.randbytes(size)
            case 1:
                del content[offset : offset + size]
            case 2:
                content[offset:offset] = content[rng.randrange(len(content) + 1) :][:size]
            case 3:
                del content[offset:]
            case 4:
                content[offset : offset + 1] = bytes([rng.choice(b"0123456789.-")])
            case 5:
                content[offset : offset + rng.choice([0, size])] = rng.choice(TOKENS)
            case 6:
                content[offset - offset % 8 : offset - offset % 8 + 8] = rng.choice(TOKENS).ljust(
                    8
                )[:8]
    return bytes(content)


def check_eeg(path, **options):
    recording = open_eeg(path, **options)
    assert all(issue.message for issue in recording.issues)
    assert all(np.isfinite(event.onset) for event in recording.events)
    assert recording.read(0, 60, [*recording.units][-2:]).data.dtype == np.float32
    samples = recording.read(0, 60).data
    assert (samples.dtype, len(samples)) == (np.float32, len(recording.channels))


def check_features(path):
    for true_fps in (None, 30):
        table, _ = read_features(path, true_fps)
        assert table.values.shape == (len(table.time), len(table.names))
        assert (np.diff(table.time) >= 0).all()
        assert np.ptp(table.time) < 15 * 86400


def read_first_trial(directory):
    TrialReader(load_study(directory).trials[0].signals).read_eeg()


def make_lines(*head, row, count=40):
    return [*head, *(row(i).format(*make_noise(4, 1, i)[:, 0]) for i in range(count))]


TABLES = {
    "muselsl": (make_muse_lines(make_noise(4, 40)), check_eeg),
    "mind monitor": (
        make_lines(
            "TimeStamp,Delta_TP9,RAW_TP9,RAW_AF7,HeadBandOn,Elements",
            row=lambda i: f"2024-01-31 23:59:58.{i // 12 * 47:03},{{}},80{i},79{i},1",
        ),
        check_eeg,
    ),
    "openbci": (
        make_lines(
            "%OpenBCI Raw EEG Data",
            "%Number of channels = 2",
            "%Sample Rate = 250 Hz",
            row=lambda i: f"{(i + 240) % 256}, {{}}, {{}}, 0, 0, 0, 12:00:53.{i * 4:03}",
        ),
        check_eeg,
    ),
    "emotiv": (
        make_lines(
            "title:x, sampling rate:eeg_128",
            "Timestamp,EEG.Counter,EEG.Interpolated,EEG.AF3,EEG.T7,MarkerValueInt,CQ.AF3",
            row=lambda i: f"{UNIX + i / 128},{(i + 110) % 128},0,{{}},{{}},,4",
        ),
        check_eeg,
    ),
    "brainflow": (
        make_lines(
            row=lambda i: f"{i}\t{{}}\t{{}}\t{{}}\t{{}}" + "\t0" * 8 + f"\t{UNIX + i // 8 / 25}\t0"
        ),
        check_eeg,
    ),
    "emotiv labels": (
        make_lines(
            "sampling:128, labels:COUNTER INTERPOLATED AF3 MARKER TIME_STAMP_s TIME_STAMP_ms",
            row=lambda i: f"{(i + 110) % 128}, 0, {{}}, {i // 30}, 0, {i * 1000 // 128}",
        ),
        check_eeg,
    ),
    "ganglion without times": (
        make_lines(
            "%OpenBCI Raw EEG Data",
            "%Sample Rate = 200 Hz",
            row=lambda i: f"{(i // 2 + 90) % 100}, {{}}, {{}}, {{}}, {{}}, 0, 0, 1",
        ),
        check_eeg,
    ),
    "crown": (
        make_lines(
            row=lambda i: f"{i % 32}{',{0},{1}' * 4},{'go' if i == 9 else ''},{17e11 + 4 * i:.0f}"
        ),
        check_eeg,
    ),
    "enobio": (
        make_lines(row=lambda i: "{0:.0f}\t{1:.0f}\t" * 4 + f"{i // 30}\t{17e11 + 2 * i:.0f}"),
        check_eeg,
    ),
    "unicorn": (make_lines(row=lambda i: "{0},{1}," * 4 + "0," * 7 + f"{i + 5000},1"), check_eeg),
    "neurosky": (
        make_lines(
            "timestamp,rawEeg,poorSignalLevel,Status",
            row=lambda i: f"{UNIX + i / 512},{{:.0f}},{'' if i % 9 else 0},{65280 + (i == 7)}",
        ),
        check_eeg,
    ),
    "openvibe": (
        make_lines(
            "Time:128Hz,Epoch,F3,F4,Event Id,Event Date,Event Duration",
            row=lambda i: f"{i / 128},0,{{}},{{}}," + (",," if i % 9 else "7:8,0.1:0.2,0:0"),
        ),
        check_eeg,
    ),
    "samples": (
        make_lines("time;Cz (uV);Pz (uV);event", row=lambda i: f"0,{i:02};{i};-{i},5;"),
        check_eeg,
    ),
    "features": (
        make_lines(
            "frame,face_id,timestamp,success,channel,AU01_r,AU02_r",
            row=lambda i: f"{i},0,{i / 10},1,a,{{}},{{}}",
        ),
        check_features,
    ),
    "py-feat": (
        make_lines(
            "FaceRectWidth,FaceScore,AU01,Happy,input,frame,approx_time",
            row=lambda i: f"9{i},0.9,{{}},{{}},a.mp4,{2 * i},00:0{i // 13}",
        ),
        check_features,
    ),
    "imotions": (
        make_lines(
            "#Study : A",
            "Name\tEventSource\tTimestamp\tFrameNo\tNoOfFaces\tJoy Evidence\tAU1 Evidence",
            row=lambda i: f"a\tFACET\t{33 * i}\t{i}\t1\t{{}}\t{{}}",
        ),
        check_features,
    ),
    "facereader": (
        make_lines(
            "Frame rate\t25.0",
            "Video Time\tNeutral\tHappy\tAction Unit 01 - Inner Brow Raiser",
            row=lambda i: f"00:00:0{i / 25:.3f}\t{{}}\t" + ("{}\tA" if i % 5 else "FIT_FAILED\t"),
        ),
        check_features,
    ),
    "trials": (
        make_lines(
            "subject,trial,eeg,eeg_event,eeg_start,duration,emotion,valence",
            row=lambda i: f'0{i % 3},{i},eeg\\a.edf,4,{i}.5,2,happy,"7,5"',
            count=6,
        ),
        load_study,
    ),
}


def write_sample(kind, directory):
    """Write a valid file, and return it with the function that reads it."""
    if kind in TABLES:
        name = "a.easy" if kind == "enobio" else "a.csv"
        return write_lines(directory / name, TABLES[kind][0]), TABLES[kind][1]
    if kind in ("edf", "bdf"):
        notes = [b"+0\x14\x14\0+0.5\x151\x14bad\x14\0", b"+3\x14\x14\0"] if kind == "edf" else None
        status = [("Status", np.arange(64) // 8)]
        return write_edf(
            directory / f"a.{kind}",
            ["Cz", "EOG"],
            make_noise(2, 64),
            32,
            status=status,
            notes=notes,
        ), check_eeg
    if kind == "xdf":
        stream = ("amp", "EEG", 100, np.arange(60) / 100, make_noise(2, 60).T)
        return write_xdf(
            directory / "a.xdf",
            stream,
            ("task", "Markers", 0, [0.1, 0.3], ["a", "7"]),
            ("port", "Triggers", 10, np.arange(6) / 10, np.eye(6)[:, :2] * 11),
            ("skin", "GSR", 10, np.arange(6) / 10, np.eye(6)[:, :1]),
        ), check_eeg
    if kind == "thinkgear":
        second = make_thinkgear_packet(2, 0, 0x83, 24, *range(24)) + b"".join(
            make_thinkgear_packet(0x80, 2, 0, n) for n in range(60)
        )
        (directory / "a.bytes").write_bytes(second * 3)
        return directory / "a.bytes", check_eeg
    if kind.startswith("pickle"):
        arrays = {"labels": np.ones((1, 4)), "data": np.ones((1, 32, 390), dtype=np.int8)}
        old = kind == "pickle 2"
        (directory / "a.dat").write_bytes(
            replicas.encode_python2_pickle(arrays) if old else pickle.dumps(arrays, 5)
        )
        return directory / "a.dat", check_eeg
    if kind == "deap ratings":
        replicas.write_deap(directory, trials=3, frames=None)
        return directory / "metadata_csv/participant_ratings.csv", lambda _: load_study(directory)
    if kind == "mahnob":
        replicas.write_mahnob(directory, trials=1, margin=1, seconds=1)
        return directory / "Sessions/2/session.xml", lambda _: load_study(directory)
    if kind == "dreamer":
        replicas.write_dreamer(directory, subjects=1, clips=2, baseline=1)
        return directory / "DREAMER.mat", lambda _: read_first_trial(directory)
    if kind == "amigos":
        path = directory / "Data_Preprocessed_P01.mat"
        arrays = {"joined_data": np.ones((2, 700, 17)), "labels_selfassessment": np.ones((2, 12))}
        savemat(path, arrays, do_compression=True)
        return path, lambda _: read_first_trial(directory)
    if kind == "seed":
        path = directory / "1_20131027.mat"
        savemat(path, {f"a_eeg{n}": np.ones((62, 9)) for n in (1, 2)}, do_compression=True)
        return path, lambda _: read_first_trial(directory)
    if kind == "bids events":
        (directory / "sub-01/eeg").mkdir(parents=True)
        write_lines(directory / "dataset_description.json", ["{}"])
        (directory / "sub-01/eeg/sub-01_eeg.edf").touch()
        rows = (f"{3 * n}\t2.5\t{'ab'[n % 2]}\t{n}.mp4" for n in range(6))
        path = write_lines(
            directory / "events.tsv", ["onset\tduration\ttrial_type\tstim_file", *rows]
        )
        return path, lambda _: (load_study(directory), load_study(directory, events="a=happy,b"))
    signals = {
        "eeg": write_lines(directory / "m.csv", make_muse_lines(make_noise(4, 1024))),
        "video": write_video(directory / "a.avi", make_plain_frames(20)),
    }
    lines = {
        "sync": ["video_time,eeg_time", "0.1,1.1", "0.9,1.9", "1.5,2.5"],
        "frame_times": ["frame,time", *(f"{n},{UNIX + 1 + n / 10}" for n in range(20))],
    }

    def check_span(path):
        assert np.isfinite(
            TrialReader(TrialStreams.from_columns(**signals, **{kind: path})).get_span("video")
        ).all()

    return write_lines(directory / "c.csv", lines[kind]), check_span


#: These files are detected by name.
DATASET_KINDS = ["deap ratings", "mahnob", "dreamer", "amigos", "seed", "bids events"]
KINDS = [
    *TABLES,
    "edf",
    "bdf",
    "thinkgear",
    "xdf",
    "pickle 2",
    "pickle 5",
    *DATASET_KINDS,
    "sync",
    "frame_times",
]


def run_mutations(kind, count, directory):
    """Return how many mutations gave a result."""
    path, read = write_sample(kind, directory)
    read(path)
    original, results = path.read_bytes(), 0
    for seed in range(count):
        # A new name bypasses the file cache, unless the loader requires the name.
        target = path if kind in DATASET_KINDS else path.with_stem(f"m{seed}")
        target.write_bytes(mutate_bytes(original, random.Random(seed)))
        started = time.process_time()
        try:
            with warnings.catch_warnings(action="error"):
                read(target)
            results += 1
        except InputError as error:
            if str(directory) not in str(error):
                raise AssertionError(f"seed {seed}: the file is not named") from error
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        assert time.process_time() - started < MAX_CPU_SECONDS, f"seed {seed}"
        target.unlink()
    return results


@pytest.mark.parametrize("kind", KINDS)
def test_mutated_files(kind, tmp_path):
    assert run_mutations(kind, 100, tmp_path) > 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit requires Linux")
@pytest.mark.parametrize("kind", KINDS)
def test_ten_thousand_mutated_files_under_memory_limit(kind, tmp_path):
    script = f"""
import pathlib, resource, runpy, sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
run = runpy.run_path({__file__!r})["run_mutations"]
directory = pathlib.Path(sys.argv[2])
(directory / "warm").mkdir()
run(sys.argv[1], 20, directory / "warm")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + {MAX_BYTES}, -1))
(directory / "capped").mkdir()
assert run(sys.argv[1], 10_000, directory / "capped") > 0
"""
    process = subprocess.run(
        [sys.executable, "-c", script, kind, tmp_path], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
