"""Decode triggers from a channel, a table column or a marker stream.

Each sample of a trigger channel has a level. A trigger is a transition to a code, so a sustained
code is one trigger, and the idle level is none.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mienwave.issues import Issue

_TRIGGER_LABEL = re.compile(
    r"(eeg)?(status|sti\d+|stim(ulus|ulation)?s?|(hardware|ttl)?(trig(ger)?|trg|marker|mark|mrk)s?"
    r"|events?|ttl)(channel|column|code|id|value(int)?|hardware|name|label)?\d*"
)
_DIGITAL_INPUT_LABEL = re.compile(r"digital.*|di[no]?\d+|sync|photo.*")
_TIME_LABEL = re.compile(r"time|stamp|date|onset|latency|duration|index", re.I)
_VALUE_LABEL = re.compile(r"value|code|marker|trigger|event|label", re.I)
EMPTY_CODES = ("", "0", "nan", "none")
#: Stimulus programs send pulses of 1 to 100 ms. A level that lasts longer than this is a state.
_MAX_PULSE_S = 0.25
#: A channel that changes at this fraction of its samples carries an analogue signal.
_ANALOGUE_CHANGE_FRACTION = 0.25


class Trigger(NamedTuple):
    sample: int
    name: str


@dataclass(frozen=True)
class TriggerChannel:
    """A channel or column that may contain triggers: numbers or strings, sampled at ``sfreq``."""

    label: str
    values: np.ndarray
    sfreq: float


def _normalize_label(label: str) -> str:
    return re.sub(r"[\W_]", "", label.lower())


def is_trigger_label(label: str) -> bool:
    """Return True if ``label`` names a channel or column of trigger codes."""
    return bool(_TRIGGER_LABEL.fullmatch(_normalize_label(label)))


def is_trigger_candidate(label: str) -> bool:
    """Return True for a trigger label, or a digital input or photodiode that may act as one."""
    return is_trigger_label(label) or bool(_DIGITAL_INPUT_LABEL.fullmatch(_normalize_label(label)))


def format_trigger_code(value: object) -> str:
    """Return the canonical string of a code: ``11.0`` is ``11``."""
    if isinstance(value, str):
        return re.sub(r"^(-?\d+)\.0*$", r"\1", value.strip())
    return f"{value:.10g}"


def _as_levels(values: np.ndarray) -> np.ndarray:
    """Return numeric ``values`` with 0 for non-finite ones, and others as strings ("" if empty)."""
    if values.dtype.kind not in "fiub":
        unique_values, inverse = np.unique(values.astype(str), return_inverse=True)
        codes = map(format_trigger_code, unique_values)
        names = ["" if code.lower() in EMPTY_CODES else code for code in codes]
        return np.array(names, dtype=object)[inverse]
    return np.nan_to_num(values, posinf=0, neginf=0) if values.dtype.kind == "f" else values


def _find_run_starts(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.r_[len(values) > 0, values[1:] != values[:-1]])


def _find_modal_run(levels: np.ndarray, lengths: np.ndarray) -> int:
    """Return the index of the first run of the level with the longest total duration."""
    _, first, inverse = np.unique(levels, return_index=True, return_inverse=True)
    return int(first[np.bincount(inverse, lengths).argmax()])


def find_triggers(channel: TriggerChannel) -> tuple[list[Trigger], list[Issue]]:
    """Return each code with its first sample, and issues for the transitions that are unused."""
    label, sfreq, values = channel.label, channel.sfreq, _as_levels(channel.values)
    starts, sample_count = _find_run_starts(values), len(values)
    name, levels = label or "Status", values[starts]
    if len(starts) > max(50, _ANALOGUE_CHANGE_FRACTION * (sample_count - starts[:1].sum())):
        return [], [Issue("analogue_trigger_channel", channel=name)]
    if levels.dtype == object:
        return [Trigger(int(i), text) for i, text in zip(starts, levels, strict=True) if text], []
    if len(starts) < 2:
        return [], []
    if _DIGITAL_INPUT_LABEL.fullmatch(_normalize_label(label)):
        return [], [Issue("unused_digital_input", channel=name, count=len(starts) - 1)]

    levels, lengths = levels.astype(float), np.diff(starts, append=sample_count)
    modal_level = levels[_find_modal_run(levels, lengths)]
    is_integer = bool((levels % 1 == 0).all() and np.abs(levels).max() < 2**32)
    high_byte, low_byte = divmod(modal_level, 256)
    has_high_bits = modal_level > 0xFF and (low_byte == 0 or high_byte % 256 == 0xFF)
    if is_integer and (_normalize_label(label) in ("status", "") or has_high_bits):
        return _decode_port(name, levels.astype(np.int64) & 0xFFFF, starts, sample_count, sfreq)
    idle_level = modal_level if _is_idle_level(modal_level, levels, lengths, sfreq) else 0
    return _build_triggers(np.where(levels == idle_level, 0, levels), starts), []


def _is_idle_level(level: float, levels: np.ndarray, lengths: np.ndarray, sfreq: float) -> bool:
    """Return True if non-zero ``level`` is interrupted only by pulses, unlike a sustained code."""
    pulses = lengths[levels != level]
    return bool(levels.all() and (not len(pulses) or np.median(pulses) <= _MAX_PULSE_S * sfreq))


def _build_triggers(levels: np.ndarray, starts: np.ndarray) -> list[Trigger]:
    runs = _find_run_starts(levels)
    return [Trigger(int(starts[i]), format_trigger_code(levels[i])) for i in runs if levels[i]]


def _decode_port(
    name: str, levels: np.ndarray, starts: np.ndarray, sample_count: int, sfreq: float
) -> tuple[list[Trigger], list[Issue]]:
    """Decode 16 input bits. BioSemi pulls unused ones high (biosemi.com/faq/trigger_signals.htm).

    Stimulus programs drive the low eight bits, and rarely more. Response keys use the others.
    """
    lengths = np.diff(starts, append=sample_count)
    low_byte, high_byte = levels & 0xFF, levels & 0xFF00
    idle_bits = int(high_byte[_find_modal_run(high_byte, lengths)])
    # If some inputs are pulled high, any high bit that changes independently is a key. Otherwise it
    # may be a code such as 256, and is a key only if it changes during another code.
    is_independent = (np.diff(low_byte) == 0) & ((low_byte[1:] != 0) | bool(idle_bits))
    button_bits = int(np.bitwise_or.reduce((high_byte[1:] ^ high_byte[:-1])[is_independent]))
    codes = levels & ~(idle_bits | button_bits)
    runs = _find_run_starts(codes)
    codes, code_starts = codes[runs], starts[runs]
    lengths = np.diff(code_starts, append=sample_count)
    modal_code = codes[_find_modal_run(codes, lengths)]
    if _is_idle_level(modal_code, codes, lengths, sfreq):
        is_pulled_high = (codes & modal_code == modal_code).all()
        codes = codes & ~modal_code if is_pulled_high else np.where(codes == modal_code, 0, codes)
    # The inputs do not all switch within one sample, so a code's edges can be partial codes.
    stable_codes = np.r_[0, np.where(lengths > 1, codes, 0), 0]
    is_transient = (lengths == 1) & (
        (codes & ~stable_codes[:-2] == 0) | (codes & ~stable_codes[2:] == 0)
    )
    triggers = _build_triggers(np.where(is_transient, 0, codes), code_starts)
    if button_bits and not idle_bits:
        return sorted(triggers + _build_triggers(levels & button_bits, starts)), []
    inputs = [bit + 1 for bit in range(16) if button_bits >> bit & 1]
    return triggers, [Issue("unused_trigger_inputs", channel=name, inputs=inputs)] if inputs else []


def find_stream_triggers(
    name: str, labels: Sequence[str], samples: np.ndarray, sfreq: float
) -> tuple[list[Trigger], list[Issue]]:
    """Decode a dedicated marker stream, such as LSL's, of shape (n_samples, n_channels).

    ``labels`` may be empty; timestamp channels are ignored. With ``sfreq`` above 0, each channel is
    decoded by ``find_triggers``. With 0, each sample is one marker. ``name`` is for messages.
    """
    columns = list(range(samples.shape[1]))
    labels = [*labels, *[""] * len(columns)]
    columns = [c for c in columns if not _is_time_channel(labels[c], samples[:, c])] or columns[:1]
    columns.sort(key=lambda column: not _VALUE_LABEL.search(labels[column]))
    if sfreq:
        results = [
            find_triggers(TriggerChannel(f"{name} {labels[c]}".strip(), samples[:, c], sfreq))
            for c in columns
        ]
        triggers = sorted({trigger for items, _ in results for trigger in items})
        return triggers, [issue for _, items in results for issue in items]
    triggers, unused = [], set()
    for index, row in enumerate(samples[:, columns].tolist()):
        names = dict(zip(columns, map(format_trigger_code, row), strict=True))
        filled = [c for c in columns if names[c].lower() not in EMPTY_CODES]
        unused.update(filled[1:])
        # In an irregular stream, 0 is a valid code.
        if (text := names[(filled or columns)[0]]) not in ("", "nan"):
            triggers.append(Trigger(index, text))
    channels = [labels[column] or f"channel {column + 1}" for column in sorted(unused)]
    issues = [Issue("unused_marker_channels", stream=name, channels=channels)] if unused else []
    return triggers, issues


def _is_time_channel(label: str, values: np.ndarray) -> bool:
    if label:
        return bool(_TIME_LABEL.search(label))
    with suppress(ValueError):
        numbers = values.astype(float)
        rising = len(numbers) > 1 and (np.diff(numbers) > 0).all() and (numbers % 1).any()
        return bool(rising or (numbers > 1e9).all())
    return False
