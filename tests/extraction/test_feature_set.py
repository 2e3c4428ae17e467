"""Every kind of segment gives the features of exactly its own samples."""

from dataclasses import dataclass

import mne
import numpy as np
import pandas as pd
import pytest

import mienwave
from mienwave.extraction import Extracted
from mienwave.extraction.base import CustomExtractor
from mienwave.extraction.feature_set import extract_features
from mienwave.extraction.segments import (
    IntervalSegmenter,
    Segment,
    TrialSegmenter,
    WindowSegmenter,
)
from mienwave.extraction.sources import RecordingSource
from mienwave.issues import Issue
from mienwave.recordings.eeg import open_eeg
from mienwave.workers import WorkerPool

SFREQ, DURATION_S = 100, 130


@dataclass(frozen=True)
class Endpoints:
    reads = ("eeg",)
    version = 1

    def __call__(self, eeg):
        return Extracted.of({"first": eeg.data[0, 0], "last": eeg.data[0, -1]})

    def describe(self):
        return "The first and last sample."


EXTRACTORS = {"endpoints": CustomExtractor(Endpoints())}


@pytest.fixture(scope="module")
def raw():
    """A ramp whose value in µV is its time in seconds."""
    ramp = np.arange(DURATION_S * SFREQ)[None] / SFREQ * 1e-6
    return mne.io.RawArray(ramp, mne.create_info(["Cz"], SFREQ, "eeg"), verbose="error")


def get_endpoints(feature_set):
    return np.vstack([item["endpoints"].tables["measures"].values for item in feature_set])


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(
    ("segmenter", "expected_bounds"),
    [
        (WindowSegmenter(4.0), [(max(stop - 4, 0), stop) for stop in range(1, DURATION_S + 1)]),
        (IntervalSegmenter(np.array([2.5, 90]), np.array([3, 99])), [(2.5, 3), (90, 99)]),
    ],
)
def test_segment_holds_samples_between_its_bounds(raw, segmenter, expected_bounds, in_memory):
    recording = open_eeg(raw, unit="V")
    source = RecordingSource(recording)
    if in_memory:
        source = Segment({"eeg": recording.read(0, DURATION_S)}, 0, DURATION_S)

    feature_set = extract_features(source, segmenter, EXTRACTORS)

    np.testing.assert_allclose(feature_set.segments[["start_s", "stop_s"]], expected_bounds)
    expected = np.subtract(expected_bounds, [0, 1 / SFREQ])
    np.testing.assert_allclose(get_endpoints(feature_set), expected, atol=1e-3)


def test_study_excludes_unreadable_trial_and_keeps_other_indices(raw):
    columns = {"subject": "a", "eeg": [raw] * 3, "eeg_start": [10, 999, 50], "duration": 5}
    study = mienwave.load_study(pd.DataFrame(columns | {"unit": "V"}))

    with WorkerPool(1) as workers:
        feature_set = extract_features(
            study, TrialSegmenter(), EXTRACTORS, workers=workers, reduce=lambda s, _: s.duration_s
        )

    assert feature_set.reduced == {0: 5, 2: 5}
    assert feature_set.segments["trial_index"].tolist() == [0, 2]
    np.testing.assert_allclose(get_endpoints(feature_set)[:, 0], [10, 50], atol=1e-3)
    exclusions = [issue for issue in feature_set.issues if issue.severity == "exclusion"]
    assert [issue.trial_indices for issue in exclusions] == [(1,)]
    assert [c.name for c in feature_set.get_columns("endpoints", "measures")] == ["first", "last"]


def test_issue_survives_json_round_trip(tmp_path):
    issue = Issue("unreadable_file", "exclusion", trial_indices=np.arange(2), reason=tmp_path)

    assert Issue.from_dict(issue.to_dict()) == issue != issue.with_trials([0])
    assert issue.values == {"reason": str(tmp_path)}
