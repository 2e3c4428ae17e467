"""Base classes of EEG and video sources."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mienwave.acquisition.clock import AcquisitionClock, SampleGrid
from mienwave.errors import InputError, emit_warning
from mienwave.io.eeg.channels import ChannelKind, classify_channels
from mienwave.io.eeg.recording import (
    EegRecording,
    RawRecording,
    get_microvolt_scale,
    make_array_loader,
)
from mienwave.io.samples import Eeg

#: The time within which a device must respond when it is opened.
CONNECT_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class Frame:
    """An upright video frame: BGR for display and recording, greyscale for face detection."""

    time: float
    colour: np.ndarray
    grey: np.ndarray


class Source[Item: (Eeg, Frame)]:
    """A device or a replayed file. A device can be reopened after ``close``."""

    name: str
    device = ""  # Distinguishes devices of the same name; set by ``open`` where available.
    is_replay = False  # A file is never lost, and none of its data may be dropped.
    simulated = False  # True if the signal does not come from the participant.
    duration = math.inf  # Seconds.

    def open(self) -> None:
        """Connect, or raise ``InputError`` with the cause and the remedy."""
        raise NotImplementedError

    def read(self, clock: AcquisitionClock) -> list[Item]:
        """Block briefly for new items. Raise ``EOFError`` at the end, other errors if lost."""
        raise NotImplementedError

    def flush_pending(self) -> list[Item]:
        """Return the buffered items after the connection has ended."""
        return []

    def close(self) -> None:
        """Release the device, if it is open."""


class EegSource(Source[Eeg]):
    """A source whose ``sfreq`` and ``channels`` are set by ``open``."""

    sfreq: float = 0.0
    channels: tuple[str, ...] = ()
    #: The ``unit`` option, if specified.
    unit: str | None = None


def select_channels(recording: EegRecording, extra_channels: Sequence[str]) -> tuple[str, ...]:
    """Return the electrode names, followed by other channels listed in ``extra_channels``."""
    non_electrodes = (*recording.peripheral, *recording.ignored)
    requested = {name.casefold() for name in extra_channels}
    return (*recording.channels, *(name for name in non_electrodes if name.casefold() in requested))


class Headset(EegSource):
    """An EEG device. Subclasses call ``configure_channels`` in ``open``."""

    #: The lag in seconds above which samples may follow a gap. The default suits arrival times.
    tolerance = 0.2
    #: The ``rename`` and ``channels`` options.
    rename: Sequence[str] | None = None
    picks: Sequence[str] | None = None
    #: Non-electrode channels to include if present.
    extra_channels: Sequence[str] = ()

    _device_channels: tuple[str, ...] = ()
    _grid: SampleGrid | None = None

    def pull_chunk(self) -> tuple[np.ndarray, np.ndarray]:
        """Return new samples, shape (n_channels, n_samples), and their timestamps."""
        raise NotImplementedError

    def configure_channels(
        self,
        sfreq: float,
        names: tuple[str, ...],
        declared_kinds: Sequence[ChannelKind | None] | None = None,
        scales: Sequence[float] | None = None,
    ) -> None:
        """Store the channel layout, or verify it after a reconnect.

        ``declared_kinds`` is passed to ``classify_channels``. ``scales`` is in µV per device unit.
        """
        if self._device_channels:
            if (sfreq, names) != (self.sfreq, self._device_channels):
                raise InputError(f"{self.name} reconnected with other channels or another rate")
            return
        # Select and rename channels as for a file, using a recording of the channel indices.
        ones, indices = np.ones(len(names)), np.arange(len(names), dtype=np.float32)[:, None]
        kinds = classify_channels(names, declared_kinds)
        raw = RawRecording(sfreq, 1, names, kinds, ones.tolist(), make_array_loader(indices))
        recording = EegRecording(self.name, raw, rename=self.rename, channels=self.picks)
        for issue in recording.file_issues:
            emit_warning(issue)
        channels = select_channels(recording, self.extra_channels)
        self._channel_indices = recording.read(channels=channels or None).data[:, 0].astype(int)
        unit_scale = get_microvolt_scale(self.unit) if self.unit else None
        self._scales = (ones * (unit_scale or scales or 1.0))[self._channel_indices, None]
        self.sfreq, self.channels, self._device_channels = sfreq, channels, names

    def read(self, clock: AcquisitionClock) -> list[Eeg]:
        data, timestamps = self.pull_chunk()
        if not self._grid or self._grid.clock is not clock:
            self._grid = SampleGrid(clock, self.sfreq, self.channels)
        self._grid.tolerance = self.tolerance
        return self._grid.align_samples(data[self._channel_indices] * self._scales, timestamps)

    def flush_pending(self) -> list[Eeg]:
        return self._grid.flush_pending() if self._grid else []
