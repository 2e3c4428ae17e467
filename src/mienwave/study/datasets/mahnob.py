"""MAHNOB-HCI (Soleymani et al. 2012): a directory for each trial, described by its session.xml."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from mienwave.errors import InputError
from mienwave.issues import Issue
from mienwave.recordings.eeg import open_eeg
from mienwave.study.paths import get_natural_sort_key
from mienwave.study.trials import Study, Trial, TrialStreams

NAME = "MAHNOB-HCI"
_RATING_ATTRIBUTES = {
    "feltVlnc": "valence",
    "feltArsl": "arousal",
    "feltCtrl": "dominance",
    "feltPred": "predictability",
}
#: The codes of ``feltEmo`` are 0 to 6, 11 and 12.
_BASIC_EMOTIONS = ("neutral", "anger", "disgust", "fear", "happiness", "sadness", "surprise")
_EMOTIONS = {str(code): name for code, name in enumerate(_BASIC_EMOTIONS)}
_EMOTIONS |= {"11": "amusement", "12": "anxiety"}
#: Seconds of EEG that each file has before and after the stimulus.
_MARGIN_S = 30.0
_PULSE_BIT = 16


def load_dataset(directory: Path, files: list[Path]) -> Study | None:
    ordered_trials, issues = [], []
    for path in (file for file in files if file.name == "session.xml"):
        try:
            root = ElementTree.parse(path).getroot()
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            issues.append(Issue("mahnob_session_unreadable", path=path, reason=str(error)))
            continue
        if "feltVlnc" not in root.attrib:
            continue  # The neutral clips between the stimuli were not rated.
        subject = root.find("subject")
        if subject is None or not subject.get("id"):
            issues.append(Issue("mahnob_subject_missing", path=path))
            continue
        ratings = {name: root.get(key, "0") for key, name in _RATING_ATTRIBUTES.items()}
        columns = {name: rating for name, rating in ratings.items() if rating != "0"}
        if emotion := _EMOTIONS.get(root.get("feltEmo", "")):
            columns["emotion"] = emotion
        signals = _build_streams(path.parent, root, issues)
        identifiers = (subject.attrib["id"], "", path.parent.name, root.get("mediaFile", ""))
        order = get_natural_sort_key(identifiers[0]), get_natural_sort_key(root.get("cutNr", ""))
        ordered_trials.append((order, Trial(*identifiers, 0, signals, columns)))
    if not ordered_trials:
        return None
    ordered_trials.sort(key=lambda item: item[0])
    trials = tuple(replace(trial, row=row) for row, (_, trial) in enumerate(ordered_trials, 2))
    return Study(NAME, trials, directory, tuple(issues), rating_scale=(1, 9))


def _build_streams(directory: Path, root: ElementTree.Element, issues: list[Issue]) -> TrialStreams:
    names = [track.get("filename", "") for track in root.iter("track") if track.get("color") == "1"]
    videos = [*sorted(directory.glob("*C1 trigger*.avi")), *(directory / name for name in names)]
    video = next((file for file in videos if file.is_file()), None)
    try:
        fps = float(root.get("vidRate", "nan"))
    except ValueError:
        fps = 0.0
    files = sorted(directory.glob("*.bdf"), key=lambda file: "_S_" not in file.name)
    if not files:
        issues.append(Issue("mahnob_eeg_missing", path=directory))
        return TrialStreams()
    try:
        recording = open_eeg(files[0])
    except InputError:
        return TrialStreams.from_columns(eeg=files[0])  # Validation reports the error.
    events = [event for event in recording.events if event.onset > 0 and event.name.isdigit()]
    pulses = [event.onset for event in events if int(event.name) & _PULSE_BIT or len(events) == 2]
    if len(pulses) != 2:
        issue = Issue("mahnob_pulse_count", path=files[0], count=len(pulses), margin_s=_MARGIN_S)
        issues.append(issue)
        pulses = [_MARGIN_S, recording.duration - _MARGIN_S]
    start, stop = pulses
    if stop <= start:
        return TrialStreams()
    timing = {"eeg_start": start, "duration": stop - start, "baseline": min(start, _MARGIN_S)}
    true_fps = fps if 1 < fps < 1000 else None
    return TrialStreams.from_columns(eeg=files[0], video=video, true_fps=true_fps, **timing)
