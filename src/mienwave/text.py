"""Format counts, lists, p-values and method names for messages."""

from collections.abc import Iterable

SIGNIFICANCE_LEVEL = 0.05

_METHOD_DISPLAY_NAMES = {
    "eeg": "EEG",
    "fused": "fusion",
    "sum": "sum rule",
    "rules": "production rules",
}


def format_count(number: int, singular: str, plural: str = "") -> str:
    return f"{number} {singular if number == 1 else plural or singular + 's'}"


def format_list(items: Iterable[str], conjunction: str = "and") -> str:
    """Join items as in ``a, b and c``."""
    *leading_items, last_item = items
    return f"{', '.join(leading_items)} {conjunction} {last_item}" if leading_items else last_item


def to_sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_p_value(p_value: float) -> str:
    if p_value < 0.001:
        return "p < 0.001"
    rounded = f"{p_value:.2g}"
    return (
        f"p < {SIGNIFICANCE_LEVEL}"
        if p_value < SIGNIFICANCE_LEVEL <= float(rounded)
        else f"p = {rounded}"
    )


def format_method_name(method: str) -> str:
    """Return the display name of a signal or fusion method; a custom signal's is unchanged."""
    return _METHOD_DISPLAY_NAMES.get(method, method)
