"""Small replicas of the public data sets' layouts, holding synthetic signals."""

import pickle
import struct

import numpy as np
from exports import make_plain_frames, make_sine, write_edf, write_lines, write_video
from scipy.io import savemat

_GENEVA = (
    "Fp1 AF3 F3 F7 FC5 FC1 C3 T7 CP5 CP1 P3 P7 PO3 O1 Oz Pz Fp2 AF4 Fz F4 F8 FC6 FC2 Cz C4 T8 CP6 "
    "CP2 P4 P8 PO4 O2"
)
_TWENTE = (
    "Fp1 AF3 F7 F3 FC1 FC5 T7 C3 CP1 CP5 P7 P3 Pz PO3 O1 Oz O2 PO4 P4 P8 CP6 CP2 C4 T8 FC6 FC2 F4 "
    "F8 AF4 Fp2 Fz Cz"
)
GENEVA, TWENTE = _GENEVA.split(), _TWENTE.split()
EXTERNAL = [
    *(f"EXG{n}" for n in range(1, 9)),
    "GSR1",
    "GSR2",
    "Erg1",
    "Erg2",
    "Resp",
    "Plet",
    "Temp",
]


def get_deap_ratings(stimulus):
    """Valence, arousal, dominance and liking; the stimuli cycle through the four quadrants."""
    fine = stimulus / 100
    return [2 + 5 * (stimulus % 2) + fine, 2 + 5 * (stimulus // 2 % 2) + fine, 3 + fine, 6 + fine]


def _make_stimulus_sine(subject, stimulus, sfreq, seconds):
    data = np.random.default_rng([subject, stimulus]).normal(
        0, 0.1, (40, round(sfreq * (3 + seconds)))
    )
    data[GENEVA.index("F3")] += make_sine(3 + seconds, sfreq, amplitude=stimulus)
    return data


def _make_stimulus_frames(subject, stimulus, fps, seconds):
    return make_plain_frames(round(fps * seconds), 5 * stimulus)


def write_deap(
    directory,
    form="dat",
    *,
    subjects=(1,),
    trials=40,
    seconds=2,
    fps=5,
    eeg=_make_stimulus_sine,
    frames=_make_stimulus_frames,
):
    """Write DEAP in the format ``dat``, ``mat`` or ``bdf``, with its ratings and videos.

    Trial ``t`` shows the stimulus ``7 t % trials + 1``, so ``trials`` must not be a multiple of 7.
    ``eeg(subject, stimulus, sfreq, seconds)`` gives 40 channels in the preprocessed order, with 3 s
    of baseline first. ``frames(subject, stimulus, fps, seconds)`` gives grey images; None leaves
    the videos out. By default F3 has a sine of the stimulus's number in microvolts, and the video
    five times that number as its grey level.
    """
    order = {trial: 7 * trial % trials + 1 for trial in range(1, trials + 1)}
    names = {"dat": "data_preprocessed_python", "mat": "data_preprocessed_matlab"}
    target = directory / names.get(form, "data_original")
    target.mkdir(parents=True, exist_ok=True)
    lines = [
        "Participant_id,Trial,Experiment_id,Start_time,Valence,Arousal,Dominance,Liking,Familiarity"
    ]
    for subject in subjects:
        name = f"s{subject:02}"
        for trial, stimulus in order.items():
            cells = (subject, trial, stimulus, 850000 * trial, *get_deap_ratings(stimulus), "")
            lines.append(",".join(map(str, cells)))
            if frames:
                video = directory / "face_video" / name / f"{name}_trial{trial:02}.avi"
                write_video(video, frames(subject, stimulus, fps, seconds), fps)
        if form == "bdf":
            parts = [eeg(subject, stimulus, 512, seconds) for stimulus in order.values()]
            data = np.hstack([*parts, np.zeros((40, 512))])
            onsets = 3 + (3 + seconds) * np.arange(trials)
            write_deap_bdf(target / f"{name}.bdf", data, {4: onsets, 5: onsets + seconds})
            continue
        arrays = {
            "labels": np.array([get_deap_ratings(item) for item in range(1, trials + 1)]),
            "data": np.array([eeg(subject, item, 128, seconds) for item in range(1, trials + 1)]),
        }
        if form == "mat":
            savemat(target / f"{name}.mat", arrays)
        else:
            (target / f"{name}.dat").write_bytes(encode_python2_pickle(arrays))
    (directory / "metadata_csv").mkdir(exist_ok=True)
    write_lines(directory / "metadata_csv" / "participant_ratings.csv", lines)
    return directory


def write_deap_bdf(path, data, triggers):
    """Write channels in the preprocessed order with the order and status of this participant."""
    subject = int(path.stem[1:])
    codes = np.zeros(data.shape[1], dtype=int)
    for code, times in triggers.items():
        for time in times:
            codes[round(time * 512) :][:8] = code
    names = TWENTE if subject <= 22 else GENEVA
    status = [("Status", codes)] if subject <= 23 else [("", codes | 0x18FF00)]
    status = [("", np.zeros_like(codes))] * (subject >= 29) + status
    external = np.vstack([data[32:36].repeat(2, axis=0), np.zeros((7, data.shape[1]))])
    external[1:8:2] = 0
    electrodes = data[[GENEVA.index(name) for name in names]]
    return write_edf(path, names + EXTERNAL, [*electrodes, *external], 512, status=status)


def encode_python2_pickle(arrays):
    """Pickle a dictionary of float64 arrays as Python 2 did, with their bytes as a ``str``."""

    def encode_string(content):
        return pickle.BINSTRING + struct.pack("<i", len(content)) + content

    out = b"\x80\x02}("
    for name, array in arrays.items():
        shape = b"".join(pickle.BININT + struct.pack("<i", length) for length in array.shape)
        out += (
            encode_string(name.encode())
            + b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n"
        )
        out += b"K\x00\x85U\x01b\x87R(K\x01(" + shape + b"tcnumpy\ndtype\nU\x02f8K\x00K\x01\x87R"
        out += b"(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89"
        out += encode_string(array.astype("<f8").tobytes()) + b"tb"
    return out + b"u."


def write_mahnob(directory, *, subjects=(1,), trials=2, seconds=2, margin=30):
    """Write rated and unrated sessions. Only the stimulus has a sine, of ``10 * trial``."""
    for subject in subjects:
        for cut in range(1, 2 * trials + 1):
            trial, rated = (cut + 1) // 2, cut % 2 == 0
            session = directory / "Sessions" / str(130 * (subject - 1) + cut)
            session.mkdir(parents=True)
            felt = (
                f'feltVlnc="{trial}" feltArsl="7" feltCtrl="5" feltPred="3" feltEmo="{trial + 3}"'
            )
            video = f"P{subject}-Rec1-2009.07.09.17.53.46_C1 trigger _C_Section_{cut}.avi"
            (session / "session.xml").write_text(
                f'<session cutNr="{cut}" mediaFile="{trial}.avi" vidRate="60.9708" '
                f'vidBeginSmp="9999" {felt * rated}><subject id="{subject}"/>'
                f'<track type="Video" filename="{video}" color="1"/></session>'
            )
            data = np.zeros((32, (2 * margin + seconds) * 256))
            data[:, margin * 256 : -margin * 256] = make_sine(seconds, 256, 10 * trial)
            codes = np.zeros(data.shape[1], dtype=int)
            codes[[margin * 256, -margin * 256]] = 16
            name = f"Part_{subject}_{'S' if rated else 'N'}_Trial{trial}_emotion.bdf"
            write_edf(session / name, GENEVA, data, 256, status=[("Status", codes)])
            write_video(session / video, make_plain_frames(61 * (seconds + 1)), 61)
    return directory


def write_eav(directory, *, subjects=("1",), trials=10, seconds=1, key="seg"):
    """Trial ``n`` has the label row ``n - 1`` and a sine of ``n`` microvolts."""
    emotions = ["Neutral", "Sadness", "Anger", "Happiness", "Calmness"]
    for subject in subjects:
        subject_directory = directory / f"subject{subject}"
        (subject_directory / "EEG").mkdir(parents=True)
        numbers = np.arange(1, trials + 1)
        data = np.ones((1, 30, 1)) * make_sine(seconds, 500, 1)[:, None, None] * numbers
        savemat(subject_directory / "EEG" / f"{subject_directory.name}_eeg.mat", {key: data})
        label = np.eye(10, dtype=np.uint8)[:, (numbers - 1) % 10]
        savemat(
            subject_directory / "EEG" / f"{subject_directory.name}_eeg_label.mat", {"label": label}
        )
        for number in numbers.tolist():
            task, emotion = ("Speaking", "Listening")[number % 2], emotions[(number - 1) % 10 // 2]
            name = f"{number:03}_Trial_{(number + 1) // 2:02}_{task}_{emotion}.mp4"
            write_video(subject_directory / "Video" / name, make_plain_frames(5 * seconds), 5)
    return directory


EPOC = ["AF3", "F7", "F3", "FC5", "T7", "P7", "O1", "O2", "P8", "T8", "FC6", "F4", "F8", "AF4"]
SEED_LABELS = [1, 0, -1, -1, 0, 1, -1, 0, 1, 1, 0, -1, 0, 1, -1]
SEED_IV_LABELS = [
    [1, 2, 3, 0, 2, 0, 0, 1, 0, 1, 2, 1, 1, 1, 2, 3, 2, 2, 3, 3, 0, 3, 0, 3],
    [2, 1, 3, 0, 0, 2, 0, 2, 3, 3, 2, 3, 2, 0, 1, 1, 2, 1, 0, 3, 0, 1, 3, 1],
    [1, 2, 2, 1, 3, 3, 3, 1, 1, 2, 1, 0, 2, 3, 3, 0, 2, 3, 0, 0, 2, 0, 1, 0],
]


def _to_cell_array(items, shape=(1, -1)):
    cell = np.empty(len(items), dtype=object)
    for index, item in enumerate(items):
        cell[index] = item
    return cell.reshape(shape)


def _make_clip(key, channels, sfreq, seconds, level):
    """Noise, with a rhythm of ``10 * level`` microvolts on every third channel."""
    data = np.random.default_rng(key).normal(0, 1, (channels, round(sfreq * seconds)))
    data[2::3] += make_sine(seconds, sfreq, 10 * level)
    return data.astype(np.float32)


def write_dreamer(directory, *, subjects=2, clips=18, baseline=2):
    """Clip ``n`` lasts ``2 + n % 3`` s, and F3's rhythm is ten times its valence."""
    numbers = np.arange(1, clips + 1)
    records = []
    for subject in range(1, subjects + 1):
        valence = np.random.default_rng(subject).permutation(numbers) % 2 * 3 + 2
        rests = [_make_clip([subject, n, 0], 14, 128, baseline, 0).T + 4300 for n in numbers]
        films = [
            _make_clip([subject, n], 14, 128, 2 + n % 3, valence[n - 1]).T + 4300 for n in numbers
        ]
        heart = _to_cell_array([np.zeros((4, 2))] * clips, (-1, 1))
        records.append(
            {
                "Age": "22",
                "Gender": "female",
                "EEG": {
                    "baseline": _to_cell_array(rests, (-1, 1)),
                    "stimuli": _to_cell_array(films, (-1, 1)),
                },
                "ECG": {"baseline": heart, "stimuli": heart},
                "ScoreValence": valence[:, None].astype(np.uint8),
                "ScoreArousal": (1 + numbers[:, None] % 5).astype(np.uint8),
                "ScoreDominance": np.full((clips, 1), 3, np.uint8),
            }
        )
    content = {
        "Data": _to_cell_array(records),
        "EEG_SamplingRate": 128,
        "EEG_Electrodes": _to_cell_array(EPOC),
    }
    savemat(directory / "DREAMER.mat", {"DREAMER": content}, do_compression=True)
    return directory


def get_amigos_order(subject):
    """Return the video numbers in presentation order."""
    rng = np.random.default_rng(subject)
    return [*(rng.permutation(16) + 1).tolist(), *(rng.permutation(4) + 17).tolist()]


def write_amigos(directory, *, subjects=(1, 2), without_long=()):
    """Video ``n`` is called ``100 + n`` and lasts ``2 + n % 3`` s. Valence is 2 or 8, as in F3."""
    import openpyxl

    book = openpyxl.Workbook()
    short, long = book.active, book.create_sheet("Long_Videos_Order")
    short.title = "Short_Videos_Order"
    for sheet, subject_column, count in ((short, "UserID", 16), (long, "UserID(s)", 4)):
        pairs = ((f"Trial_{n}_Video_Number", f"Trial_{n}_VideoID") for n in range(1, count + 1))
        sheet.append(["Exp_ID", subject_column, *sum(pairs, ())])
    for subject in subjects:
        presented = [cell for n in get_amigos_order(subject) for cell in (n, 100 + n)]
        short.append([99, subject, *presented[:32]])
        long.append([99, f"{subject},77", *presented[32:]])
        data, labels = [], []
        for n in range(1, 21):
            is_missing, valence = n > 16 and subject in without_long, 2 + 6 * (n % 2)
            parts = [_make_clip([subject, n, 0], 17, 128, 5, 0)]
            parts.append(_make_clip([subject, n], 17, 128, 2 + n % 3, valence))
            ratings = [2.5 + 5 * (n // 2 % 2), valence, 5, 6, 7, 0, 0, n % 2, 0, 0, 0, 1]
            data.append(np.zeros((0, 0)) if is_missing else np.hstack(parts).T)
            labels.append(np.zeros((1, 0)) if is_missing else np.array([ratings]))
        name = f"Data_Preprocessed_P{subject:02}"
        (directory / name).mkdir(parents=True)
        arrays = {
            "VideoIDs": _to_cell_array([str(100 + n) for n in range(1, 21)]),
            "joined_data": _to_cell_array(data),
            "labels_selfassessment": _to_cell_array(labels),
        }
        savemat(directory / name / f"{name}.mat", arrays, do_compression=True)
    (directory / "Metadata_xlsx").mkdir()
    book.save(directory / "Metadata_xlsx/Experiment_Data.xlsx")
    return directory


def _write_seed_session(path, key, levels):
    """Trial ``n`` lasts ``1 + n % 2`` s and a sample. Variables are stored sorted as text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    trials = {
        f"ab_eeg{n}": _make_clip([*key, n], 62, 200, 1.005 + n % 2, level)
        for n, level in enumerate(levels, 1)
    }
    savemat(path, dict(sorted(trials.items())))


def write_seed(directory, *, subjects=(1, 10), dates=("20131027", "20131107")):
    """Fp2's rhythm is 10, 20 or 30 microvolts for a negative, neutral or positive clip."""
    for subject in subjects:
        for date in dates:
            name = f"{subject}_{date}.mat"
            levels = [label + 2 for label in SEED_LABELS]
            _write_seed_session(directory / "Preprocessed_EEG" / name, [subject, int(date)], levels)
            (directory / "ExtractedFeatures").mkdir(exist_ok=True)
            savemat(directory / "ExtractedFeatures" / name, {"de_LDS1": np.zeros((62, 3, 5))})
    savemat(directory / "Preprocessed_EEG/label.mat", {"label": np.array([SEED_LABELS])})
    return directory


def write_seed_iv(directory, *, subjects=(1,)):
    """Fp2's rhythm is ten microvolts times one more than the label."""
    for subject in subjects:
        for day, labels in enumerate(SEED_IV_LABELS, 1):
            path = directory / "eeg_raw_data" / str(day) / f"{subject}_2015101{day}.mat"
            _write_seed_session(path, [subject, day], [label + 1 for label in labels])
    return directory
