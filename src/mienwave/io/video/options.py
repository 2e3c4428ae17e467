"""Parse the options that select a person in a video and an interval of it."""

import math
import re

from mienwave.errors import InputError

PERSON_CHOICES = ("largest", "left", "right", "centre")


def parse_person(person: str) -> str | tuple[float, float]:
    """Return one of ``PERSON_CHOICES``, or a pixel position.

    ``;`` and space also separate X and Y, because a spreadsheet reads ``320,200`` as one number.
    """
    name = person.strip().lower().replace("center", "centre")
    if name in PERSON_CHOICES:
        return name
    try:
        x, y = map(float, re.split(r"\s*[,;\s]\s*", name))
    except ValueError:
        raise InputError(
            f"Unknown person {person!r}. Choose from: {', '.join(PERSON_CHOICES)}, or give a "
            "pixel on the face as X,Y, such as 320,200."
        ) from None
    return x, y


def parse_interval(interval: str | tuple[float, float]) -> tuple[float, float]:
    """Parse ``0:5`` or ``0 to 5``, which a spreadsheet does not convert to a time of day."""
    try:
        bounds = re.split(":|to", interval) if isinstance(interval, str) else interval
        start, end = map(float, bounds)
    except ValueError:
        start = end = math.nan
    if not 0 <= start < end:
        raise InputError(
            f"The baseline {interval!r} is not a valid interval. Give START:END in seconds, as in "
            "0:5, or in a spreadsheet 0 to 5."
        )
    return start, end
