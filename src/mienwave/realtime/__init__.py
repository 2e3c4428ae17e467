"""Live recognition on a sliding window, and the web pages of ``live`` and ``experiment``."""
