"""EEG band power, covariance and blink detection."""

from mienwave.lazy_exports import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__file__)
