"""Configure a recipe for new recordings, and derive the fitted model's input requirements."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mienwave.eeg.cleaning import Cleaning, as_names
from mienwave.eeg.signal_properties import SignalProperties, SignalPropertyEstimator
from mienwave.eeg.spectrum import BANDS
from mienwave.errors import InputError
from mienwave.extraction.band_layout import FrequencyRange, select_bands
from mienwave.extraction.base import ElectrodeStream, Inputs
from mienwave.extraction.sources import get_stream_channels
from mienwave.models.recipe import Example, Recipe
from mienwave.models.requirements import ColumnRanges, InputRequirements
from mienwave.preprocessing.reference import AVERAGE, RECORDED
from mienwave.study.reader import TrialReader
from mienwave.study.trials import TABLE_COLUMN_SUFFIX, Study, get_signal_name

BASELINE_TABLES = ("change", "table_change")
_SAMPLE_TRIALS, _SAMPLE_S = 16, 30
#: With fewer bands, their mean level holds too much of the information to be subtracted.
_MIN_RELATIVE_BANDS = 5
#: A scale-dependent model accepts these margins around the median and beyond the extremes of its
#: training levels. Subjects differ by less.
_MEDIAN_MARGIN_DB, _EXTREME_MARGIN_DB = 10.0, 5.0
#: A flat electrode at any other site is treated as switched off, not as the reference.
_REFERENCE_SITES = ("Cz", "FCz", "CPz", "Fz", "Pz", "TP9", "TP10", "M1", "M2", "A1", "A2")


def drop_baseline_tables(example: Example) -> Example:
    """Drop the features relative to a pre-trial baseline, which a continuous recording lacks."""
    signals = {}
    for name, result in example.signals.items():
        tables = {key: table for key, table in result.tables.items() if key not in BASELINE_TABLES}
        signals[name] = replace(result, tables=tables)
    return replace(example, signals=signals)


def drop_face_baseline(study: Study) -> Study:
    """Ignore the column ``face_baseline``, which a continuous recording lacks."""
    trials = (replace(t, signals=t.signals.with_columns(face_baseline=None)) for t in study.trials)
    return replace(study, trials=tuple(trials))


def _find_cleaning(inputs: Inputs) -> Cleaning | None:
    return next(filter(None, (extractor.preprocessing for extractor in inputs.values())), None)


def sample_signal_properties(study: Study, inputs: Inputs) -> list[SignalProperties]:
    """Estimate the EEG's properties in evenly spaced trials of ``study``."""
    if (cleaning := _find_cleaning(inputs)) is None:
        return []
    trials = [trial.signals for trial in study.trials if trial.signals.eeg is not None]
    samples, stream = [], ElectrodeStream(cleaning.named_channels)
    for signals in trials[:: max(len(trials) // _SAMPLE_TRIALS, 1)]:
        reader = TrialReader(replace(signals, duration=min(signals.duration or np.inf, _SAMPLE_S)))
        with suppress(InputError, OSError):  # Validation of the study reports these.
            if eeg := reader.read_eeg(get_stream_channels(stream, reader.recording)):
                samples.append(SignalPropertyEstimator().add_samples(eeg).estimate_properties())
    return [sample for sample in samples if sample]


def _estimate_common_passband(samples: Sequence[SignalProperties]) -> FrequencyRange:
    """Return the range in Hz that three quarters of ``samples`` cover, on each side."""
    lows, highs = np.transpose([sample.passband for sample in samples])
    low, high = np.quantile(lows, 0.75, method="lower"), np.quantile(highs, 0.25, method="higher")
    return float(low), float(high)


def _get_frequency_range(bands: list[str]) -> FrequencyRange:
    return float(BANDS[bands[0]][0]), float(BANDS[bands[-1]][1])


def configure_for_deployment(recipe: Recipe, samples: Sequence[SignalProperties]) -> None:
    """Exclude from ``hertz`` the bands filtered from the training data; resolve ``relative``."""
    if not samples or "hertz" not in recipe.get_params(deep=False):
        return
    requested = select_bands(BANDS, *recipe.hertz)
    available = select_bands(BANDS, *_estimate_common_passband(samples))
    retained = [name for name in requested if name in available] or requested
    if retained != requested:
        recipe.set_params(hertz=_get_frequency_range(retained))
    if recipe.relative is None:
        recipe.set_params(relative=len(retained) >= _MIN_RELATIVE_BANDS)


def _infer_reference(
    cleaning: Cleaning, samples: Sequence[SignalProperties], recorded: tuple[str, ...]
) -> InputRequirements:
    requested = (cleaning.reference or RECORDED).casefold()
    if requested != RECORDED:
        names = recorded if requested == AVERAGE else as_names(cleaning.reference)
        return InputRequirements(reference=names, rereferences=True)
    references = [recorded if s.reference == s.electrodes else s.reference for s in samples]
    ((reference, count),) = Counter(references).most_common(1)
    if count < 0.75 * len(samples) or (reference and cleaning.reference):
        return InputRequirements()
    can_rereference = len(reference) > 1 or any(name in _REFERENCE_SITES for name in reference)
    return InputRequirements(reference=reference, rereferences=can_rereference)


def iter_table_ranges(recipe: Recipe, inputs: Inputs) -> Iterator[tuple[str, ColumnRanges]]:
    for column in (name for name in inputs if name.endswith(TABLE_COLUMN_SUFFIX)):
        model = recipe.get_signal_models().get(get_signal_name(column))
        if model and (estimator := model.base_estimators_.get("table")):
            yield column, estimator.transformer_.get_column_ranges()


def _compute_level_range(samples: Sequence[SignalProperties]) -> tuple[float, float]:
    levels = [sample.level_db for sample in samples]
    median = float(np.median(levels))
    low = min(median - _MEDIAN_MARGIN_DB, min(levels) - _EXTREME_MARGIN_DB)
    return low, max(median + _MEDIAN_MARGIN_DB, max(levels) + _EXTREME_MARGIN_DB)


def derive_requirements(
    recipe: Recipe,
    inputs: Inputs,
    samples: Sequence[SignalProperties],
    used: Sequence[str],
    recorded: Sequence[str],
) -> tuple[InputRequirements, Inputs]:
    """Return a fitted recipe's requirements, and ``inputs`` set to apply its training reference.

    ``used`` and ``recorded`` name electrodes of the training trials.
    """
    tables = dict(iter_table_ranges(recipe, inputs))
    if (cleaning := _find_cleaning(inputs)) is None:
        return InputRequirements(tables=tables), inputs
    if not samples:
        return InputRequirements(tuple(used), tables=tables), inputs
    recorded = tuple(dict.fromkeys([*recorded, *(name for f in samples for name in f.electrodes)]))
    requirements = _infer_reference(cleaning, samples, recorded)
    if requirements.rereferences and cleaning.reference is None:
        is_average = requirements.reference == recorded
        reference = AVERAGE if is_average else ",".join(requirements.reference or ())
        inputs = {name: e.with_preprocessing(reference=reference) for name, e in inputs.items()}
    low, high = _estimate_common_passband(samples)
    used_range = _get_frequency_range(select_bands(BANDS, *recipe.hertz))
    passband = max(low, used_range[0]), min(high, used_range[1])
    level = None if recipe.is_scale_invariant else _compute_level_range(samples)
    requirements = replace(requirements, electrodes=tuple(used), recorded=recorded, tables=tables)
    filtered = passband != used_range
    return replace(requirements, passband=passband, filtered=filtered, level_range_db=level), inputs


def extend_requirements(
    requirements: InputRequirements, calibrated: Recipe, inputs: Inputs, study: Study
) -> InputRequirements:
    """Return ``requirements`` that accept the amplitudes in the calibration ``study``."""
    tables = dict(requirements.tables)
    for column, ranges in iter_table_ranges(calibrated, inputs):
        if column in tables:
            tables[column] = tables[column].extend_to(ranges)
    level = requirements.level_range_db
    if level and (samples := sample_signal_properties(study, inputs)):
        level = _compute_level_range(samples)
    return replace(requirements, tables=tables, level_range_db=level)
