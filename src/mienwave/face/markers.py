"""Detect the onsets of facial expressions and movements (Aguiñaga 2021, section 1).

The paper specifies no rule, so ``MarkerRule`` is specific to mienwave.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from mienwave.errors import InputError
from mienwave.face.blinks import MAX_FRAME_INTERVAL_S, detect_blinks, split_valid_rows
from mienwave.face.track import MOVEMENT_STDS, MOVEMENTS
from mienwave.io.features.feature_formats import extract_expression_scores
from mienwave.io.samples import FeatureTable
from mienwave.labels import EXPRESSIONS

#: The values of ``on``. A movement's name means its increase, and ``_down`` its decrease.
MARKER_EVENTS = ("expression", "blink", *MOVEMENTS, *(f"{name}_down" for name in MOVEMENTS))

_EPSILON_S = 1e-3


@dataclass(frozen=True)
class Marker:
    """One event. ``confidence`` is its mean score while above the threshold, or a blink's depth."""

    onset: float
    duration: float
    expression: str
    confidence: float


@dataclass(frozen=True)
class MarkerRule:
    """A score other than neutral rises above ``threshold`` and stays there for ``hold`` seconds.

    No other marker follows within ``rest`` seconds of its onset.
    """

    threshold: float = 0.5
    hold: float = 0.3
    rest: float = 2.0
    _: KW_ONLY
    #: A face that is undetected for longer has disappeared.
    max_detection_gap_s: float = 0.2
    #: The face must be visible for this long before an onset, or the true start is unknown.
    min_visible_s: float = 0.4
    #: A shorter dip below the threshold, such as a blink, does not end an expression.
    max_dip_s: float = 0.5
    #: The baseline score is estimated from this long before the threshold crossing.
    baseline_s: float = 2.0
    #: Quantiles of those scores: the upper one is the baseline, and their difference its noise.
    baseline_quantiles: tuple[float, float] = (0.1, 0.4)
    #: A rise starts above the baseline by this fraction of its height, and this multiple of noise.
    min_rise_fraction: float = 0.05
    min_rise_noise_ratio: float = 3.0
    #: A slower rise is dated no earlier than this before the threshold crossing.
    max_rise_s: float = 1.0
    #: An onset lies midway between two frames, but at most this long after the earlier one.
    max_onset_lag_s: float = 0.1
    #: A larger change of ``mouth_covered`` is a moving hand. Speech and smiles stay far below it.
    max_occlusion_change: float = 0.4

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise InputError(f"threshold must be between 0 and 1; got {self.threshold:g}.")
        for name, value in (("hold", self.hold), ("rest", self.rest)):
            if not 0 <= value < np.inf:
                raise InputError(f"{name} must be finite and at least 0 s; got {value:g}.")

    def find(
        self,
        time: np.ndarray,
        scores: np.ndarray,
        cuts: np.ndarray | None = None,
        mouth_covered: np.ndarray | None = None,
        names: Sequence[str] = EXPRESSIONS,
    ) -> list[Marker]:
        """Return the markers in order of onset.

        Parameters
        ----------
        time : ndarray, shape (n_frames,)
            Seconds, in ascending order.
        scores : ndarray, shape (n_frames, len(names))
            From 0 to 1, and NaN where there is no face.
        cuts, mouth_covered : ndarray, shape (n_frames,), optional
            As in ``FaceTrack``. A score that rises at a cut, or while the occlusion changes,
            yields no marker.
        names : sequence of str
            The name of each column of ``scores``.

        Examples
        --------
        >>> time = np.arange(40) / 10
        >>> MarkerRule().find(time, np.c_[time > 2].astype(float), names=["smile"])[0].onset
        2.05
        """
        has_face = ~np.isnan(scores).any(axis=1)
        if has_face.sum() < 3:
            return []
        max_step = max(self.max_detection_gap_s + _EPSILON_S, 1.5 * np.median(np.diff(time)))
        occlusion = np.zeros(len(time)) if mouth_covered is None else mouth_covered
        candidates = []
        for rows in split_valid_rows(time, has_face, max_step, cuts):
            smoothed = _apply_median_filter(scores[rows])
            smoothed_occlusion = _apply_median_filter(occlusion[rows])
            for column in np.flatnonzero(smoothed.max(axis=0) > self.threshold).tolist():
                if names[column] != "neutral":
                    candidates += self._find_expression_markers(
                        time[rows], smoothed[:, column], smoothed_occlusion, names[column]
                    )
        markers: list[Marker] = []
        for marker in sorted(candidates, key=lambda marker: (marker.onset, -marker.confidence)):
            elapsed = marker.onset - markers[-1].onset if markers else np.inf
            if elapsed > 0 and elapsed >= self.rest - _EPSILON_S:
                markers.append(marker)
        return markers

    def _find_expression_markers(
        self, time: np.ndarray, score: np.ndarray, occlusion: np.ndarray, expression: str
    ) -> list[Marker]:
        """Find the markers of one expression in an interval without gaps or cuts."""
        above = np.flatnonzero(score > self.threshold)
        breaks = (np.diff(above) > 1) & (np.diff(time[above]) > self.max_dip_s)
        markers, previous_end = [], 0
        for episode in np.split(above, np.flatnonzero(breaks) + 1):
            first, last = episode[0], episode[-1]
            baseline_start = max(previous_end, np.searchsorted(time, time[first] - self.baseline_s))
            baseline = score[baseline_start:first]
            previous_end = int(last) + 1
            runs = np.split(episode, np.flatnonzero(np.diff(episode) > 1) + 1)
            hold_duration = max(time[run[-1]] - time[run[0]] for run in runs)
            if hold_duration < self.hold - _EPSILON_S or not len(baseline):
                continue
            mean_score = float(score[episode].mean())
            low, baseline_level = np.quantile(baseline, self.baseline_quantiles)
            if (rise := mean_score - baseline_level) < self.threshold / 2:
                continue  # The score only fluctuates around the threshold.
            noise_margin = self.min_rise_noise_ratio * (baseline_level - low)
            onset_threshold = baseline_level + max(self.min_rise_fraction * rise, noise_margin)
            start = baseline_start + np.flatnonzero(baseline <= onset_threshold)[-1] + 1
            start = max(start, np.searchsorted(time, time[first] - self.max_rise_s))
            onset_lag = min((time[start] - time[start - 1]) / 2, self.max_onset_lag_s)
            onset = float(time[start - 1] + onset_lag)
            bounds = onset - self.min_visible_s, time[first] + self.hold
            onset_rows = slice(*np.searchsorted(time, bounds, "right"))
            occlusion_changed = np.ptp(occlusion[onset_rows]) > self.max_occlusion_change
            if onset - time[0] >= self.min_visible_s - _EPSILON_S and not occlusion_changed:
                stop = float(time[last : last + 2].mean())
                markers.append(Marker(onset, stop - onset, expression, mean_score))
        return markers


def check_window(window: float, gap: float) -> None:
    """Check the length of the window before an onset, and the gap between the two."""
    if not 0.5 <= window <= 60:
        raise InputError(f"window must be from 0.5 to 60 s; got {window:g}.")
    if not 0 <= gap <= 60:
        raise InputError(f"gap must be from 0 to 60 s; got {gap:g}.")


def _apply_median_filter(scores: np.ndarray) -> np.ndarray:
    """Remove single-frame outliers with a 3-point median, which preserves edges."""
    smoothed = scores.copy()
    smoothed[1:-1] = np.median([scores[:-2], scores[1:-1], scores[2:]], axis=0)
    return smoothed


def get_table_scores(table: FeatureTable) -> np.ndarray:
    """Return a table's expression scores in the order of ``EXPRESSIONS``; zero if absent."""
    table = extract_expression_scores(table)
    if not set(table.names) - {"neutral"}:
        raise InputError(
            "The table has no expression scores to find markers in. It requires a column for at "
            f"least one of: {', '.join(EXPRESSIONS[1:])}."
        )
    scores = np.zeros((len(table.time), len(EXPRESSIONS)), np.float32)
    scores[:, [EXPRESSIONS.index(name) for name in table.names]] = table.values
    if np.any((scores < 0) | (scores > 1.001)):
        raise InputError("The table's expression scores are not all from 0 to 1. Rescale them.")
    return scores


def _score_movement(values: np.ndarray, std: float) -> np.ndarray:
    """Scale the excess over the resting value to 0-1, with one ``std`` at 0.5."""
    finite = values[np.isfinite(values)]
    # The 10th percentile is the resting value even if the movement is mostly sustained.
    baseline = np.quantile(finite, 0.1) if len(finite) else np.nan
    return ((values - baseline) / (2 * std)).clip(0, 1)


def find_table_markers(
    table: FeatureTable, rule: MarkerRule, on: str = "expression"
) -> list[Marker]:
    """Find the markers of ``on``, one of ``MARKER_EVENTS``, in a face table."""
    columns = dict(zip(table.names, table.values.T, strict=True))
    cuts = columns["cut"] == 1 if "cut" in columns else None
    occlusion = columns.get("mouth_covered")
    if on == "expression":
        return rule.find(table.time, get_table_scores(table), cuts, occlusion)
    name = "eye_open" if on == "blink" else on.removesuffix("_down")
    if name not in columns:
        raise InputError(
            f"The table has no column {name}, which on={on!r} requires. Pass the video, or its "
            "table from 'mienwave faces'."
        )
    if on != "blink":
        values = columns[name] if on == name else -columns[name]
        # Each scene has its own baseline, since a cut may change the person.
        scenes = np.split(values, [] if cuts is None else np.flatnonzero(cuts))
        score = np.concatenate([_score_movement(scene, MOVEMENT_STDS[name]) for scene in scenes])
        return rule.find(table.time, score[:, None], cuts, occlusion, [on])
    blinks = detect_blinks(table.time, columns[name], cuts)
    if not blinks.valid_duration_s and np.isfinite(columns[name]).sum() > 2:
        raise InputError(
            f"The frames are over {MAX_FRAME_INTERVAL_S:g} s apart, too far to detect blinks. "
            "Omit --fps, or record at 10 fps or more."
        )
    rows = np.column_stack([blinks.start, blinks.stop, blinks.depth]).tolist()
    return [Marker(start, stop - start, on, depth) for start, stop, depth in rows]
