"""The setup of a run (plan, model and sources), and its comparison with the previous run's."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mienwave.acquisition.feeds import Acquisition
from mienwave.errors import InputError
from mienwave.presentation.plan import RATINGS, Plan
from mienwave.presentation.session_log import SessionLog
from mienwave.recordings.eeg import open_eeg

#: JSON values. The keys are stored in session logs and appear in messages.
Setup = dict[str, Any]

_NO_SOURCE: Setup = {"eeg": None, "video": None}
_MAX_VALUE_LENGTH = 60  # Characters.


def describe_setup(plan: Plan, acquisition: Acquisition, model_checksum: str | None) -> Setup:
    emotion_choices = plan.emotions if "emotion" in plan.ratings else {}
    sources = {kind: feed.source for kind, feed in acquisition.feeds.items()}
    setup: Setup = {
        "clips": sorted(clip.name for clip in plan.clips),
        "content of the clip": {clip.name: clip.info.checksum for clip in plan.clips},
        "emotion of the clip": {clip.name: clip.emotion for clip in plan.clips},
        "ratings": [rating for rating in plan.ratings if rating != "emotion"],
        "emotions": [f"{word} ({label})" for word, label in emotion_choices.items()],
        "timing": asdict(plan.timing),
        "consent text": plan.consent,
        "texts": [f"{name} = {text}" for name, text in sorted(plan.text.items())],
        "title": plan.title,
        "online": model_checksum is not None,
        "model": model_checksum,
        "source": _NO_SOURCE | {kind: source.name for kind, source in sources.items()},
        "device": {kind: source.device for kind, source in sources.items()},
    }
    if acquisition.headset:
        setup["electrodes"] = list(acquisition.headset.channels)
        setup["sampling rate"] = round(acquisition.headset.sfreq, 2)
        setup["--unit"] = acquisition.headset.unit
    return setup


def get_last_setup(log: SessionLog, directory: Path) -> Setup:
    """Return the setup of the last run; for a log of version 0.1.0, the recoverable part."""
    run = log["runs"][-1]
    if "setup" in run:
        return dict(run["setup"])
    setup = {
        "clips": sorted(log["order"]),
        "timing": run["timing"],
        "consent text": run["consent_agreed"],
        "online": log["online"],
        "source": _NO_SOURCE | run["sources"],
    }
    for row in log["trials"][-1:]:
        setup["ratings"] = [name for name in row if name in RATINGS and name != "emotion"]
    with suppress(InputError):  # The run had no EEG, or ended before its first sample.
        recording = open_eeg(directory / f"{run['files']}.vhdr")
        setup["electrodes"] = list(recording.channels)
        setup["sampling rate"] = round(recording.sfreq, 2)
    return setup


def compare_setups(previous: Setup, current: Setup) -> dict[str, str]:
    """Describe the difference of each key that both setups have."""
    differences = dict(_iter_differences("", previous, current))
    if "model" in differences:
        differences.pop("online", None)
    return differences


def _iter_differences(name: str, previous: Any, current: Any) -> Iterator[tuple[str, str]]:
    if isinstance(previous, dict) and isinstance(current, dict):
        for key in (key for key in current if key in previous):
            yield from _iter_differences(f"{name} {key}".strip(), previous[key], current[key])
    elif previous == current:
        return
    elif isinstance(previous, list) and isinstance(current, list):
        removed, added = Counter(previous) - Counter(current), Counter(current) - Counter(previous)
        groups = [("now without", removed), ("now with", added)]
        parts = [f"{prefix} {', '.join(map(str, items))}" for prefix, items in groups if items]
        yield name, "; ".join(parts) or "now in another order"
    elif max(len(str(previous)), len(str(current))) > _MAX_VALUE_LENGTH:
        yield name, "differs"
    else:
        yield name, f"was {_format_value(previous)}, is now {_format_value(current)}"


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value in (None, "") else str(value)
