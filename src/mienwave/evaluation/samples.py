"""The sample table, and the groups of trials that cross-validation must not divide."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mienwave.evaluation.blocks import Link, find_partition_links, find_run_links
from mienwave.evaluation.trial_order import TrialExtent, infer_recording_order
from mienwave.evaluation.trial_usage import TrialUsage
from mienwave.issues import Issue
from mienwave.study.targets import Target
from mienwave.study.trials import Study
from mienwave.study.validation import Span, compute_overlap, iter_adjacent_spans

_OVERLAP_TOLERANCE_S = 0.02


def label_components(n_nodes: int, links: Iterable[tuple[int, int]]) -> np.ndarray:
    """Return the connected component of each node of the undirected graph ``links``."""
    pairs = np.array(list(links), dtype=int).reshape(-1, 2)
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(n_nodes, n_nodes))
    return connected_components(graph, directed=False)[1]


def group_by_any_key(*keys: Iterable[object]) -> np.ndarray:
    """Group rows that share a value of any key. Empty strings are ignored."""
    links, n_rows = [], 0
    for key in keys:
        first_rows: dict[object, int] = {}
        values = list(key)
        n_rows = len(values)
        links += [(first_rows.setdefault(v, row), row) for row, v in enumerate(values) if v != ""]
    return label_components(n_rows, links)


def _iter_overlap_links(extents: list[TrialExtent]) -> Iterator[Link]:
    """Link trials whose intervals overlap in one recording."""
    recordings = defaultdict(list)
    for index, extent in enumerate(extents):
        for content, start, stop in extent.spans:
            recordings[content].append(Span(start, stop, index))
    for spans in recordings.values():
        for earlier, later in iter_adjacent_spans(spans):
            if compute_overlap(earlier, later) > _OVERLAP_TOLERANCE_S:
                yield earlier.trial_index, later.trial_index, "overlap"


def _iter_repeat_links(trials: pd.DataFrame) -> Iterator[Link]:
    first_indices: dict[tuple[str, str], int] = {}
    for index, subject, stimulus in trials[["subject", "stimulus"]].itertuples(name=None):
        if stimulus:
            yield first_indices.setdefault((subject, stimulus), index), index, "repeat"


def _assign_groups(trials: pd.DataFrame, extents: list[TrialExtent]) -> pd.DataFrame:
    """Add the columns ``recording``, ``block``, ``group`` and ``joined_by``."""
    component_ids, reasons = np.arange(len(extents)), [""] * len(extents)

    def merge_links(links: Iterable[Link]) -> np.ndarray:
        nonlocal component_ids
        new_links = [link for link in links if component_ids[link[0]] != component_ids[link[1]]]
        for a, b, reason in new_links:
            reasons[a], reasons[b] = reasons[a] or reason, reasons[b] or reason
        edges = ((int(component_ids[a]), int(component_ids[b])) for a, b, _ in new_links)
        component_ids = label_components(len(component_ids), edges)[component_ids]
        return component_ids[trials.index]

    recording = merge_links(_iter_overlap_links(extents))
    merge_links(find_partition_links(trials))
    block = merge_links(find_run_links(trials, component_ids))
    group = merge_links(_iter_repeat_links(trials))
    trial_reasons = [reasons[index] for index in trials.index]
    return trials.assign(recording=recording, block=block, group=group, joined_by=trial_reasons)


def build_samples(
    study: Study,
    usages: list[TrialUsage],
    extents: list[TrialExtent],
    target: Target,
    intensity: list[str] | None = None,
) -> tuple[pd.DataFrame, dict[int, Issue]]:
    """Tabulate the usable trials, or their markers if the target is ``expression``.

    Also return the reason for excluding each other trial, by index. In the table, ``index`` is the
    trial's and ``truth`` the label. The groupings are nested: ``recording`` joins overlapping
    trials; ``block`` also those whose file, session or run predicts the label; ``group`` also a
    subject's repeats of a stimulus. ``joined_by`` names the first rule that applied. ``position``
    is the order in the session. ``shortest`` and ``longest`` are signal durations in seconds.
    """
    trials, sample_rows, excluded = {}, [], {}
    for index, (trial, usage, extent) in enumerate(zip(study.trials, usages, extents, strict=True)):
        labels = usage.markers if target.kind == "expression" else [(np.nan, target.values[index])]
        if not usage.inputs:
            excluded[index] = usage.missing_reason
        elif labels and labels[0][1] is None:
            excluded[index] = Issue("target_missing", "exclusion", target=target.name)
        elif labels:
            lengths = [stop - start for _, start, stop in extent.spans] or [extent.duration]
            trials[index] = {
                "subject": trial.subject,
                "session": trial.session,
                "trial": trial.name,
                "stimulus": trial.stimulus,
                "intensity": intensity[index] if intensity else "",
                "shortest": min(lengths),
                "longest": max(lengths),
                "block": trial.columns.get("block", ""),
                "files": [content for content, _, _ in extent.spans],
                "label": Counter(label for _, label in labels).most_common(1)[0][0],
            }
            sample_rows += [(index, onset, label) for onset, label in labels]
    samples = pd.DataFrame(sample_rows, columns=["index", "onset", "truth"])
    if samples.empty:
        return samples, excluded
    table = pd.DataFrame.from_dict(trials, orient="index")
    table = _assign_groups(table.join(infer_recording_order(study, extents)), extents)
    table = table.drop(columns=["files", "label", "file", "start", "stop"])
    return samples.join(table, on="index"), excluded
