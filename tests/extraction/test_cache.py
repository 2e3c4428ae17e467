import os
import shutil
import stat

import pandas as pd
import pytest
from studies import read_trial_table, simulate_study

import mienwave
from mienwave.extraction import Extracted, digests
from mienwave.extraction import cache as store
from mienwave.extraction.band_power import BandPowerExtractor
from mienwave.face import engine
from mienwave.recipes import Default


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    settings = {"subjects": 1, "trials": 8, "duration": 3, "channels": 2, "face_table": False}
    return simulate_study(tmp_path_factory.mktemp("study"), **settings)


@pytest.fixture
def computations(tmp_path, monkeypatch):
    """Start from an empty cache, and record the kind of each extraction that is not a hit."""
    monkeypatch.setenv("MIENWAVE_CACHE", str(tmp_path / "cache"))
    kinds = []

    def record_calls(original, kind):
        return lambda *arguments, **options: kinds.append(kind) or original(*arguments, **options)

    monkeypatch.setattr(engine, "track_video", record_calls(engine.track_video, "face"))
    monkeypatch.setattr(
        BandPowerExtractor, "__call__", record_calls(BandPowerExtractor.__call__, "eeg")
    )
    return kinds


def get_predictions(study, **options):
    return mienwave.evaluate(study, controls=False, jobs=1, detector="haar", **options).predictions


def test_new_target_split_or_classifier_hits_cache(study, computations):
    get_predictions(study)
    assert (computations.count("face"), computations.count("eeg")) == (8, 8)
    get_predictions(study, target="valence", split="pooled")
    get_predictions(study, recipe=Default(hertz=(4, 30)))
    assert len(computations) == 16
    get_predictions(study, window=2)
    assert computations[16:] == ["eeg"] * 8
    get_predictions(study, fps=2)
    assert computations[24:] == ["face"] * 8


def test_changed_content_with_same_name_size_and_mtime_misses_cache(study, computations, tmp_path):
    table = read_trial_table(study).drop(columns="video")
    content = bytearray((study / table["eeg"][0]).read_bytes())
    table["eeg"] = copy = tmp_path / "copy.edf"
    copy.write_bytes(content)
    before, date = get_predictions(table), copy.stat().st_mtime_ns
    content[1024:-2] = content[1026:]
    copy.write_bytes(content)
    os.utime(copy, ns=(date, date))
    assert not get_predictions(table).equals(before)


def test_changed_code_misses_cache(study, computations, monkeypatch):
    get_predictions(study)
    monkeypatch.setattr(store, "hash_dependencies", lambda kind: "another release")
    get_predictions(study)
    assert len(computations) == 32


def test_only_corrupt_entries_are_recomputed(study, computations):
    before = get_predictions(study)
    empty, cut, flipped, swapped, other, *_ = sorted(store.get_features_directory().glob("track-*"))
    for entry in store.get_features_directory().glob("trial-*"):
        entry.unlink()
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:-40])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    swapped.write_bytes(other.read_bytes())
    pd.testing.assert_frame_equal(get_predictions(study), before)
    assert computations[16:].count("face") == 4


def test_interrupted_run_resumes(study, computations, monkeypatch):
    def track_until_interrupt(*arguments, original=engine.track_video, **options):
        if computations.count("face") == 5:
            raise KeyboardInterrupt
        return original(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(engine, "track_video", track_until_interrupt)
        with pytest.raises(KeyboardInterrupt):
            get_predictions(study)
    resumed = get_predictions(study)
    assert len(computations) == 16
    mienwave.cache(clear=True)
    pd.testing.assert_frame_equal(get_predictions(study), resumed)


def test_cache_is_private_and_can_be_listed_and_cleared(study, computations, cli):
    get_predictions(study)
    directory = store.get_features_directory()
    if os.name == "posix":
        assert {stat.S_IMODE(p.stat().st_mode) for p in (directory, *directory.iterdir())} == {
            0o700,
            0o600,
        }
    assert "32 entries" in cli("cache").out
    assert ": 0 entries" in cli("cache", "--clear").out


def test_eeg_option_does_not_invalidate_face_track(study, computations):
    table = read_trial_table(study)
    get_predictions(table)
    get_predictions(table.assign(baseline=1, unit="uV", note="new"))
    assert (computations.count("face"), computations.count("eeg")) == (8, 16)


def test_loader_edit_does_not_invalidate_face_track(tmp_path, monkeypatch):
    copy = shutil.copytree(
        digests._PACKAGE_DIRECTORY,
        tmp_path / "copy",
        ignore=shutil.ignore_patterns("*.onnx", "*.npz"),
    )
    monkeypatch.setattr(digests, "_PACKAGE_DIRECTORY", copy)

    def hash_both_kinds():
        return [digests.hash_dependencies.__wrapped__(kind) for kind in ("track", "trial")]

    before = hash_both_kinds()
    for name in ("study/datasets/deap.py", "study/trial_table.py", "recordings/eeg.py"):
        (copy / name).write_text("# edited")
    assert [a == b for a, b in zip(before, hash_both_kinds(), strict=True)] == [True, False]
    (copy / "face/tracker.py").write_text("# edited")
    assert hash_both_kinds()[0] != before[0]


CUSTOM_EXTRACTOR = """
from dataclasses import dataclass
import numpy as np
GAIN = {gain}

def summarize(samples):
    return {function}(samples) * GAIN

@dataclass(frozen=True)
class Custom:
    reads = ("eeg",)
    version = 1

    def __call__(self, eeg):
        print("extracting")
        return Extracted.of({{"size": summarize(eeg.data){tail}}})

    def describe(self):
        return "Its size."
"""


def test_only_edit_to_custom_extractor_invalidates_its_entries(study, computations, capsys):
    def extract_sizes(gain=1, function="np.std", tail=""):
        names = {"Extracted": Extracted}
        exec(CUSTOM_EXTRACTOR.format(gain=gain, function=function, tail=tail), names)
        options = {"extractors": {"custom": names["Custom"]()}, "signals": "custom", "jobs": 1}
        values = mienwave.features(study, **options)["custom_size"].dropna()
        return round(float(values.sum()), 1), capsys.readouterr().out.count("extracting")

    first, count = extract_sizes()
    assert (count, extract_sizes()) == (8, (first, 0))
    assert extract_sizes(gain=2)[0] == pytest.approx(2 * first, abs=0.2)
    assert extract_sizes(tail=" + 1")[0] == pytest.approx(first + 8, abs=0.2)
    assert extract_sizes(function="np.var")[0] > 2 * first


def test_clear_deletes_only_cache_entries(study, computations):
    get_predictions(study)
    directory = store.get_features_directory()
    (directory / "mine").mkdir()
    user_files = [
        directory / "notes.txt",
        directory / "face-mine.npz",
        directory / "mine" / "a.csv",
    ]
    for file in (*user_files, directory / f"eeg-{'0' * 32}.npz"):
        file.write_text("x")
    mienwave.cache(clear=True)
    assert {file for file in directory.rglob("*") if file.is_file()} == set(user_files)


def test_entries_are_found_by_recording(study, computations):
    get_predictions(study)
    table = read_trial_table(study)
    assert len(store.find_cache_entries([study / table["video"][0]])) == 3
    assert len(store.find_cache_entries([study / table["eeg"][0]])) == 16
    assert store.find_cache_entries([study / "trials.csv"]) == []
