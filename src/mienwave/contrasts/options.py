"""Validate the options of ``mienwave.contrast`` against a study, and build its extractors."""

from collections.abc import Mapping, Sequence
from numbers import Real

from mienwave.eeg.cleaning import Cleaning, as_names
from mienwave.eeg.frequency_bands import parse_bands
from mienwave.eeg.spectrum import check_window_step
from mienwave.errors import InputError, check_choice
from mienwave.extraction.base import CustomExtractor, Extractor, Inputs, list_input_columns
from mienwave.extraction.measures import POWER_UNITS, BandMeasureExtractor, FaceMeasureExtractor
from mienwave.extraction.tables import TableExtractor
from mienwave.io.tables.cells import to_column_key
from mienwave.labels import normalize_label
from mienwave.study import targets
from mienwave.study.paths import get_natural_sort_key
from mienwave.study.targets import RatingScale, Target
from mienwave.study.trials import TABLE_COLUMN_SUFFIX, Study, get_signal_name
from mienwave.text import format_list

#: Twelve conditions give 66 pairwise contrasts, which is the limit of a readable report.
MAX_CONDITIONS = 12
#: These are sorted last, in this order, so that they are the subtrahend of a contrast.
_REFERENCE_LEVELS = (
    *("medium", "mid", "moderate", "easy", "low"),
    *("neutral", "control", "baseline", "rest", "sham", "placebo", "pre", "before"),
)


def _is_rating_column(study: Study, column: str) -> bool:
    """Treat integers as condition codes, unless they are many or ``column`` names a rating."""
    cells = (trial.columns[column] for trial in study.trials if column in trial.columns)
    numbers = {number for number in map(targets.to_finite_float, cells) if number is not None}
    is_continuous = len(numbers) > MAX_CONDITIONS or any(number % 1 for number in numbers)
    return bool(numbers) and (column in targets.RATING_COLUMNS or is_continuous)


def read_contrast_target(
    study: Study, by: str, continuous: bool, threshold: float | None, scale: RatingScale | None
) -> Target:
    """Read the column ``by`` as conditions or ratings, with the options of ``mienwave.contrast``.

    Without a column ``emotion``, ``by="emotion"`` is the quadrant of valence and arousal.
    """
    source, columns = study.path or study.name, targets.list_target_columns(study)
    by = by.strip().casefold()
    by = by if by in columns else to_column_key(by)
    if continuous and threshold is not None:
        raise InputError(f"`continuous=True` conflicts with `threshold={threshold:g}`. Omit one.")
    choices = [name for name in columns if name not in ("subject", "simulated")]
    if {"valence", "arousal"} <= set(columns):
        choices += [name for name in ("quadrant", "emotion") if name not in choices]
    if not choices:
        raise InputError(f"{source} has no column for `--by`. Add one, such as emotion.")
    try:
        check_choice("column for --by:", by, choices)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    has_scale = scale is not None and by not in ("emotion", "quadrant")
    continuous = continuous or (threshold is None and (has_scale or _is_rating_column(study, by)))
    target = targets.read_target(study, by, threshold=threshold, continuous=continuous, scale=scale)
    if len(values := set(target.values) - {None}) < 2:
        raise InputError(
            f"{source}: {target.describe()} is {next(iter(values), 'empty')!r} for every trial, "
            "but a contrast requires two values. Change `--by` or `--threshold`."
        )
    return target


def read_conditions(target: Target, requested: tuple[str, ...] | None) -> tuple[str, ...]:
    """Return the conditions in the ``requested`` order, or else sorted. A rating has none."""
    if target.kind == "rating":
        if requested:
            raise InputError(f"`--conditions` needs `--threshold`, as {target.name} is a rating.")
        return ()
    present = sorted(set(target.values) - {None}, key=get_natural_sort_key)
    ranks = {name: rank for rank, name in enumerate(_REFERENCE_LEVELS)}
    conditions = sorted(present, key=lambda name: ranks.get(name.casefold(), -1))
    if requested:
        spellings = {name.casefold(): name for name in present}
        labels = map(normalize_label, requested)
        resolved = (x if x in present else spellings.get(x.casefold(), x) for x in labels)
        conditions = [check_choice("condition", name, present) for name in dict.fromkeys(resolved)]
    if not 2 <= len(conditions) <= MAX_CONDITIONS:
        raise InputError(
            f"A contrast requires 2 to {MAX_CONDITIONS} conditions; got {len(conditions)}. Select "
            f"them as in `--conditions {','.join(present[:2])}`."
        )
    return tuple(conditions)


def build_extractors(
    study: Study,
    cleaning: Cleaning,
    bands: str | Mapping[str, tuple[float, float]] | None,
    power: str,
    window: float,
    reject: float,
    detector: str,
    fps: float | None,
    signals: str | Sequence[str] | None,
    extractors: Mapping[str, Extractor] | None,
) -> Inputs:
    """Return the extractors of the selected ``signals`` that have a recording in ``study``."""
    numbers = {"window": window, "reject": reject} | ({} if fps is None else {"fps": fps})
    for name, value in numbers.items():
        if not (isinstance(value, Real) and float(value) > 0):
            raise InputError(f"`{name}` must be a number above zero; got {value!r}.")
    check_window_step(window, None)
    check_choice("power", power, POWER_UNITS)
    check_choice("detector", detector, ("auto", "yunet", "haar"))
    columns, selected = study.recording_columns, as_names(signals)
    if "video" in columns and (selected is None or "face" in selected):
        from mienwave.face.detection import resolve_detector

        detector = resolve_detector(detector)
    eeg_extractor = BandMeasureExtractor(cleaning, parse_bands(bands), power, window, reject)
    candidates: Inputs = {
        "eeg": eeg_extractor,
        "face": FaceMeasureExtractor(detector, fps),
        **{c: TableExtractor(c, pooled=False) for c in columns if c.endswith(TABLE_COLUMN_SUFFIX)},
        **{name: CustomExtractor.from_option(name, x) for name, x in (extractors or {}).items()},
    }
    for name in selected or ():
        check_choice("signal", name, dict.fromkeys(map(get_signal_name, candidates)))
    inputs = {
        name: extractor
        for name, extractor in candidates.items()
        if set(list_input_columns(extractor)) & set(columns)
        and (selected is None or get_signal_name(name) in selected)
    }
    source = study.path or study.name
    if not inputs:
        recorded = format_list(columns or ["no recording"])
        raise InputError(f"{source} has {recorded}, and `signals={signals!r}` selects none of it.")
    if (bands or power != "absolute") and inputs.get("eeg") is not eeg_extractor:
        raise InputError(
            f"`--bands` and `--power` require an EEG recording, and none of {source} is selected. "
            "They do not apply to feature tables or custom extractors. Omit both options."
        )
    if power == "baseline" and not any(trial.signals.baseline for trial in study.trials):
        raise InputError(
            f"`--power baseline` requires a column `baseline`, which {source} lacks. Add it, with "
            "the seconds of rest before each trial, or change `--power`."
        )
    return inputs
