"""Read ratings and their scale, and derive classification or regression targets from a study."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mienwave.errors import InputError, check_choice
from mienwave.io.tables.columns import format_row_numbers
from mienwave.labels import INTENSITIES, normalize_label
from mienwave.study.trials import Study, Trial

#: Columns that share one rating scale within a questionnaire.
_SHARED_SCALE_COLUMNS = ("valence", "arousal", "dominance", "liking", "predictability")
#: The columns that are ratings by name. DEAP rates familiarity from 1 to 5, and the rest to 9.
RATING_COLUMNS = (*_SHARED_SCALE_COLUMNS, "familiarity")
_COMMON_SCALES = (
    *((0, high) for high in (1, 10, 100)),
    *((1, high) for high in (5, 7, 9, 10, 100)),
    *((-high, high) for high in (1, 2, 3, 4)),
)
#: Common missing-value codes of statistics programs and questionnaires.
_MISSING_VALUE_CODES = (77, 88, 97, 98, 99, 999, 9999, -1, -9, -99, -999, -9999)
#: Such a code is treated as missing if it exceeds the largest other value by this factor.
_MISSING_CODE_MIN_RATIO = 5
_MAX_REPORTED_ROWS = 10


@dataclass(frozen=True)
class RatingScale:
    """The lowest and highest possible rating, with a description of their ``source``."""

    low: float
    high: float
    source: str = "as given"

    @property
    def midpoint(self) -> float:
        return (self.low + self.high) / 2

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


def parse_scale(scale: str | tuple[float, float] | None) -> RatingScale | None:
    """Parse ``"1:9"`` or ``(1, 9)``."""
    if scale is None:
        return None
    try:
        low, high = map(float, scale.split(":") if isinstance(scale, str) else scale)
    except TypeError, ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(
            f"The scale is {scale!r}. Give the lowest and the highest possible rating, as in "
            "--scale 1:9 or --scale=-3:3."
        )
    return RatingScale(low, high)


def to_finite_float(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _get_distinct_ratings(study: Study, column: str) -> set[float]:
    numbers = (to_finite_float(trial.columns.get(column)) for trial in study.trials)
    return {number for number in numbers if number is not None}


def _find_missing_value_codes(values: set[float]) -> set[float]:
    """Return the missing-value codes that lie far from every other value."""
    ratings = values.difference(_MISSING_VALUE_CODES)
    if not ratings:
        return set()
    limit = _MISSING_CODE_MIN_RATIO * max(map(abs, ratings))
    return {v for v in values - ratings if abs(v) > limit or (v < 0 and min(ratings) >= 1)}


def _is_from_builtin_experiment(trial: Trial) -> bool:
    file = trial.signals.eeg or trial.signals.video
    if not isinstance(file, Path):
        return False
    return file.parent.name.startswith("ses-") and file.with_name("session.json").is_file()


def _get_declared_scale(study: Study, column: str) -> RatingScale | None:
    """Return the scale of the data set, the built-in experiment or the simulator."""
    if study.rating_scale and column in _SHARED_SCALE_COLUMNS:
        return RatingScale(*study.rating_scale, "the data set's")
    if column not in ("valence", "arousal"):
        return None
    if all(map(_is_from_builtin_experiment, study.trials)):
        return RatingScale(1, 9, "the experiment's")
    # Any study may be marked as simulated. The built-in simulator's ratings have one decimal.
    values = _get_distinct_ratings(study, column)
    values -= _find_missing_value_codes(values)
    if study.simulated and any(v % 1 for v in values) and all(1 <= v <= 9 for v in values):
        return RatingScale(1, 9, "the simulator's")
    return None


def infer_scale(study: Study, column: str) -> RatingScale | None:
    """Return the declared scale, or else the common scale whose ends the pooled ratings reach."""
    if declared := _get_declared_scale(study, column):
        return declared
    column_values = _get_distinct_ratings(study, column)
    columns = _SHARED_SCALE_COLUMNS if column in _SHARED_SCALE_COLUMNS else (column,)
    values = set().union(*(_get_distinct_ratings(study, name) for name in columns))
    values -= _find_missing_value_codes(values)
    if not column_values or not values or (min(values), max(values)) not in _COMMON_SCALES:
        return None
    if min(values) < 0 <= min(column_values):  # Valence may start at -1, and arousal at 0.
        return None
    return RatingScale(min(values), max(values), "whose ends the ratings reach")


def read_ratings(study: Study, column: str, scale: RatingScale | None) -> list[float | None]:
    """Return each trial's rating. Reject text, missing-value codes and values outside ``scale``."""
    source = study.path or study.name
    ratings = []
    for trial in study.trials:
        cell = trial.columns.get(column)
        ratings.append(to_finite_float(cell))
        if cell and ratings[-1] is None:
            raise InputError(
                f"{source}, row {trial.row}: {column} is {cell!r}, but a rating must be a number. "
                "Correct the cell or empty it."
            )
    values = {rating for rating in ratings if rating is not None}
    if scale:
        invalid = {value for value in values if not scale.low <= value <= scale.high}
    else:
        invalid = _find_missing_value_codes(values)
    if invalid:
        rows = [t.row for t, r in zip(study.trials, ratings, strict=True) if r in invalid]
        values_text = " or ".join(f"{value:g}" for value in sorted(invalid)[:_MAX_REPORTED_ROWS])
        reason = f"outside the scale of {scale}" if scale else "far from its other values"
        raise InputError(
            f"{source}, {format_row_numbers(rows, _MAX_REPORTED_ROWS)}: {column} is {values_text}, "
            f"{reason}. If that is a missing-value code, empty the cells. If it is a rating, give "
            "the true scale with --scale LOW:HIGH."
        )
    return ratings


MAX_CLASSES = 50
_IDENTIFIER_COLUMNS = ("subject", "session", "stimulus")


@dataclass(frozen=True)
class Target:
    """The prediction target: each trial's class or rating, or None where it has none."""

    name: str
    kind: Literal["classes", "high_low", "quadrant", "rating", "expression"]
    values: list[Any]
    #: For each column that was binarised: ratings above this are high.
    thresholds: dict[str, float] = field(default_factory=dict)
    #: The ratings' scale, if the user gave it or the target needed it.
    scale: RatingScale | None = None

    def describe(self) -> str:
        splits = [f"{name} above {threshold:g}" for name, threshold in self.thresholds.items()]
        threshold_text = f", with {' and '.join(splits)} counted as high" if splits else ""
        if self.scale and set(self.thresholds.values()) == {self.scale.midpoint}:
            threshold_text += f" (the middle of the scale of {self.scale}, {self.scale.source})"
        return {
            "classes": f"the column '{self.name}'",
            "high_low": f"high or low {self.name}{threshold_text}",
            "quadrant": f"the quadrant of the ratings{threshold_text}",
            "rating": f"the continuous rating '{self.name}'",
            "expression": "the expression that follows each window, as read from the face",
        }[self.kind]


def _get_cell(trial: Trial, column: str) -> str | None:
    cell = getattr(trial, column) if column in _IDENTIFIER_COLUMNS else trial.columns.get(column)
    return cell or None


def _read_labels(study: Study, column: str) -> list[str | None]:
    return [cell and normalize_label(cell) for cell in (_get_cell(t, column) for t in study.trials)]


def list_target_columns(study: Study) -> list[str]:
    data_columns = dict.fromkeys(name for trial in study.trials for name in trial.columns)
    identifiers = [n for n in ("session", "stimulus") if any(_get_cell(t, n) for t in study.trials)]
    return [*data_columns, *identifiers, "subject"]


def _read_binary_target(
    study: Study, column: str, threshold: float | None, scale: RatingScale | None
) -> Target:
    labels = _read_labels(study, column)
    if set(labels) <= {"low", "high", None}:
        return Target(column, "high_low", labels, {}, scale)
    scale = scale or infer_scale(study, column)
    ratings = read_ratings(study, column, scale)
    if threshold is None:
        if scale is None:
            numbers = _get_distinct_ratings(study, column)
            raise InputError(
                f"{study.path or study.name}: {column} runs from {min(numbers):g} to "
                f"{max(numbers):g}, which does not determine its scale. Give the lowest and "
                "highest possible rating, as in --scale 1:9, or else --threshold or --continuous."
            )
        threshold = scale.midpoint
    values = [None if r is None else "high" if r > threshold else "low" for r in ratings]
    return Target(column, "high_low", values, {column: threshold}, scale)


def _read_quadrant_target(
    study: Study, threshold: float | None, scale: RatingScale | None, high_arousal_low_valence: str
) -> Target:
    valence = _read_binary_target(study, "valence", threshold, scale)
    arousal = _read_binary_target(study, "arousal", threshold, scale)
    # By valence, then arousal.
    quadrants = {("high", "high"): "happiness", ("low", "high"): high_arousal_low_valence}
    quadrants |= {("high", "low"): "neutral", ("low", "low"): "sadness"}
    values = [quadrants.get(pair) for pair in zip(valence.values, arousal.values, strict=True)]
    thresholds = valence.thresholds | arousal.thresholds
    return Target("quadrant", "quadrant", values, thresholds, valence.scale or arousal.scale)


def _read_class_labels(study: Study, column: str) -> list[str | None]:
    labels = _read_labels(study, column)
    numbers = [to_finite_float(label) for label in set(labels) - {None}]
    hint = "Choose another target."
    if column not in _IDENTIFIER_COLUMNS and None not in numbers:
        hint = "If they are ratings, give --scale LOW:HIGH, --threshold or --continuous."
        if any(number % 1 for number in numbers if number is not None):
            raise InputError(
                f"{study.path or study.name}: the column {column!r} holds fractions, which are not "
                f"classes. {hint}"
            )
        labels = [label and label.removesuffix(".0") for label in labels]
    if (count := len(set(labels) - {None})) > MAX_CLASSES:
        raise InputError(
            f"The column {column!r} has {count} different values, and the limit is "
            f"{MAX_CLASSES} classes. {hint}"
        )
    return labels


def read_target(
    study: Study,
    name: str | None = None,
    *,
    threshold: float | None = None,
    continuous: bool = False,
    scale: RatingScale | None = None,
    high_arousal_low_valence: str = "fear",
    markers: bool = False,
) -> Target:
    """Read the target ``name``; by default ``emotion``, or else the quadrant of the ratings.

    ``high_arousal_low_valence`` names that quadrant. With ``markers``, the target ``expression``
    comes from the face.
    """
    columns = list_target_columns(study)
    has_quadrant = {"valence", "arousal"} <= set(columns) and not continuous
    name = (name or "emotion").strip().casefold()
    if name == "expression" and (markers or name not in columns):
        if not markers:
            raise InputError("The target 'expression' needs --recipe markers or aguinaga2021.")
        return Target(name, "expression", [None] * len(study), {}, scale)
    if name in ("emotion", "quadrant") and name not in columns and has_quadrant:
        return _read_quadrant_target(study, threshold, scale, high_arousal_low_valence)
    try:
        check_choice("target column", name, [*columns, "quadrant"] if has_quadrant else columns)
    except InputError as error:
        raise InputError(f"{study.path or study.name}: {error}") from None
    if name in _IDENTIFIER_COLUMNS and (continuous or threshold is not None):
        raise InputError(f"The column {name!r} holds names, not ratings. Choose another target.")
    if continuous:
        scale = scale or infer_scale(study, name)
        return Target(name, "rating", read_ratings(study, name, scale), {}, scale)
    # With the default target, ``scale`` applies to arousal, the substitute for intensity.
    is_rating = name in RATING_COLUMNS or (scale is not None and name != "emotion")
    if threshold is not None or (is_rating and _get_distinct_ratings(study, name)):
        return _read_binary_target(study, name, threshold, scale)
    return Target(name, "classes", _read_class_labels(study, name), {}, scale)


def read_reported_emotions(
    study: Study, high_arousal_low_valence: str, scale: RatingScale | None = None
) -> list[str | None]:
    """Return each trial's self-reported emotion, regardless of the target."""
    with suppress(InputError):
        target = read_target(study, scale=scale, high_arousal_low_valence=high_arousal_low_valence)
        return target.values
    return [None] * len(study)


def read_intensity(study: Study, scale: RatingScale | None = None) -> list[str]:
    """Return each trial's rated intensity, else the third of the scale of its arousal, else ""."""
    column = "intensity" if "intensity" in list_target_columns(study) else "arousal"
    levels = [label or "" for label in _read_labels(study, column)]
    numbers = {to_finite_float(level) for level in levels} - {None}
    if not numbers and column == "arousal":
        return [""] * len(study)
    if not numbers:
        for trial, level in zip(study.trials, levels, strict=True):
            if level and level not in INTENSITIES:
                raise InputError(
                    f"{study.path or study.name}, row {trial.row}: intensity is {level!r}. "
                    f"Write one of {', '.join(INTENSITIES)}, or empty the cell."
                )
        return levels
    if column == "intensity" and numbers <= {1, 2, 3}:
        scale = RatingScale(1, 3)
    scale = scale or infer_scale(study, column)
    ratings = read_ratings(study, column, scale)
    if scale is None:
        raise InputError(
            f"{study.path or study.name}: this recipe takes thirds of {column} for the intensity, "
            "and its values do not determine their scale. Give it, as in --scale 1:9."
        )
    width = (scale.high - scale.low) / len(INTENSITIES)
    return ["" if r is None else INTENSITIES[min(int((r - scale.low) / width), 2)] for r in ratings]
