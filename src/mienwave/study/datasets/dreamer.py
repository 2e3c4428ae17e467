"""DREAMER (Katsigiannis and Ramzan 2018): 23 subjects rate 18 film clips, all in one file."""

from pathlib import Path

from mienwave.io.eeg.trial_arrays import read_dreamer
from mienwave.issues import Issue
from mienwave.study.trials import Study, Trial, TrialStreams

NAME = "DREAMER"
#: The target emotion of each clip.
_INTENDED_EMOTIONS = (
    *("calmness", "surprise", "amusement", "fear", "excitement", "disgust", "happiness", "anger"),
    *("sadness", "disgust", "calmness", "amusement", "happiness", "anger", "fear", "excitement"),
    *("sadness", "surprise"),
)


def load_dataset(directory: Path, files: list[Path]) -> Study | None:
    path = next((file for file in files if file.name.lower() == "dreamer.mat"), None)
    if path is None:
        return None
    trials = []
    for row, record in enumerate(read_dreamer(path)[1], 2):
        columns = {name: f"{value:g}" for name, value in record.ratings.items() if value > 0}
        if record.clip <= len(_INTENDED_EMOTIONS):
            columns["intended_emotion"] = _INTENDED_EMOTIONS[record.clip - 1]
        timing = {"duration": record.duration or None, "baseline": record.baseline}
        signals = TrialStreams.from_columns(eeg=path, eeg_event=record.event, **timing)
        clip = str(record.clip)
        trials.append(Trial(f"{record.subject:02}", "", clip, clip, row, signals, columns))
    issues = (Issue("dreamer_order_unknown"),)
    return Study(NAME, tuple(trials), directory, issues, rating_scale=(1, 5))
