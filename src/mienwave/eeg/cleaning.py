"""The preprocessing that EEG extractors share: reference, channel selection and line noise."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mienwave.eeg.spectrum import (
    DEFAULT_BAND_EDGES,
    NOTCH_HALF_WIDTH_HZ,
    BandEdges,
    BandPower,
    band_power,
    compute_window_starts,
)
from mienwave.errors import InputError
from mienwave.io.samples import Eeg
from mienwave.preprocessing.line_noise import (
    LINE_FREQUENCIES,
    as_frequencies,
    measure_line_noise,
    remove_line_noise,
)
from mienwave.preprocessing.reference import (
    AVERAGE,
    RECORDED,
    get_channel_indices,
    resolve_reference,
    subtract_reference,
)
from mienwave.preprocessing.rejection import is_usable
from mienwave.preprocessing.steps import list_steps, load_step


def as_names(names: str | Sequence[str] | None) -> tuple[str, ...] | None:
    """Convert a sequence of names, or a comma-separated string, to a tuple."""
    if isinstance(names, str):
        names = names.split(",")
    return None if names is None else tuple(name.strip() for name in names)


@dataclass(frozen=True)
class Cleaning:
    """Preprocessing parameters. Re-referencing precedes channel selection.

    Attributes
    ----------
    channels : tuple of str, optional
        The channels to select.
    reference : str, optional
        ``"average"``, ``"recorded"``, or comma-separated electrodes. The default is the recorded
        reference, or the average for samples that were stored without one.
    mains : tuple of float
        The line frequencies in Hz, which are excluded from the bands.
    subtract_line_noise : bool
        Whether line noise is also fitted and subtracted, which prevents its spectral leakage.
    notch_half_width_hz : float
        Frequency bins closer than this to one of ``mains`` are excluded from the bands.
    max_unusable_fraction : float
        A channel with a larger fraction of unusable windows is excluded from the average.
    steps : tuple of str
        The modules of ``preprocessing.steps`` that are applied to each segment first.
    """

    channels: tuple[str, ...] | None = None
    reference: str | None = None
    mains: tuple[float, ...] = LINE_FREQUENCIES
    subtract_line_noise: bool = True
    notch_half_width_hz: float = NOTCH_HALF_WIDTH_HZ
    max_unusable_fraction: float = 0.5
    steps: tuple[str, ...] = field(default_factory=list_steps)

    @classmethod
    def from_options(
        cls,
        channels: str | Sequence[str] | None = None,
        reference: str | None = None,
        mains: float | Sequence[float] | None = LINE_FREQUENCIES,
    ) -> Self:
        """Validate and convert the options of the same names."""
        frequencies = as_frequencies(mains)
        if not all(10 <= frequency <= 1000 for frequency in frequencies):
            raise InputError(f"mains is {mains}. Set 50, 60, or None to keep line noise.")
        return cls(as_names(channels), reference, frequencies)

    @property
    def named_channels(self) -> tuple[str, ...]:
        """The channels named by the options, which are read even if they are not electrodes."""
        by_name = (self.reference or AVERAGE).casefold() not in (AVERAGE, RECORDED)
        return (*(self.channels or ()), *(as_names(self.reference) or () if by_name else ()))

    def apply_steps(self, eeg: Eeg) -> Eeg:
        for name in self.steps:
            eeg = load_step(name).apply_step(eeg)
        return eeg

    def has_average_reference(self, eeg: Eeg) -> bool:
        return resolve_reference(eeg, self.reference) == AVERAGE

    def _select_channels(self, eeg: Eeg) -> list[int] | slice:
        if self.channels is None:
            return slice(None)
        return get_channel_indices(eeg.channels, self.channels)

    def get_channel_names(self, eeg: Eeg) -> tuple[str, ...]:
        """Return the names of the selected channels."""
        return tuple(np.array(eeg.channels)[self._select_channels(eeg)].tolist())

    def summarize_channels(self, eeg: Eeg) -> dict[str, np.ndarray]:
        """Return the selected ``channels`` and their line noise in µV (``hum``), for the report."""
        line_noise = measure_line_noise(eeg)[self._select_channels(eeg)]
        return {"channels": np.array(self.get_channel_names(eeg)), "hum": line_noise}

    def compute_band_power(
        self,
        eeg: Eeg,
        window: float,
        step: float | None = None,
        *,
        spectra: bool = False,
        taper_fraction: float = 1.0,
        band_edges: BandEdges = DEFAULT_BAND_EDGES,
    ) -> BandPower:
        """Compute the band power of the re-referenced, selected channels."""
        reference, rows = resolve_reference(eeg, self.reference), self._select_channels(eeg)
        in_average = None
        if reference == AVERAGE:
            unusable = ~find_usable_windows(eeg, 1.0)
            in_average = unusable.sum(axis=0) <= self.max_unusable_fraction * len(unusable)
        data = subtract_reference(eeg, reference, in_average)
        bands = band_power(
            replace(eeg, data=data[rows], channels=self.get_channel_names(eeg)),
            window,
            step,
            mains=self.mains,
            subtract_hum=self.subtract_line_noise,
            spectra=spectra,
            taper_share=taper_fraction,
            bands=band_edges,
            notch_half_width_hz=self.notch_half_width_hz,
        )
        if reference != RECORDED:  # Re-referencing gives a flat channel the reference's signal.
            bands.power[~find_usable_windows(eeg, window, step)[:, rows]] = np.nan
        return bands

    def rereference_window(self, eeg: Eeg) -> Eeg:
        """Re-reference one window from its own samples only. An unusable channel becomes NaN."""
        usable, reference = is_usable(eeg.data), resolve_reference(eeg, self.reference)
        if reference == AVERAGE and usable.sum() < 2:
            usable[:] = False
        masked = replace(eeg, data=np.where(usable[:, None], eeg.data, np.nan))
        data = subtract_reference(masked, reference, usable)[self._select_channels(eeg)]
        return Eeg(data, eeg.sfreq, self.get_channel_names(eeg), eeg.start)

    def remove_line_noise(self, windows: np.ndarray, sfreq: float) -> np.ndarray:
        return remove_line_noise(windows, sfreq, self.mains if self.subtract_line_noise else ())

    def describe(self) -> str:
        sentences = [load_step(name).DESCRIPTION for name in self.steps]
        if self.channels:
            sentences.append(f"Only {', '.join(self.channels)} were used.")
        if self.reference and self.reference.casefold() != RECORDED:
            target = "the average" if self.reference.casefold() == AVERAGE else self.reference
            sentences.append(f"The EEG was re-referenced to {target}.")
        if self.mains:
            frequencies = " and ".join(f"{frequency:g}" for frequency in self.mains)
            method = "subtracted by least squares" if self.subtract_line_noise else "excluded"
            sentences.append(f"Line noise at {frequencies} Hz was {method}.")
        return " ".join(sentences)


def find_usable_windows(eeg: Eeg, window: float, step: float | None = None) -> np.ndarray:
    """Return ``is_usable`` for sliding windows, shape (n_windows, n_channels)."""
    length, starts = compute_window_starts(eeg.data.shape[1], eeg.sfreq, window, step)
    if not len(starts):
        return np.zeros((0, len(eeg.data)), dtype=bool)
    view = sliding_window_view(eeg.data, length, axis=1)
    return np.array([is_usable(channel[starts]) for channel in view]).T
