"""A model's input requirements, and the one check of new recordings against them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from mienwave.eeg.signal_properties import SignalProperties, SignalPropertyEstimator
from mienwave.extraction import base
from mienwave.extraction.band_layout import FrequencyRange
from mienwave.extraction.base import BaseExtractor, Column, Extracted, Stream
from mienwave.extraction.tables import align_columns
from mienwave.io.eeg.channels import normalize_electrode_name
from mienwave.io.samples import Eeg, FeatureTable
from mienwave.issues import Issue

#: The largest fraction of its electrodes, or of a table's columns, that a model imputes.
MAX_MISSING_FRACTION = 1 / 8
#: The tolerances of a measured passband: a factor on its low edge, and Hz on its high edge.
_LOW_CUTOFF_FACTOR, _HIGH_TOLERANCE_HZ = 1.25, 2.0
#: A table has another unit if most columns are out of range and off by the first factor, or if all
#: its values are smaller than in training by the second.
_MAX_SCALE_RATIO, _MAX_SHRINK_FACTOR = 3, 30


@dataclass(frozen=True, eq=False)
class ColumnRanges:
    """The range that a model does not clip, and the typical magnitude, of each table column.

    Each array has shape (n_columns,), in the table's units.
    """

    names: tuple[str, ...]
    low: np.ndarray
    high: np.ndarray
    magnitude: np.ndarray

    def extend_to(self, other: Self) -> Self:
        """Return the union with the ranges of ``other``, in the columns that it has."""
        limits = np.array([other.low, other.high, other.magnitude])
        table = FeatureTable(np.zeros(3), limits, other.names)
        low, high, magnitude = align_columns(table, self.names)
        low, high = np.fmin(self.low, low), np.fmax(self.high, high)
        return type(self)(self.names, low, high, np.fmin(self.magnitude, magnitude))

    def find_mismatch(self, column: str, table: FeatureTable, check_ranges: bool) -> Issue | None:
        """Return an issue if ``table`` lacks too many columns or appears to be in other units."""
        missing = [name for name in self.names if name not in table.names]
        if len(missing) > MAX_MISSING_FRACTION * len(self.names):
            count = len(self.names)
            return Issue("model_columns_missing", column=column, missing=missing, count=count)
        values = align_columns(table, self.names)
        testable = np.isfinite(values).any(axis=0) & (self.low < self.high)
        if not check_ranges or not testable.any():
            return None
        values, magnitude = values[:, testable], self.magnitude[testable]
        median = np.nanmedian(values, axis=0)
        outside = (median < self.low[testable]) | (median > self.high[testable])
        # A new subject may also lie outside a narrow range, but seldom by such a factor.
        ratio = np.abs(median) / magnitude
        outside &= (ratio > _MAX_SCALE_RATIO) | (ratio < 1 / _MAX_SCALE_RATIO)
        peak = np.nanmax(np.abs(values), axis=0)
        too_small = len(peak) > 2 and peak.any() and (peak * _MAX_SHRINK_FACTOR < magnitude).all()
        if not too_small and outside.mean() <= 0.5:
            return None
        first = 0 if too_small else outside.argmax()
        index = np.flatnonzero(testable)[first]
        return Issue(
            "model_range_mismatch",
            column=column,
            feature=self.names[index],
            median=median[first],
            expected=[magnitude[first]] if too_small else [self.low[index], self.high[index]],
        )


@dataclass(frozen=True)
class InputRequirements:
    """The properties of a model's training recordings. An empty or None field is unconstrained."""

    #: The electrodes that the model uses.
    electrodes: tuple[str, ...] = ()
    #: The electrodes recorded in training. Others are dropped, as they would change an average.
    recorded: tuple[str, ...] = ()
    #: The user's selection from the new recording's electrodes.
    selected: tuple[str, ...] | None = None
    #: The electrodes whose mean was zero in training; empty for a reference at another site.
    reference: tuple[str, ...] | None = None
    #: Whether the model's extractors apply that reference to EEG with any other.
    rereferences: bool = False
    #: The frequencies in Hz that the model uses, which no filter may have removed.
    passband: FrequencyRange | None = None
    #: Whether it also reads frequencies outside ``passband``, which were filtered in training.
    filtered: bool = False
    #: The accepted range of ``SignalProperties.level_db``; None if the model is scale-invariant.
    level_range_db: tuple[float, float] | None = None
    #: By column of the trial table.
    tables: dict[str, ColumnRanges] = field(default_factory=dict)

    def validate_streams(
        self,
        streams: Mapping[str, Any],
        estimator: SignalPropertyEstimator | None = None,
        *,
        check_ranges: bool = True,
    ) -> tuple[dict[str, Any], dict[str, Issue]]:
        """Return ``streams`` conformed to the training data, and the issue of each rejected one.

        All are keyed by trial-table column; a rejected stream becomes None. ``estimator`` may have
        seen more of the EEG. Calibration fits the amplitudes, so it turns ``check_ranges`` off.
        """
        accepted, issues = dict(streams), {}
        if (eeg := streams.get("eeg")) is not None:
            estimator = estimator or SignalPropertyEstimator().add_samples(eeg)
            properties = estimator.estimate_properties()  # None without a usable second.
            issues["eeg"] = self.find_channel_mismatch(eeg.channels) or (
                properties and self._find_property_mismatch(properties, check_ranges)
            )
            accepted["eeg"] = self._conform_eeg(eeg, properties)
        for column, ranges in self.tables.items():
            if (table := streams.get(column)) is not None:
                issues[column] = ranges.find_mismatch(column, table, check_ranges)
        rejections = {column: issue for column, issue in issues.items() if issue}
        return accepted | dict.fromkeys(rejections), rejections

    def list_missing_electrodes(self, channels: Sequence[str]) -> list[str]:
        """List the ``electrodes`` that are not among ``channels``, or not ``selected``."""
        available = normalize_names(channels) & normalize_names(self.selected or channels)
        return _list_absent(self.electrodes, available)

    def find_channel_mismatch(self, channels: Sequence[str]) -> Issue | None:
        """Run the part of ``validate_streams`` that needs no samples."""
        missing = self.list_missing_electrodes(channels)
        if len(missing) > MAX_MISSING_FRACTION * len(self.electrodes):
            actual, expected = self.selected or list(channels), self.electrodes
            return Issue(
                "model_electrodes_missing", expected=expected, actual=actual, missing=missing
            )
        reference = self.reference or () if self.rereferences else ()
        missing = _list_absent(reference, normalize_names(channels))
        if len(missing) > MAX_MISSING_FRACTION * len(reference):
            names: dict[str, Any] = {"reference": reference, "electrodes": self.recorded}
            return Issue("model_reference_missing", missing=missing, **names)
        return None

    def _find_property_mismatch(self, actual: SignalProperties, check_level: bool) -> Issue | None:
        reference, electrodes = actual.reference, actual.electrodes
        is_fixed = self.reference is not None and not self.rereferences
        expected = normalize_names(self.reference or ())
        if reference and is_fixed and normalize_names(reference) != expected:
            return Issue("model_reference_mismatch", reference=reference, electrodes=electrodes)
        if self.passband:
            (low, high), (min_hz, max_hz) = actual.passband, self.passband
            passbands: dict[str, Any] = {"actual_hz": actual.passband, "expected_hz": self.passband}
            if low > _LOW_CUTOFF_FACTOR * min_hz or high < max_hz - _HIGH_TOLERANCE_HZ:
                return Issue("model_passband_too_narrow", **passbands)
            if self.filtered and ((min_hz > 2 and not low) or high > 2 * max_hz):
                return Issue("model_passband_too_wide", **passbands)
        levels = self.level_range_db
        if check_level and levels and not levels[0] <= actual.level_db <= levels[1]:
            factor = 10 ** ((actual.level_db - np.mean(levels)) / 20)
            return Issue("model_amplitude_mismatch", factor=factor)
        return None

    def _conform_eeg(self, eeg: Eeg, properties: SignalProperties | None) -> Eeg:
        if self.rereferences and properties and len(properties.reference) == 1:
            # The reference electrode is flat, and would be rejected as a bad channel.
            eeg = replace(eeg, data=eeg.data - eeg.data.mean(axis=0))
        retained = normalize_names((*self.recorded, *(self.selected or ())))
        if not self.recorded or not (dropped := _list_absent(eeg.channels, retained)):
            return eeg
        rows = [row for row, name in enumerate(eeg.channels) if name not in dropped]
        return replace(eeg, data=eeg.data[rows], channels=tuple(eeg.channels[row] for row in rows))


def normalize_names(names: Iterable[str]) -> set[str]:
    return {normalize_electrode_name(name).casefold() for name in names}


def _list_absent(names: Iterable[str], available: set[str]) -> list[str]:
    return [name for name in names if normalize_electrode_name(name).casefold() not in available]


@dataclass(frozen=True)
class ValidatingExtractor(BaseExtractor):
    """A model's ``extractor``, preceded by ``validate_streams``, for a trial of another study."""

    extractor: BaseExtractor
    requirements: InputRequirements
    check_ranges: bool = True

    @property
    def reads(self) -> tuple[Stream, ...]:
        return self.extractor.reads

    def __call__(self, *streams: Any, **_: Any) -> Extracted:
        arguments = list(streams)
        validate = partial(self.requirements.validate_streams, check_ranges=self.check_ranges)
        for index, stream in enumerate(map(base.as_stream, self.reads)):
            if isinstance(stream, base.ElectrodeStream | base.TableStream):
                column = base.get_stream_column(stream)
                accepted, rejections = validate({column: streams[index]})
                if rejections:
                    return Extracted(usable=0.0, missing_reason=rejections[column])
                arguments[index] = accepted[column]
        return self.extractor.extract(*arguments)

    def describe_columns(self, table_name: str, extracted: Extracted) -> tuple[Column, ...]:
        return self.extractor.describe_columns(table_name, extracted)

    def describe(self) -> str:
        return self.extractor.describe()
