"""BrainFlow's files, which have no header: the board determines each column's content."""

import re
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from mienwave.errors import InputError, import_optional_module
from mienwave.io.eeg.channels import classify_channel
from mienwave.io.eeg.headsets import CYTON_RAILS, MUSE_CHANNELS, ColumnLayout, make_numbered_names
from mienwave.io.tables.columns import ColumnReader


@dataclass(frozen=True)
class BoardDescription:
    """The row layout of a board's live data, which is also the column layout of its files."""

    id: int
    sfreq: float
    row_count: int
    timestamp_row: int
    marker_row: int
    signals: dict[int, str]  # The names of the electrode, EMG and EOG rows.
    rails: tuple[float, float] | None = None  # The amplifier's saturation limits.
    counter_row: int = 0
    microvolt_scale: float = 1.0  # Microvolts per stored unit.


def _make_channel_names(count: int) -> dict[int, str]:
    return make_numbered_names(range(1, count + 1))


_GALEA_CHANNELS = (
    "EMG1 EMG2 EMG3 EMG4 EOG1 EOG2 EMG5 EMG6 F1 F2 C3 C4 P3 P4 O1 O2 Cz Pz X1 X2 X3 X4 X5 X6"
)
_BOARDS = {
    "cyton": BoardDescription(0, 250, 24, 22, 23, _make_channel_names(8), CYTON_RAILS),
    "cyton_daisy": BoardDescription(2, 125, 32, 30, 31, _make_channel_names(16), CYTON_RAILS),
    "ganglion": BoardDescription(1, 200, 15, 13, 14, _make_channel_names(4)),
    "galea": BoardDescription(3, 250, 29, 27, 28, dict(enumerate(_GALEA_CHANNELS.split(), 1))),
    "muse_2": BoardDescription(38, 256, 8, 6, 7, dict(enumerate(MUSE_CHANNELS, 1))),
    "muse_s": BoardDescription(39, 256, 8, 6, 7, dict(enumerate(MUSE_CHANNELS, 1))),
    "synthetic": BoardDescription(-1, 250, 32, 30, 31, _make_channel_names(16)),
}


def normalize_board_name(board: str) -> str:
    """Return a canonical name: ``Cyton Daisy`` and ``CYTON_DAISY_BOARD`` are ``cyton_daisy``."""
    return re.sub(r"(?<=\w)[\s-]+", "_", board.strip().lower()).removesuffix("_board")


def import_board_shim(purpose: str) -> ModuleType:
    return import_optional_module("brainflow.board_shim", extra="live", purpose=purpose)


def detect_board(table: ColumnReader) -> str | None:
    """Return the only board that matches the column count, Unix timestamps and sampling rate."""
    # Other vendors' boards write a Muse's eight columns at nearly its rate, so 8 is ambiguous.
    width = len(table.names)
    rates = {name: board.sfreq for name, board in _BOARDS.items() if board.row_count == width != 8}
    if any(table.names) or not rates:
        return None
    table.load_columns([width - 2])
    timestamps = table.parse_numbers(width - 2)
    timestamps = timestamps[timestamps > 1e9]
    if 2 * len(timestamps) <= len(table.row_numbers):
        return None
    steps = np.diff(timestamps)
    span = steps[np.abs(steps) < 2].sum()
    names = [name for name, rate in rates.items() if abs(len(steps) / rate - span) < 0.5 + span / 5]
    return names[0] if len(names) == 1 else None


def describe_board(name: str | int) -> BoardDescription:
    """Describe a board given by name or id. Common boards do not require BrainFlow."""
    key = normalize_board_name(str(name))
    matches = (board for label, board in _BOARDS.items() if key in (label, str(board.id)))
    return next(matches, None) or _query_brainflow(key)


def build_board_layout(table: ColumnReader, name: str) -> ColumnLayout:
    try:
        board = describe_board(name)
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from error
    if board.row_count != len(table.names):
        raise InputError(
            f"{table.path} has {len(table.names)} columns, but the board {name!r} writes "
            f"{board.row_count}. Check which board recorded it."
        )
    kinds = {row: classify_channel(label) for row, label in board.signals.items()}
    return ColumnLayout(
        board.signals,
        board.sfreq,
        board.timestamp_row,
        board.counter_row,
        board.marker_row,
        rails=board.rails,
        scales=dict.fromkeys(board.signals, board.microvolt_scale),
        kinds={row: kind for row, kind in kinds.items() if kind == "peripheral"},
    )


def _query_brainflow(key: str) -> BoardDescription:
    builtin_names = ", ".join(_BOARDS)
    shim = import_board_shim(f"A board other than {builtin_names}")
    ids = {normalize_board_name(member.name): member.value for member in shim.BoardIds}
    try:
        board_id = ids[key] if key in ids else int(key)
        description = shim.BoardShim.get_board_descr(board_id)
        board_name = shim.BoardIds(board_id).name
        columns, labels = description["eeg_channels"], description.get("eeg_names", "").split(",")
        has_labels = len(labels) == len(columns) and all(labels)
        return BoardDescription(
            board_id,
            description["sampling_rate"],
            description["num_rows"],
            description["timestamp_channel"],
            description["marker_channel"],
            dict(zip(columns, labels, strict=True)) if has_labels else make_numbered_names(columns),
            CYTON_RAILS if board_name.startswith("CYTON") else None,
            description.get("package_num_channel", 0),
            # BrainFlow documents µV, but passes on the volts of ANT Neuro's driver.
            1e6 if board_name.startswith("ANT_NEURO") else 1.0,
        )
    except (ValueError, KeyError, shim.BrainFlowError) as error:
        raise InputError(
            f"BrainFlow could not describe an EEG board {key!r} ({error}). Set board to an id, "
            f"or a name such as {builtin_names}."
        ) from error
