"""Render pydantic's validation errors for plans and session logs."""

import reprlib

from pydantic import ValidationError


def format_validation_error(error: ValidationError) -> str:
    """Return a sentence for each invalid key, with its value and the requirement."""
    sentences = []
    for detail in error.errors():
        parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in detail["loc"])
        key = "".join(parts).removeprefix(".")
        if detail["type"] == "value_error":  # Raised by one of our validators.
            sentences.append(f"{key}: {detail['ctx']['error']}".removeprefix(": "))
        elif detail["type"] == "missing":
            sentences.append(f"The key {key} is missing.")
        else:
            value = reprlib.repr(detail["input"])
            sentences.append(f"{key or 'The content'} is {value}. {detail['msg']}.")
    return " ".join(sentences)
