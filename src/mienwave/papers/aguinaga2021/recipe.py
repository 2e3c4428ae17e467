"""Aguiñaga 2021: expression markers, then ICA, wavelets and a separable network on the EEG."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.utils import gen_batches

from mienwave.errors import InputError
from mienwave.extraction.base import Inputs
from mienwave.extraction.marker_windows import SFREQ, FilteredWindowExtractor
from mienwave.extraction.tables import Tables, align_columns
from mienwave.issues import Issue
from mienwave.models.on_windows import select_common_channels
from mienwave.papers.aguinaga2021.ica import PAPER_ELECTRODES, ElectrodeSelector, SourceFilter
from mienwave.papers.aguinaga2021.marker_recipes import MarkerRecipe
from mienwave.papers.aguinaga2021.network import SeparableNetwork, require_torch
from mienwave.papers.aguinaga2021.wavelets import Wavelets
from mienwave.preprocessing.filters import Rhythms

_WAVELET_LEVELS = 4
_BATCH_SIZE = 256


@dataclass(eq=False, repr=False, kw_only=True)
class Aguinaga2021(MarkerRecipe):
    """The paper's method. Training requires PyTorch; predicting does not.

    Parameters
    ----------
    detector, fps, marker_threshold, hold, rest, window, gap, placement, channels, reference, mains
        As for ``Markers``. The paper's gap is 0.
    alpha, learning_rate, max_epochs
        See ``mienwave.eeg.SeparableNetwork``.

    Examples
    --------
    >>> recipe = Aguinaga2021(gap=0, max_epochs=2)
    >>> mienwave.train("my-study", recipe=recipe).classes
    ('happiness', 'sadness')
    """

    name = "aguinaga2021"
    stored_types = (SourceFilter, ElectrodeSelector, Rhythms, Wavelets, SeparableNetwork)
    is_slow = True
    _extractor_type = FilteredWindowExtractor
    _face_output = "embedding"

    alpha: float = 2e-4
    learning_rate: float = 3e-3
    max_epochs: int = 200

    def check_params(self) -> None:
        super().check_params()
        if not (self.alpha >= 0 and self.learning_rate > 0 and self.max_epochs >= 1):
            raise InputError(
                "Expected alpha >= 0, learning_rate > 0 and max_epochs >= 1; got "
                f"alpha={self.alpha}, learning_rate={self.learning_rate}, "
                f"max_epochs={self.max_epochs}."
            )
        require_torch()

    def _stack_windows(self, windows: list[Tables]) -> np.ndarray:
        """Stack windows as (n_windows, len(channels_), n_samples); missing channels are NaN."""
        parts = [align_columns(window["windows"], self.channels_) for window in windows]
        return np.concatenate(parts, dtype=np.float32)

    def _fit_windows(self, windows: list[Tables], labels: np.ndarray, groups: np.ndarray) -> None:
        self.channels_: tuple[str, ...] = select_common_channels([w["windows"] for w in windows])
        self.chain_ = [
            SourceFilter(self.channels_, random_state=self.random_state),
            ElectrodeSelector(self.channels_),
            Rhythms(SFREQ),
            Wavelets("db4", _WAVELET_LEVELS),
        ]
        features = self._stack_windows(windows)
        for step in self.chain_:
            features = step.fit_transform(features)
        names = ("alpha", "learning_rate", "max_epochs", "random_state")
        network = SeparableNetwork(_WAVELET_LEVELS + 1, **{n: getattr(self, n) for n in names})
        self.network_ = network.fit(features, labels, groups)
        self.curves_ = self.network_.curves_
        present = [name for name in PAPER_ELECTRODES if name in self.channels_]
        if not present:
            self.issues_.append(Issue("paper_electrodes_absent", "note", channels=self.channels_))
        elif len(present) < len(PAPER_ELECTRODES):
            self.issues_.append(Issue("paper_electrodes_incomplete", "note", channels=present))

    def _predict_windows(self, windows: list[Tables]) -> np.ndarray:
        probabilities = np.empty((len(windows), len(self.columns_)))
        for batch in gen_batches(len(windows), _BATCH_SIZE):
            features = self._stack_windows(windows[batch])
            for step in self.chain_:
                features = step.transform(features)
            no_signal = np.isnan(features[:, :, :1]).all(axis=1)
            scores = self.network_.predict_proba(features)
            probabilities[batch] = np.where(no_signal, np.nan, scores)
        return probabilities

    def describe(self, inputs: Inputs, tables: Mapping[str, Collection[str]]) -> str:
        return (
            self._describe_windows(inputs, tables)
            + " Following Aguiñaga et al. (2021), windows were band-passed to 0.2-47 Hz at 128 Hz, "
            "independent components of the training trials that lay mostly outside the paper's 15 "
            "electrodes were removed, and those electrodes were split into five rhythms. Their db4 "
            "coefficients (four levels) and scale variances went into a network of four depthwise "
            "and pointwise blocks, trained with balanced classes and an L2 penalty of "
            f"{self.alpha:g} for at most {self.max_epochs} epochs, and stopped on a quarter of the "
            "training trials. A trial's scores were the mean over its windows."
        )
