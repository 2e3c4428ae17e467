"""Compare ``mienwave align`` with decoding the video once, on an hour of EEG and 720p video.

The video is spliced from the one blink of single_face.mp4, as H.264 at 30 frames and 2.5 Mbit a
second. The EEG is synthetic: 32 channels at 512 Hz, on a clock that runs 200 ppm faster. Times are
those of whole commands, start-up included. Run it on an idle machine.
"""

import argparse
import io
import sys
import tempfile
from fractions import Fraction
from pathlib import Path

import av
import edfio
import mne
import numpy as np
import pandas as pd
from measure import measure_process
from scipy.signal import lfilter

FPS, SFREQ = 30, 512
OFFSET_S, DRIFT, STALL_S = 21.7, 200e-6, 2.0
CLOSED_FRAME = 26.5  # The clip's frame at which the lids are lowest.
GOP_SIZE = 2 * FPS  # Frames from one key frame to the next.
#: The frame of the blink in each group of pictures (GOP), or NaN.
BLINKS = (*np.arange(8.5, 52, 5), *[np.nan] * 9)

DECODE = """
import sys, av
with av.open(sys.argv[1]) as video:
    video.streams.video[0].codec_context.thread_type = "AUTO"
    for frame in video.decode(video=0):
        pass
"""
#: Prints the CPU time of all threads at exit.
PRINT_CPU_TIME = """
import atexit, time
atexit.register(lambda: print(time.process_time()))
"""
ALIGN = "from mienwave.cli import main; main()"


def encode_gops(clip: Path) -> io.BytesIO:
    """Encode one GOP for each of ``BLINKS``, looping the open eyes between blinks."""
    with av.open(str(clip)) as reader:
        frames = [frame.reformat(1280, 720, "yuv420p") for frame in reader.decode(video=0)]
    options = {"preset": "veryfast", "x264-params": f"keyint={GOP_SIZE}:scenecut=0:bitrate=2500"}
    buffer, rng = io.BytesIO(), np.random.default_rng(0)
    noise = rng.integers(0, 7, (7, 1080, 1280), np.uint8)  # Sensor noise.
    with av.open(buffer, "w", "mp4") as writer:
        stream = writer.add_stream("libx264", FPS, options, width=1280, height=720)
        for blink in dict.fromkeys(BLINKS):
            for number in range(GOP_SIZE):
                elapsed_frames = number - blink
                source = (
                    CLOSED_FRAME + elapsed_frames
                    if abs(elapsed_frames) < 8
                    else 16 + abs(number % 6 - 3)
                )
                image = frames[round(source)].to_ndarray().clip(0, 248) + noise[number % 7]
                writer.mux(stream.encode(av.VideoFrame.from_ndarray(image, "yuv420p")))
        writer.mux(stream.encode())
    return io.BytesIO(buffer.getvalue())


def write_video(path: Path, clip: Path, seconds: float) -> np.ndarray:
    """Remux the GOPs in a random order, and return the blink times."""
    order = np.random.default_rng(1).integers(len(BLINKS), size=round(seconds * FPS / GOP_SIZE))
    kinds = list(dict.fromkeys(BLINKS))
    with av.open(encode_gops(clip), "r") as reader, av.open(str(path), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        packets = [packet for packet in reader.demux(video=0) if packet.size]
        for index, kind in enumerate(kinds.index(BLINKS[choice]) for choice in order):
            for source in packets[kind * GOP_SIZE : (kind + 1) * GOP_SIZE]:
                packet, shift = av.Packet(bytes(source)), (index - kind) * GOP_SIZE
                packet.pts = round(source.pts * source.time_base * FPS) + shift
                packet.dts = round(source.dts * source.time_base * FPS) + shift
                packet.time_base, packet.stream = Fraction(1, FPS), stream
                packet.is_keyframe = source.is_keyframe
                writer.mux(packet)
    times = (np.arange(len(order)) * GOP_SIZE + np.array(BLINKS)[order]) / FPS
    return times[np.isfinite(times)]


def write_eeg(path: Path, blinks: np.ndarray, seconds: int) -> Path:
    """Write noise with frontal blinks, of which 20% are missing and 20% spurious."""
    rng, perturbed_count = np.random.default_rng(2), len(blinks) // 5
    times = np.append(
        rng.permutation(blinks)[perturbed_count:], rng.uniform(0, seconds, perturbed_count)
    )
    pulses = np.bincount(np.rint(times * SFREQ).astype(int), minlength=seconds * SFREQ)
    shape = 150 * np.exp(-np.square(np.arange(-SFREQ // 2, SFREQ // 2 + 1) / SFREQ / 0.09))
    artifact = np.convolve(pulses[: seconds * SFREQ], shape, "same")
    signals = []
    for name in mne.channels.make_standard_montage("biosemi32").ch_names:
        samples = lfilter([2], [1, -0.98], rng.normal(size=len(artifact)))
        samples += artifact * (1 if name.startswith("Fp") else 0.3 if name[0] in "AF" else 0)
        signals.append(edfio.EdfSignal(samples, SFREQ, label=name, physical_dimension="uV"))
    edfio.Edf(signals).write(path)
    return path


def main(clip: Path, minutes: float) -> None:
    seconds = round(minutes * 60)

    def apply_drift(times: np.ndarray) -> np.ndarray:
        return OFFSET_S + times * (1 + DRIFT)

    def apply_stall(times: np.ndarray) -> np.ndarray:
        return apply_drift(times) + STALL_S * (times > 0.47 * seconds)

    with tempfile.TemporaryDirectory() as name:
        video, table = Path(name, "video.mp4"), Path(name, "sync.csv")
        blinks = write_video(video, clip, seconds)
        decoding = measure_process(sys.executable, "-c", PRINT_CPU_TIME + DECODE, video)
        print(f"| {minutes:g} minutes | Seconds | MB | CPU seconds | Times decoding | Worst, ms |")
        print("|---|---|---|---|---|---|")
        print(f"| Decoding alone | {decoding} | {float(decoding.output):.1f} | 1 | |", flush=True)
        for title, to_eeg_time in (("`align`", apply_drift), ("With a stall", apply_stall)):
            eeg = write_eeg(Path(name, "eeg.edf"), to_eeg_time(blinks), seconds + 30)
            files = "--eeg", eeg, "--video", video, "-o", table
            cost = measure_process(sys.executable, "-c", PRINT_CPU_TIME + ALIGN, "align", *files)
            sync = pd.read_csv(table)
            error = np.abs(sync["eeg_time"] - to_eeg_time(sync["video_time"].to_numpy())).max()
            print(
                f"| {title} | {cost} | {float(cost.output.split()[-1]):.1f} | "
                f"{cost.seconds / decoding.seconds:.2f} | {1000 * error:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="the directory that holds single_face.mp4")
    parser.add_argument("--minutes", type=float, default=60)
    arguments = parser.parse_args()
    main(arguments.videos / "single_face.mp4", arguments.minutes)
