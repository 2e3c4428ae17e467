"""Preprocessed windows of EEG samples, for models that learn their own features."""

from dataclasses import dataclass

import numpy as np

from mienwave.eeg.cleaning import Cleaning
from mienwave.extraction.band_layout import FrequencyRange
from mienwave.extraction.band_power import NO_USABLE_EEG
from mienwave.extraction.base import BaseExtractor, ElectrodeStream, Extracted
from mienwave.io.samples import Eeg, FeatureTable
from mienwave.issues import Issue
from mienwave.preprocessing.filters import FILTER_ORDER, apply_band_pass
from mienwave.preprocessing.rejection import compute_artifact_threshold


@dataclass(frozen=True)
class RawWindowExtractor(BaseExtractor):
    """The table ``windows``, whose values are µV shaped (windows, channels, samples).

    Each window is referenced and filtered from its own samples only. A channel that is unusable
    for most of the trial is NaN. A window with a gap or an artifact in another channel is dropped.
    """

    cleaning: Cleaning
    seconds: float
    step: float | None
    range_hz: FrequencyRange
    min_high_pass_hz: float = 0.5
    filter_order: int = FILTER_ORDER
    #: Four times a channel's median amplitude indicates a blink or a movement, not a rhythm.
    max_variance_ratio: float = 16.0
    min_usable_window_fraction: float = 0.5

    @property
    def reads(self) -> tuple[ElectrodeStream]:
        return (ElectrodeStream(self.cleaning.named_channels),)

    @property
    def preprocessing(self) -> Cleaning:
        return self.cleaning

    @property
    def _passband(self) -> FrequencyRange:
        return max(self.range_hz[0], self.min_high_pass_hz), self.range_hz[1]

    def __call__(self, eeg: Eeg) -> Extracted:
        eeg = eeg.crop(0, eeg.stop)
        length, hop = round(self.seconds * eeg.sfreq), (self.step or self.seconds) * eeg.sfreq
        starts = np.arange(0, max(eeg.data.shape[1] - length + 0.5, 0), hop).round()
        if not len(starts):
            issue = Issue("eeg_shorter_than_window", duration_s=eeg.stop, window_s=self.seconds)
            return Extracted(usable=0.0, missing_reason=issue)
        time = eeg.start + starts / eeg.sfreq
        crops = (eeg.crop(start, start + length / eeg.sfreq) for start in time)
        segments = [self.cleaning.rereference_window(crop) for crop in crops]
        windows = np.array([segment.data for segment in segments])
        windows = self.cleaning.remove_line_noise(windows, eeg.sfreq)
        windows = apply_band_pass(windows, eeg.sfreq, *self._passband, order=self.filter_order)

        variance = windows.var(axis=-1)
        good_channels = np.isfinite(variance).mean(axis=0) > self.min_usable_window_fraction
        limit = compute_artifact_threshold(variance, self.max_variance_ratio, lower_median=False)
        retained = (variance <= limit)[:, good_channels].all(axis=1)
        if not (good_channels.any() and retained.any()):
            return Extracted(usable=0.0, missing_reason=NO_USABLE_EEG)
        windows[:, ~good_channels] = np.nan
        table = FeatureTable(time[retained], windows[retained], segments[0].channels)
        usable = float(retained.mean() * good_channels.mean())
        return Extracted({"windows": table}, self.cleaning.summarize_channels(eeg), usable)

    def describe(self) -> str:
        low, high = self._passband
        return (
            f"{self.cleaning.describe()} The EEG was cut into windows of {self.seconds:g} s, each "
            f"filtered to {low:g}-{high:g} Hz separately; those with gaps, flat lines, clipping or "
            f"{self.max_variance_ratio**0.5:g} times a channel's median amplitude were rejected."
        ).strip()
