"""Draft an experiment plan from a directory of clips."""

import json
import math
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from mienwave.errors import InputError, emit_warning
from mienwave.io.files import PathLike
from mienwave.io.video.container import VIDEO_SUFFIXES
from mienwave.issues import Issue
from mienwave.labels import EXPRESSIONS, normalize_label
from mienwave.presentation.clips import check_clip
from mienwave.presentation.plan import DEFAULT_TEXTS, EMOTIONS, RATINGS, Plan, Timing
from mienwave.progress import track_progress
from mienwave.study.paths import list_files
from mienwave.text import format_list

_MAX_DEPTH = 8  # The directory depth limit, which also ends symbolic link cycles.


def _parse_emotion(file: Path, labels: Collection[str]) -> str:
    """Return the label that the relative path ``file`` contains, if there is exactly one."""
    words = re.findall(r"[^\W\d_]+", str(file.with_suffix("")))
    matches = {normalize_label(word) for word in words} & set(labels)
    return matches.pop() if len(matches) == 1 else ""


def _format_toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # Valid TOML for strings, numbers and lists.


def draft_plan(
    clips: PathLike, plan_directory: Path, classes: Sequence[str] = (), clips_per_class: int = 1
) -> str:
    """Return the TOML of Huang 2017's plan for the directory ``clips``, searched recursively.

    Paths are relative to ``plan_directory``. With a model's ``classes``, the plan has up to
    ``clips_per_class`` clips of each class, and no ratings.
    """
    directory = Path(clips)
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Specify the directory of the clips.")
    entries, emotions, duration_s = [], list[str](), 0.0
    videos = [f for f in list_files(directory, _MAX_DEPTH) if f.suffix.lower() in VIDEO_SUFFIXES]
    for file in track_progress(videos, "Decoding clips"):
        emotion = _parse_emotion(file.relative_to(directory), {*EXPRESSIONS, *classes})
        if classes and (emotion not in classes or emotions.count(emotion) == clips_per_class):
            continue
        try:
            duration_s += check_clip(file).duration
        except InputError as error:
            emit_warning(Issue("clip_omitted_from_plan", reason=str(error)))
            continue
        path = file.resolve()
        if path.drive == plan_directory.resolve().drive:
            path = Path(os.path.relpath(path, plan_directory.resolve()))
        entries.append(f"[[clips]]\nfile = {_format_toml(path.as_posix())}\n")
        if emotion:
            emotions.append(emotion)
            entries[-1] += f"emotion = {_format_toml(emotion)}\n"
    if missing := [name for name in classes if name not in emotions]:
        raise InputError(
            f"{directory} has no clip of {format_list(missing, 'or')}, but calibration requires "
            f"each of the model's classes. Put the class in the path, as in {missing[0]}/01.mp4."
        )
    if not entries:
        raise InputError(f"{directory} has no playable clip. Add .mp4 or .webm files.")

    timing = Timing()
    duration_s += len(entries) * (timing.blank + timing.cross + timing.rest)
    header = f'''\
# This takes about {math.ceil(duration_s / 60)} min, and the time for the ratings.
title = {_format_toml(Plan.title)}
language = {_format_toml(Plan.language)}

# Replace this with the wording that your ethics board approved.
consent = """
{Plan.consent}"""

# What to record, as `mienwave devices` lists it. --eeg and --video take precedence.
# eeg = "thinkgear:COM4"
# video = "camera:0"

# The order follows from the seed, the subject and the session.
shuffle = true
seed = {Plan.seed}

ratings = {_format_toml(() if classes else RATINGS)}
# The participant sees these as written. To show other words for the same labels, use a table:
# emotions = {{ happiness = "Freude", sadness = "Trauer" }}
emotions = {_format_toml(list(dict.fromkeys([*EMOTIONS, *map(str.capitalize, emotions)])))}

[timing]  # Seconds.
'''
    timing_lines = "".join(f"{name} = {value:g}\n" for name, value in vars(timing).items())
    texts = "".join(f"# {name} = {_format_toml(text)}\n" for name, text in DEFAULT_TEXTS.items())
    text_section = f"[text]  # What the participant reads. To change a line, remove its #.\n{texts}"
    return "\n".join([header + timing_lines, *entries, text_section])
