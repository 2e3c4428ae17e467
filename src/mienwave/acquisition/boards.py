"""EEG boards supported by BrainFlow: OpenBCI, Muse, BrainBit and others."""

import time
from typing import Any

import numpy as np

from mienwave.acquisition.source import Headset
from mienwave.errors import InputError, check_choice, emit_warning
from mienwave.io.eeg.boards import describe_board, import_board_shim, normalize_board_name
from mienwave.issues import Issue

# The increment per sample of each board's packet counter, which wraps at 256.
_COUNTER_STEPS = {"synthetic": 1, "cyton": 1, "cyton_daisy": 2}


def list_boards() -> list[tuple[str, str]]:
    import_board_shim("A BrainFlow board")
    return [("brainflow:synthetic", "BrainFlow's simulated board, for testing")]


class BrainFlowBoard(Headset):
    """A board, specified as its name or ID and its settings: ``cyton,serial_port=COM3``.

    Samples are timestamped on arrival, because some boards' timestamps use another clock.
    """

    def __init__(self, description: str) -> None:
        self._shim = shim = import_board_shim("A BrainFlow board")
        board_name, *settings = (part.strip() for part in description.split(","))
        ids = {normalize_board_name(member.name): member.value for member in shim.BoardIds}
        key = normalize_board_name(board_name)
        key = next((name for name, board_id in ids.items() if str(board_id) == key), key)
        self._id = ids[check_choice("BrainFlow board", key, ids)]
        self.name, self._counter_step = f"brainflow:{key}", _COUNTER_STEPS.get(key)
        self.simulated = key in ("synthetic", "playback_file")
        self._settings = shim.BrainFlowInputParams()
        for setting in settings:
            name, _, value = (part.strip() for part in setting.partition("="))
            default = getattr(self._settings, check_choice("setting", name, vars(self._settings)))
            try:
                setattr(self._settings, name, type(default)(value))
            except ValueError:
                raise InputError(f"{self.name}: {name} must be a number; got {value!r}.") from None
        self.device = self._settings.serial_number or self._settings.mac_address
        self._board: Any = None

    def open(self) -> None:
        shim = self._shim
        shim.BoardShim.disable_board_logger()
        try:
            board = shim.BoardShim(self._id, self._settings)
            descriptor = board.get_board_descr(board.get_board_id())
            if "eeg_channels" not in descriptor:
                raise InputError(f"{self.name} has no EEG channels. Specify another board.")
            self._board = board
            board.prepare_session()
            board.start_stream(60 * descriptor["sampling_rate"])
        except shim.BrainFlowError as error:
            raise InputError(
                f"{self.name} cannot be opened ({error}). Switch it on, and set its address, as "
                f"in {self.name},serial_port=COM3 or {self.name},mac_address=..."
            ) from error
        self._board_info, self._last_counter = describe_board(board.get_board_id()), None
        self._configure_board_channels(descriptor.get("eeg_names", ""))

    def _configure_board_channels(self, default_names: str) -> None:
        """Name the channels as in the board's files; ``default_names`` are BrainFlow's."""
        info = self._board_info
        names = tuple(info.signals.values())
        if self._id == self._shim.BoardIds.SYNTHETIC_BOARD:  # Its montage is fixed.
            names = tuple(default_names.split(","))
        elif default_names and names[0] == "EEG 1" and not (self.rename or self.channels):
            issue = Issue("board_montage_unknown", source=self.name, default_names=default_names)
            emit_warning(issue)
        scales = [info.microvolt_scale] * len(names)
        self.configure_channels(float(info.sfreq), names, ["electrode"] * len(names), scales)

    def pull_chunk(self) -> tuple[np.ndarray, np.ndarray]:
        time.sleep(0.04)
        received = np.empty((self._board_info.row_count, 0))
        if self._board.get_board_data_count():
            received = self._board.get_board_data()
        timestamp, data = time.perf_counter(), received[list(self._board_info.signals)]
        if rails := self._board_info.rails:
            data[(data <= rails[0]) | (data >= rails[1])] = np.nan
        if (step := self._counter_step) and data.size:  # Insert NaN for the lost samples.
            counter = received[0].astype(int)
            previous = counter[0] - step if self._last_counter is None else self._last_counter
            lost_counts = np.maximum(np.diff(counter, prepend=previous) % 256 // step - 1, 0)
            data = np.insert(data, np.arange(len(counter)).repeat(lost_counts), np.nan, axis=1)
            self._last_counter = counter[-1]
        return data, np.full(data.shape[1], timestamp)

    def close(self) -> None:
        board, self._board = self._board, None
        if board and board.is_prepared():
            board.release_session()
