"""The two fusion rules of Huang 2017, section 2.2.3."""

from collections.abc import Mapping

import numpy as np

from mienwave.errors import InputError
from mienwave.io.files import PathLike
from mienwave.io.tables.reader import read_table
from mienwave.labels import INTENSITIES, normalize_label

#: By facial emotion, the predictions for weak, moderate and strong EEG intensity.
RuleTable = Mapping[str, tuple[str, ...]]

PAPER_RULES: RuleTable = {
    "happiness": ("neutral", "happiness", "happiness"),
    "neutral": ("neutral", "neutral", "happiness"),
    "sadness": ("sadness", "sadness", "fear"),
    "fear": ("sadness", "fear", "fear"),
}


def normalize_scores(scores: np.ndarray) -> np.ndarray:
    """Map each row to [0, 1] across its classes. A row of equal scores becomes zeros."""
    shifted = scores - scores.min(axis=1, keepdims=True)
    return shifted / np.maximum(shifted.max(axis=1, keepdims=True), np.finfo(float).tiny)


def apply_sum_rule(face: np.ndarray, eeg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add two classifiers' normalised scores; a row of NaN defers to the other classifier.

    With two classes every disagreement ties, so ties go to the larger sum of raw margins.

    Return the sums divided by the number of classifiers with a prediction, shape (n_trials,
    n_classes), and each trial's class index.
    """
    raw = np.stack([face, eeg])
    counts = np.isfinite(raw).sum(axis=0)
    sums = np.nansum([normalize_scores(face), normalize_scores(eeg)], axis=0)
    tied = np.isclose(sums, sums.max(axis=1, keepdims=True))
    winner = np.where(tied, np.nansum(raw, axis=0), -np.inf).argmax(axis=1)
    return sums / np.where(counts, counts, np.nan), winner


def apply_production_rule(rules: RuleTable, emotion: str, intensity: str) -> str:
    return rules[emotion][INTENSITIES.index(intensity)]


def read_rules(path: PathLike) -> RuleTable:
    """Read a table with a row for each rule: ``emotion``, ``intensity`` and ``result``."""
    table = read_table(path).rename(columns=lambda name: str(name).strip().casefold())
    columns = ["emotion", "intensity", "result"]
    if missing := [name for name in columns if name not in table]:
        raise InputError(f"{path} has no column {missing[0]!r}. Expected {', '.join(columns)}.")
    results: dict[tuple[str, str], str] = {}
    for cells in table[columns].itertuples(index=False):
        emotion, intensity, result = (normalize_label(cell).casefold() for cell in cells)
        if results.setdefault((emotion, intensity), result) != result:
            raise InputError(f"{path} has two rules for {emotion}, {intensity}. Remove one.")
    if not results:
        raise InputError(f"{path} has a header but no rules. Add a row for each.")
    try:
        return {e: tuple(results[e, level] for level in INTENSITIES) for e, _ in results}
    except KeyError as error:
        raise InputError(
            f"{path} has no rule for {', '.join(error.args[0])}. "
            f"Each emotion requires one for each of {', '.join(INTENSITIES)}."
        ) from error
