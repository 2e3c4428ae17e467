"""The face's valence: the happiness score minus the largest negative expression score."""

import numpy as np

from mienwave.extraction.derived import BaseMeasures, DerivedMeasure

_NEGATIVE_EXPRESSIONS = ("sadness", "fear", "anger", "disgust", "contempt")


def compute_valence_score(base: BaseMeasures) -> np.ndarray:
    """Return a value from -1 to 1 per frame. Neutral and surprise have no valence."""
    return base["happiness"] - np.max([base[name] for name in _NEGATIVE_EXPRESSIONS], axis=0)


MEASURE = DerivedMeasure(
    name="valence_score",
    signal="face",
    unit="probability difference",
    description="the face's score for happiness minus its largest negative score",
    compute=compute_valence_score,
)
