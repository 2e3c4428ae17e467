"""Parse NeuroSky's ThinkGear packets, from a capture file or a serial port."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.eeg.recording import RawRecording, ReaderOptions
from mienwave.io.eeg.timing import describe_gaps
from mienwave.issues import Issue

SUFFIXES = (".bytes", ".bin", ".thinkgear")
SFREQ = 512.0
CHANNEL = "Fp1"  # The sensor rests on the forehead, at about this site.
MICROVOLTS_PER_STEP = 1.8e6 / 4096 / 2000  # 1.8 V over 4096 steps, after a gain of 2000.
NO_CONTACT = 200

_SYNC = b"\xaa\xaa"
_RAW_PACKET = b"\xaa\xaa\x04\x80\x02"
_MAX_PAYLOAD_BYTES = 169


@dataclass(frozen=True)
class SummaryPacket:
    """The headset's once-per-second report, sent after a total of ``sample`` raw samples."""

    sample: int
    poor_signal: int | None = None
    attention: int | None = None
    meditation: int | None = None
    powers: tuple[int, ...] | None = None  # Eight unitless band powers, ascending from delta.


@dataclass
class ParsedPackets:
    """The packets completed by one call of ``parse_bytes``."""

    raw: list[int] = field(default_factory=list)  # Samples in ADC counts.
    has_contact: list[bool] = field(default_factory=list)  # Of the sensor, at each sample.
    #: For each raw packet with a wrong checksum, the number of preceding samples in ``raw``.
    lost_indices: list[int] = field(default_factory=list)
    summaries: list[SummaryPacket] = field(default_factory=list)

    @property
    def microvolts(self) -> np.ndarray:
        """The samples on a uniform grid, with NaN for a corrupt packet or no skin contact."""
        values = np.where(self.has_contact, np.array(self.raw) * MICROVOLTS_PER_STEP, np.nan)
        return np.insert(values.astype(np.float32), self.lost_indices, np.nan)


class ThinkGearParser:
    """Parse a byte stream incrementally. The result is independent of the chunk boundaries."""

    def __init__(self) -> None:
        self.n_samples = 0
        self.checksum_failures = 0
        self.poor_signal = 0
        self._buffer = b""

    @property
    def has_contact(self) -> bool:
        return self.poor_signal < NO_CONTACT

    def parse_bytes(self, data: bytes) -> ParsedPackets:
        buffer, parsed, offset = self._buffer + data, ParsedPackets(), 0
        while (start := buffer.find(_SYNC, offset)) >= 0 and start + 2 < len(buffer):
            length = buffer[start + 2]
            end = start + 4 + length
            if length > _MAX_PAYLOAD_BYTES:
                offset = start + 1
            elif end > len(buffer):
                break
            elif ~sum(payload := buffer[start + 3 : end - 1]) & 0xFF == buffer[end - 1]:
                self._parse_payload(payload, parsed)
                offset = end
            else:
                # The length byte may be corrupt, so the next packet can start inside this one.
                self.checksum_failures += 1
                if buffer.startswith(_RAW_PACKET, start):
                    parsed.lost_indices.append(len(parsed.raw))
                offset = start + 2
        self._buffer = buffer[start if start >= 0 else max(offset, len(buffer) - 1) :]
        return parsed

    def _parse_payload(self, payload: bytes, parsed: ParsedPackets) -> None:
        values: dict[int, bytes] = {}
        offset, extended = 0, False
        while offset + 1 < len(payload):
            code = payload[offset]
            if code == 0x55:
                offset, extended = offset + 1, True
                continue
            start, size = (offset + 2, payload[offset + 1]) if code >= 0x80 else (offset + 1, 1)
            offset = start + size
            if not extended and offset <= len(payload):
                if code == 0x80 and size == 2:
                    parsed.raw.append(int.from_bytes(payload[start:offset], "big", signed=True))
                    parsed.has_contact.append(self.has_contact)
                    self.n_samples += 1
                elif code in (0x02, 0x04, 0x05) or (code == 0x83 and size == 24):
                    values[code] = payload[start:offset]
            extended = False
        if values:
            quality, attention, meditation = (values.get(code, [None])[0] for code in (2, 4, 5))
            self.poor_signal = self.poor_signal if quality is None else quality
            bands = values.get(0x83, b"")
            powers = tuple(int.from_bytes(bands[i : i + 3], "big") for i in range(0, len(bands), 3))
            summary = SummaryPacket(self.n_samples, quality, attention, meditation, powers or None)
            parsed.summaries.append(summary)


def matches_file(path: Path, head: bytes) -> bool:
    parsed = ThinkGearParser().parse_bytes(head)
    return len(parsed.raw) * 16 + len(parsed.summaries) * 64 > len(head) // 2


def open_recording(path: Path, options: ReaderOptions) -> RawRecording:
    limits.check_limit(path, path.stat().st_size, limits.MAX_FILE_BYTES, "bytes", "Split it.")
    parser = ThinkGearParser()
    chunks, summary_indices, has_contact, total, no_contact_count = [], [], [], 0, 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            first_sample = parser.n_samples
            parsed = parser.parse_bytes(block)
            chunks.append(parsed.microvolts)
            summaries = [summary for summary in parsed.summaries if summary.powers]
            counts = np.array([summary.sample - first_sample for summary in summaries], dtype=int)
            has_contact += [summary.poor_signal != NO_CONTACT for summary in summaries]
            lost_counts = np.searchsorted(parsed.lost_indices, counts, "right")
            summary_indices += (total + counts + lost_counts).tolist()
            total += len(chunks[-1])
            no_contact_count += parsed.has_contact.count(False)
    if not parser.n_samples:
        raise InputError(
            f"{path} holds no raw ThinkGear samples. Record at 57,600 baud; slower links carry "
            "only summaries, which can be given as an eeg_table."
        )
    # Packets have no counter, so too few samples between two summaries indicate a loss. The headset
    # restarts its one-second cycle when it regains contact.
    steps = np.ones(total, dtype=np.int64)
    ends = np.array(summary_indices, dtype=np.int64)
    missing = SFREQ - np.diff(ends)
    short = (missing > 8) & (ends[1:] < total) & np.array(has_contact[:-1], dtype=bool)
    np.add.at(steps, ends[1:][short], missing[short].astype(np.int64))
    positions = np.cumsum(steps) - steps[0]
    issues = describe_gaps(positions, SFREQ)
    if parser.checksum_failures:
        issues.append(Issue("checksum_failures", count=parser.checksum_failures))
    if no_contact_count:
        issues.append(Issue("no_skin_contact", duration_s=no_contact_count / SFREQ))
    data = np.concatenate(chunks)[None]
    return RawRecording.from_array(data, SFREQ, [CHANNEL], positions=positions, issues=issues)
