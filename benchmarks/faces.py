"""Compare ``mienwave faces`` with decoding alone, fer and MediaPipe; measure start-up and memory.

The directory must hold bench_800x600.mp4, single_face.mp4 and webcam_signers.mp4. Run it on an idle
machine. Speeds are medians of interleaved runs in a warm process, writing the CSV included.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import av
from measure import Cost, measure_command, measure_median_seconds

import mienwave
from mienwave.io.video.container import probe_video

DETECTORS = ("yunet", "haar")
#: For each reference tool, the code that defines ``read`` for a frame from OpenCV.
PEERS = {
    "Tuned fer": """
from fer.fer import FER
read = FER(min_face_size=150, scale_factor=1.2).detect_emotions
""",
    "MediaPipe's mesh": """
from mediapipe.python.solutions.face_mesh import FaceMesh
mesh = FaceMesh()
read = lambda frame: mesh.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
""",
}
TIMING = """
import sys, time, cv2
{setup}
read(cv2.VideoCapture(sys.argv[1]).read()[1])
rates = []
for _ in range(int(sys.argv[2])):
    started, video, frames = time.perf_counter(), cv2.VideoCapture(sys.argv[1]), 0
    while (frame := video.read()[1]) is not None:
        read(frame)
        frames += 1
    rates.append(frames / (time.perf_counter() - started))
print(*rates)
"""


def encode_video(
    source: Path,
    target: Path,
    size: tuple[int, int],
    frames: int | None = None,
    fps: int = 25,
    **options: str,
) -> Path:
    """Encode at ``fps``, scaled and centre-cropped to ``size``."""
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        stream = writer.add_stream("libx264", fps, options, width=size[0], height=size[1])
        for frame in islice(reader.decode(video=0), frames):
            scale = max(size[0] / frame.width, size[1] / frame.height)
            width, height = round(frame.width * scale), round(frame.height * scale)
            image = frame.to_ndarray(width=width, height=height, format="rgb24")
            cropped = image[(height - size[1]) // 2 :, (width - size[0]) // 2 :]
            writer.mux(
                stream.encode(av.VideoFrame.from_ndarray(cropped[: size[1], : size[0]].copy()))
            )
        writer.mux(stream.encode())
    return target


def loop_video(source: Path, target: Path, seconds: float) -> Path:
    """Loop a clip for ``seconds`` by remuxing."""
    duration = probe_video(source).duration
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for loop_index in range(round(seconds / duration)):
            reader.seek(0)
            for packet in reader.demux(video=0):
                if packet.size:
                    shift = round(loop_index * duration / packet.time_base)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    writer.mux(packet)
    return target


def decode_video(video: Path) -> None:
    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def read_faces(video: Path, detector: str, fps: float | None = None) -> None:
    video.touch()  # A changed file is indexed again, as a new one would be.
    output = video.with_suffix(".csv")
    mienwave.faces(video, output, detector=detector, fps=fps, return_table=False)


def compare_speed(clips: dict[str, Path], repeats: int) -> dict[str, dict[str, float]]:
    """Print and return the throughput in frames/s, and its fraction of decoding alone."""
    print("| Video | Decoding alone, frames/s | `yunet` | `haar` | `yunet --fps 5` |")
    print("|---|---|---|---|---|")
    rates = {}
    for name, video in clips.items():
        jobs = {"decoding": partial(decode_video, video)}
        jobs |= {detector: partial(read_faces, video, detector) for detector in DETECTORS}
        jobs["sparse"] = partial(read_faces, video, "yunet", 5)
        n_frames = probe_video(video).n_frames
        rates[name] = {
            job: n_frames / s for job, s in measure_median_seconds(jobs, repeats).items()
        }
        limit, *builtin_rates = rates[name].values()
        cells = " | ".join(f"{rate:,.0f} ({rate / limit:.0%})" for rate in builtin_rates)
        print(f"| {name} | {limit:,.0f} | {cells} |", flush=True)
    return rates


def compare_peer(
    peer: str, python: Path, video: Path, builtin_rates: dict[str, float], repeats: int
) -> None:
    command = [python, "-c", TIMING.format(setup=PEERS[peer]), video, str(repeats)]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"{peer} failed:\n{run.stderr}")
    rate = statistics.median(map(float, run.stdout.splitlines()[-1].split()))
    ratios = ", ".join(
        f"{builtin_rates[detector] / rate:.1f}x with {detector}" for detector in DETECTORS
    )
    print(f"\n{peer} on {video.name}: {rate:.0f} frames/s. We run {ratios}.")


def measure_faces_command(video: Path, detector: str = "yunet") -> Cost:
    return measure_command("faces", video, "-o", video.with_suffix(".csv"), "--detector", detector)


def run_benchmark(
    videos: Path, fer: Path | None, mesh: Path | None, repeats: int, minutes: list[float]
) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        clips = {
            name: shutil.copyfile(videos / name, directory / name)
            for name in ("bench_800x600.mp4", "webcam_signers.mp4")
        }
        bench, still = clips["bench_800x600.mp4"], videos / "single_face.mp4"
        fast = {"preset": "ultrafast", "crf": "30"}
        cheap = encode_video(still, directory / "short.mp4", (720, 576), **fast)
        clips["720x576"] = encode_video(bench, directory / "pal.mp4", (720, 576), preset="veryfast")
        clips["720x576, cheap to decode"] = loop_video(cheap, directory / "cheap.mp4", 60)
        clips["1920x1080"] = encode_video(
            bench, directory / "hd.mp4", (1920, 1080), 250, preset="veryfast"
        )
        rates = compare_speed(clips, repeats)
        for peer, python in zip(PEERS, (fer, mesh), strict=True):
            if python:
                compare_peer(peer, python, bench, rates[bench.name], repeats)

        second = encode_video(still, directory / "second.mp4", (720, 576), 25, **fast)
        jobs = {
            detector: partial(measure_faces_command, second, detector) for detector in DETECTORS
        }
        print()
        for detector, seconds in measure_median_seconds(jobs, repeats).items():
            print(f"The whole command on a one-second clip, with {detector}: {seconds:.2f} s")
        for length in minutes:
            peak = measure_faces_command(
                loop_video(cheap, directory / "long.mp4", 60 * length)
            ).megabytes
            print(f"Peak memory for {length:g} minutes of 720x576: {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("fer", type=Path, nargs="?", help="a Python that has fer installed")
    parser.add_argument("--mesh", type=Path, help="a Python that has mediapipe==0.10.21")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--minutes", type=float, nargs="*", default=[6, 60], help="for memory")
    run_benchmark(**vars(parser.parse_args()))
