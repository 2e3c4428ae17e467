"""Write small recordings in the formats that headsets and recorders use."""

import struct
from fractions import Fraction

import av
import numpy as np

UNIX = 1.7e9
MUSE = ("TP9", "AF7", "AF8", "TP10")


def make_sine(seconds, sfreq, amplitude=20.0, hertz=10.0):
    return amplitude * np.sin(2 * np.pi * hertz * np.arange(round(seconds * sfreq)) / sfreq)


def make_noise(channels, samples, seed=0):
    return np.random.default_rng(seed).normal(0, 20, (channels, samples)).round(3)


def make_muse_lines(data, times=None):
    """Return the lines of a muselsl file, including its header."""
    times = UNIX + np.arange(data.shape[1]) / 256 if times is None else times
    rows = (
        ",".join(f"{v:.3f}" for v in (t, *row, 7)) for t, row in zip(times, data.T, strict=True)
    )
    return ["timestamps,TP9,AF7,AF8,TP10,Right AUX", *rows]


def write_lines(path, lines):
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def write_edf(path, names, data, sfreq, *, unit="uV", status=(), notes=None):
    """Write EDF or BDF in records of one second.

    ``status`` pairs labels with codes, which are stored as they are. ``notes`` gives each record's
    annotation bytes, and makes the file discontinuous.
    """
    width = 3 if path.suffix == ".bdf" else 2
    top = 2 ** (8 * width - 1)
    limit = 2048 if width == 2 else 262144
    records = len(data[0]) // sfreq
    labels = [*names, *(label for label, _ in status)]
    digital = np.array([*np.rint(np.array(data) * top / limit), *(codes for _, codes in status)])
    signals = [(label, unit, -limit, limit - limit / top, sfreq) for label in names]
    signals += [(label, "Boolean", -top, top - 1, sfreq) for label in labels[len(names) :]]
    signals += [("EDF Annotations", "", -1, 1, 32)] * (notes is not None)

    def encode_fields(size, values):
        return b"".join(str(value)[:size].ljust(size).encode() for value in values)

    label, units, low, high, counts = zip(*signals, strict=True)
    blank, n = [""] * len(signals), len(signals)
    head = (b"\xffBIOSEMI" if width == 3 else b"0       ") + b" " * 160 + b"01.01.2000.00.00"
    head += encode_fields(8, [256 * (n + 1)]) + encode_fields(44, ["EDF+D" if notes else ""])
    head += (
        encode_fields(8, [records, 1])
        + encode_fields(4, [n])
        + encode_fields(16, label)
        + encode_fields(80, blank)
    )
    head += encode_fields(8, [*units, *low, *high, *[-top] * n, *[top - 1] * n]) + encode_fields(
        80, blank
    )
    head += encode_fields(8, counts) + encode_fields(32, blank)
    body = digital[:, : records * sfreq].astype("<i4").reshape(len(labels), records, sfreq)
    body = np.ascontiguousarray(body.transpose(1, 0, 2)).view(np.uint8).reshape(records, -1, 4)
    parts = [record[:, :width].tobytes() for record in body]
    if notes:
        parts = [part + note.ljust(64, b"\0") for part, note in zip(parts, notes, strict=True)]
    path.write_bytes(head + b"".join(parts))
    return path


def write_xdf(path, *streams):
    """Each stream is (name, type, rate, timestamps, rows), and may end with its channels' XML."""

    def encode_chunk(tag, content):
        return b"\x04" + struct.pack("<IH", len(content) + 2, tag) + content

    parts = [b"XDF:", encode_chunk(1, b"<?xml version='1.0'?><info><version>1.0</version></info>")]
    for number, (name, kind, rate, stamps, rows, *described) in enumerate(streams, 1):
        key, text = struct.pack("<I", number), isinstance(rows, list)
        header = (
            f"<info><name>{name}</name><type>{kind}</type><nominal_srate>{rate}</nominal_srate>"
            f"<channel_count>{1 if text else rows.shape[1]}</channel_count><channel_format>"
            f"{'string' if text else 'float32'}</channel_format><desc><channels>"
            f"{''.join(described)}</channels></desc></info>"
        )
        values = [
            bytes([1, len(row)]) + row.encode() if text else row.astype("<f4").tobytes()
            for row in rows
        ]
        samples = [struct.pack("<Bd", 8, t) + v for t, v in zip(stamps, values, strict=True)]
        parts.append(encode_chunk(2, key + header.encode()))
        for first in range(0, len(samples), 1000):
            block = samples[first : first + 1000]
            parts.append(
                encode_chunk(3, key + b"\x04" + struct.pack("<I", len(block)) + b"".join(block))
            )
        parts += [
            encode_chunk(4, key + struct.pack("<dd", stamps[0], 0)),
            encode_chunk(6, key + b"<info/>"),
        ]
    path.write_bytes(b"".join(parts))
    return path


def make_thinkgear_packet(*payload):
    """Return one ThinkGear packet."""
    return bytes([0xAA, 0xAA, len(payload), *payload, ~sum(payload) & 0xFF])


def write_video(path, frames, fps=10):
    """Write grey images of one size as Motion JPEG, whatever the container."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mjpeg", rate=Fraction(fps), options={"qmax": "2"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape
        stream.codec_context.pix_fmt = "yuvj420p"
        for image in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="gray")))
        container.mux(stream.encode())
    return path


def make_plain_frames(count, level=128):
    return [np.full((16, 16), level, dtype=np.uint8)] * count


def index_issues(issues):
    """Map the code of each issue to its values."""
    return {issue.code: issue.values for issue in issues}
