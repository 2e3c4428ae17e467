"""Describe a study's recordings for the methods section of a report."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mienwave.study.metadata import TrialMetadata
from mienwave.study.trials import TrialStreams

_MAX_ELECTRODE_NAMES = 32
_SYNC_DESCRIPTIONS = {
    "frame_times": "each frame's timestamp",
    "blinks": "blinks that both recorded",
    "video_offset": "a stated offset, with no correction for drift",
    "sync": "events that both recorded",
    "video_start": "the start times in the trial table, with no correction for drift",
}


def _format_range(values: Sequence[float], unit: str) -> str:
    low, median, high = np.quantile(values, [0, 0.5, 1])
    if high - low <= 0.01 * high:
        return f"{median:.4g} {unit}"
    return f"{low:.4g} to {high:.4g} {unit} (median {median:.4g})"


def _describe_alignments(signals: Sequence[TrialStreams]) -> list[str]:
    """Describe the match counts and uncertainty of the blink alignments, and their failures."""
    by_files = {(s.eeg, s.video or s.face_table): s for s in signals if s.clock_mapping}
    mappings = [s.clock_mapping for s in by_files.values() if s.clock_mapping]
    aligned = [mapping for mapping in mappings if not mapping.error_message]
    sentences = []
    if aligned:
        match_counts = _format_range([item.match_count for item in aligned], "matched blinks")
        uncertainty_ms = 1000 * max(item.uncertainty for item in aligned)
        sentences.append(
            f"Each video's offset and drift were fitted to {match_counts}, with a 95% interval of "
            f"at most ±{uncertainty_ms:.0f} ms and no correction for a lag between the lid and "
            "the EEG's peak."
        )
    if failed_count := len(mappings) - len(aligned):
        fraction = f"{failed_count} of {len(mappings)}"
        sentences.append(f"Blink alignment failed for {fraction} videos, which were not used.")
    return sentences


def describe_recordings(
    signals: Sequence[TrialStreams],
    metadata: Sequence[TrialMetadata],
    used: Sequence[str],
    reference: str | None,
) -> str:
    """Describe duration, sampling rate, electrodes, reference and sync of the ``used`` columns."""
    text = f"Trials lasted {_format_range([item.recorded_duration for item in metadata], 's')}"
    if baselines := [streams.baseline for streams in signals if streams.baseline]:
        text += f", after a baseline of {_format_range(baselines, 's')}"
    sentences = [f"{text}."]
    if "eeg" in used:
        layouts = Counter(tuple(item.names["eeg"]) for item in metadata if "eeg" in item.names)
        names = layouts.most_common(1)[0][0]
        electrodes = f"{len(names)} electrodes" if len(names) > 1 else "one electrode"
        if len(names) <= _MAX_ELECTRODE_NAMES:
            electrodes += f" ({', '.join(names)})"
        if len({frozenset(item) for item in layouts}) > 1:
            electrodes += " in most trials"
        rates = [item.sfreq for item in metadata if item.sfreq]
        sentences.append(f"The EEG was sampled at {_format_range(rates, 'Hz')} from {electrodes}.")
        if reference is None and any(item.unreferenced for item in metadata):
            sentences.append("Samples stored without a reference were referenced to the average.")
        elif reference in (None, "recorded"):
            sentences.append("The recorded reference was kept.")
        if any(source.onset.event for trial in signals for source in trial.streams.values()):
            sentences.append("Trials began at triggers in the EEG.")
    if len(used) > 1:
        methods = dict.fromkeys(s.video_sync.method for s in signals if len(s.streams) > 1)
        if description := " or ".join(_SYNC_DESCRIPTIONS[method] for method in methods):
            sentences.append(f"The signals were synchronised by {description}.")
        sentences += _describe_alignments(signals)
    return " ".join(sentences)
