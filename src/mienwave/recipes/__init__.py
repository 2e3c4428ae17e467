"""Estimators over trials, with their extraction, cache and saved form."""

from mienwave.lazy_exports import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__file__)
