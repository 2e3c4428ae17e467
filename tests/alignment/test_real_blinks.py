"""Real EEG, and videos spliced from real faces so that they blink when the EEG does.

The EEG's blinks are timed by MNE's filter and SciPy's peaks, and the faces' by their frames. A
fifth of the blinks are removed from each video, and a fifth are added.
"""

import av
import cv2
import mne
import numpy as np
import pandas as pd
import pytest
from clips import write_clip
from scipy.signal import find_peaks

import mienwave
from mienwave.alignment.matching import AlignmentError, match_blinks
from mienwave.alignment.video import EyeSignal
from mienwave.eeg.blinks import detect_eeg_blinks
from mienwave.face import FaceSettings
from mienwave.face.blinks import BlinkTimes
from mienwave.recordings.eeg import open_eeg

FPS = 30
#: A clip, its rate, the frame with the lowest lids (model-labelled), and the head's columns.
FACES = (
    ("videos/single_face.mp4", 30, 26.5, slice(120, 480)),
    ("acted-clips/01-01-01-01-01-01-01.mp4", 30, 53.5, slice(140, 500)),
    ("acted-clips/1001_DFA_NEU_XX.mp4", 30, 8.5, slice(40, 400)),
    ("acted-clips/zoom4_neutral.mp4", 25, 32, slice(30, 316)),
)


def detect_reference_blinks(file):
    """Return the times of a recording's clear blinks, and its duration."""
    if file.suffix == ".set":
        raw = mne.io.read_raw_eeglab(file, verbose="error")
        time, trace, sfreq, min_height_uv = raw.times, raw.get_data("FPz")[0] * 1e6, 128, 100
    else:
        table = pd.read_csv(file)
        time = (table["timestamps"] - table["timestamps"][0]).to_numpy()
        trace, sfreq, min_height_uv = -table[["TP9", "TP10"]].mean(axis=1).to_numpy(), 256, 50
    trace = mne.filter.filter_data(trace, sfreq, 0.5, 10, verbose="error")
    return time[find_peaks(trace, min_height_uv, distance=0.4 * sfreq)[0]], time[-1]


def draw_video_blinks(rng, blinks, eeg_duration_s):
    """Return a random offset, the video's duration, its blinks, and the number shared."""
    offset = rng.uniform(-20, 3)
    duration_s, perturbed_count = eeg_duration_s - offset, round(len(blinks) / 5)
    video_blinks = [
        time for time in rng.permutation(blinks)[perturbed_count:] - offset if time > 0.5
    ]
    shared_count = sum(0.5 < time + offset < eeg_duration_s - 0.5 for time in video_blinks)
    expected_count = len(video_blinks) + perturbed_count
    while len(video_blinks) < expected_count:
        added = rng.uniform(max(-offset, 0), duration_s)
        video_blinks += (
            [added] if np.abs(np.append(video_blinks, blinks - offset) - added).min() > 0.6 else []
        )
    return offset, duration_s, np.sort(video_blinks), shared_count


def select_source_frames(face, blinks, duration_s):
    """Return clip frames that replay its blink at ``blinks``, and loop open eyes in between."""
    _, fps, closed_frame, _ = face
    time = np.arange(round(duration_s * FPS)) / FPS
    elapsed_s = (time[:, None] - blinks)[
        np.arange(len(time)), np.abs(time[:, None] - blinks).argmin(1)
    ]
    frame_distance = np.abs(elapsed_s) * fps
    frame_distance = np.where(
        frame_distance < 8, frame_distance, 5 + np.abs((frame_distance - 5 + 3) % 6 - 3)
    )
    return np.rint(closed_frame + np.sign(elapsed_s) * frame_distance).astype(int)


def write_spliced_video(path, data, face, blinks, duration_s):
    with av.open(str(data / face[0])) as clip:
        images = [frame.to_ndarray(format="gray")[:, face[3]] for frame in clip.decode(video=0)]
    images = [cv2.resize(image, (192, 192), interpolation=cv2.INTER_AREA) for image in images]
    frames = [images[index] for index in select_source_frames(face, blinks, duration_s)]
    return write_clip(path, frames, fps=FPS, options={"preset": "ultrafast"})


@pytest.mark.filterwarnings("ignore:.*railed")
def test_muse_recording_aligns_with_real_face(data, tmp_path):
    file = data / "muse/subjectb-neutral-2.csv"
    offset, duration_s, video_blinks, shared_count = draw_video_blinks(
        np.random.default_rng(1), *detect_reference_blinks(file)
    )
    video = write_spliced_video(tmp_path / "face.mp4", data, FACES[0], video_blinks, duration_s)
    assert shared_count >= 10
    assert mienwave.align(file, video, detector="haar").offset == pytest.approx(offset, abs=0.05)


def test_regular_blinks_are_rejected_despite_true_match(data):
    marks = pd.read_csv(data / "blinks/rec2_blinks.csv")["onset"].to_numpy()
    eeg = detect_eeg_blinks(open_eeg(data / "blinks/rec2.csv"))
    with pytest.raises(AlignmentError) as caught:
        match_blinks(
            BlinkTimes(marks, eeg.valid_intervals), BlinkTimes(eeg.time, eeg.valid_intervals), 30
        )
    assert caught.value.is_ambiguous


@pytest.mark.slow
def test_each_video_matches_only_its_recording(data, tmp_path):
    files = [data / "formats/eeglab/eeglab_data.set", *sorted(data.glob("muse/subject*.csv"))]
    detections = {file: detect_eeg_blinks(open_eeg(file)) for file in files}
    eegs = {
        file: BlinkTimes(blinks.time, blinks.valid_intervals) for file, blinks in detections.items()
    }
    rng, rows = np.random.default_rng(0), []
    for true_file in [*files[:1] * 2, *files, *files]:
        blinks, eeg_duration_s = detect_reference_blinks(true_file)
        if len(blinks) < 8 or eeg_duration_s > 300:  # The long one is nearly all gaps.
            continue
        face = FACES[len(rows) // len(files) % len(FACES)]
        offset, duration_s, video_blinks, shared_count = draw_video_blinks(
            rng, blinks, eeg_duration_s
        )
        eye_signal = EyeSignal(
            write_spliced_video(tmp_path / "face.mp4", data, face, video_blinks, duration_s),
            FaceSettings("haar"),
        )
        eye_signal.read_intervals([(0, eye_signal.duration)])
        for file, eeg in eegs.items():
            try:
                error = abs(match_blinks(eye_signal.find_blinks(), eeg, duration_s).offset - offset)
            except AlignmentError:
                error = np.nan
            rows.append((true_file.stem, face[0], file == true_file, shared_count, error))
    pairs = pd.DataFrame(rows, columns=["eeg", "face", "is_true_pair", "shared", "error"])
    true_pairs, false_pairs = pairs[pairs["is_true_pair"]], pairs[~pairs["is_true_pair"]]
    print(
        true_pairs.round(3).to_string(),
        f"\n{false_pairs['error'].count()} of {len(false_pairs)} wrong pairs",
    )
    assert len(conclusive := true_pairs[true_pairs["shared"] >= 10]) >= 15
    assert (conclusive["error"] < 0.05).all()
    assert true_pairs["error"].max() < 0.2
    assert false_pairs["error"].count() <= len(false_pairs) / 200
