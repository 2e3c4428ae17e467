"""The names of expressions, emotions and intensities, and their synonyms."""

EXPRESSIONS = (
    "neutral",
    "happiness",
    "sadness",
    "fear",
    "anger",
    "surprise",
    "disgust",
    "contempt",
)
INTENSITIES = ("weak", "moderate", "strong")

_SYNONYMS = {
    "neutral": ("neutrality",),
    "happiness": ("happy", "joy", "joyful"),
    "sadness": ("sad",),
    "fear": ("fearful", "afraid", "scared"),
    "anger": ("angry",),
    "surprise": ("surprised",),
    "disgust": ("disgusted",),
    "contempt": ("contemptuous",),
    "weak": (),
    "moderate": ("ordinary",),
    "strong": (),
    "low": (),
    "high": (),
}
_CANONICAL_LABELS = {
    synonym: name for name, synonyms in _SYNONYMS.items() for synonym in (name, *synonyms)
}


def normalize_label(label: str) -> str:
    """Return the canonical form of a known label (``Happy`` is ``happiness``), else ``label``."""
    text = " ".join(label.split())
    return _CANONICAL_LABELS.get(text.casefold(), text)
