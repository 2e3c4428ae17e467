"""A NeuroSky headset on a serial port, which includes Bluetooth connections."""

import time
from collections import deque
from typing import Any

import numpy as np

from mienwave.acquisition.source import CONNECT_TIMEOUT_S, Headset
from mienwave.errors import InputError, import_optional_module
from mienwave.io.eeg.thinkgear import CHANNEL, SFREQ, ThinkGearParser

#: The baud rates of Bluetooth and wired headsets, and of the MindWave's USB dongle.
_BAUD_RATES = (57_600, 115_200)
_BAUD_PROBE_S = 1.25  # Slightly longer than the interval between status packets.
_STANDBY_PACKET = b"\xaa\xaa\x03\xd4\x01\x00\x2a"  # Sent by a dongle without a headset.
_CONNECT_COMMAND = b"\xc2"  # Makes the dongle connect to any headset.
_SEARCH_TIMEOUT_S = 10.0


def list_ports() -> list[tuple[str, str]]:
    purpose = "Listing serial ports"
    ports = import_optional_module("serial.tools.list_ports", extra="live", purpose=purpose)
    infos = sorted(ports.comports())
    return [(f"thinkgear:{info.device}", f"serial port: {info.description}") for info in infos]


class ThinkGear(Headset):
    """Packets have no timestamps, so samples are timestamped on arrival."""

    def __init__(self, port: str) -> None:
        self._serial = import_optional_module("serial", extra="live", purpose="A ThinkGear headset")
        if not port:
            raise InputError("Specify the port, as in thinkgear:COM4. See `mienwave devices`.")
        self.name, self._address = f"thinkgear:{port}", port
        self._port: Any = None
        self._baud_rates = deque(_BAUD_RATES)  # The last working rate stays first.

    def open(self) -> None:
        self._parser = ThinkGearParser()
        try:
            baud_rate = self._baud_rates[0]
            self._port = self._serial.Serial(self._address, baud_rate, timeout=0.04, exclusive=True)
            self._detect_baud_rate()
        except OSError as error:
            raise InputError(
                f"{self.name} cannot be opened ({error}). Switch the headset on, pair it, close "
                "other programs that use it, and see `mienwave devices`."
            ) from error
        if not self._parser.n_samples:
            raise InputError(
                f"{self.name} sends no raw ThinkGear samples. Check that it is the headset's port, "
                "and that the headset is on and sends at 57,600 baud, or 115,200 through a dongle."
            )
        self.configure_channels(SFREQ, (CHANNEL,))

    def _detect_baud_rate(self) -> None:
        """Cycle through the baud rates until samples arrive, waking a dongle in standby."""
        deadline = time.perf_counter() + CONNECT_TIMEOUT_S
        while time.perf_counter() < deadline:
            received = self._wait_for_samples(_BAUD_PROBE_S)
            # Write only to a dongle: the same bytes could change a headset's mode.
            if not self._parser.n_samples and _STANDBY_PACKET in received:
                self._port.write(_CONNECT_COMMAND)
                self._wait_for_samples(_SEARCH_TIMEOUT_S)
            if self._parser.n_samples:
                return
            self._baud_rates.rotate()
            self._port.baudrate = self._baud_rates[0]

    def _wait_for_samples(self, timeout_s: float) -> bytes:
        all_bytes, deadline = b"", time.perf_counter() + timeout_s
        while not self._parser.n_samples and time.perf_counter() < deadline:
            chunk = self._port.read(2**16)
            self._parser.parse_bytes(chunk)
            all_bytes += chunk
        return all_bytes

    def pull_chunk(self) -> tuple[np.ndarray, np.ndarray]:
        received = self._port.read(2**16)
        timestamp = time.perf_counter()
        samples = self._parser.parse_bytes(received).microvolts
        return samples[None], np.full(len(samples), timestamp)

    def close(self) -> None:
        if self._port:
            self._port.close()
