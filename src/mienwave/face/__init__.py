"""Face detection and tracking in video, and the measurement of expressions and movements."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
