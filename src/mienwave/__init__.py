"""Recognise emotion from face video and EEG together, and score it honestly."""

import lazy_loader

__version__ = "0.2.0"

# The names are listed in __init__.pyi and imported on first use, which keeps start-up short.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
