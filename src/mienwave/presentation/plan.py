"""The schema and default texts of an experiment plan, and its TOML reader."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from mienwave.errors import InputError, check_choice, emit_warning
from mienwave.io.files import PathLike, check_input_file
from mienwave.issues import Issue
from mienwave.labels import INTENSITIES, normalize_label
from mienwave.limits import check_limit
from mienwave.presentation.clips import ClipInfo, check_clip
from mienwave.presentation.validation import format_validation_error
from mienwave.progress import track_progress

DEFAULT_TITLE = "Watching clips and rating your feelings"
DEFAULT_CONSENT = """\
You will watch a series of clips and say how each made you feel. Some may be sad or frightening.

While you do, this computer records video of your face and your brain's electrical activity (EEG). \
It records no sound.

Taking part is voluntary. You may stop at any time, without giving a reason: just tell the \
experimenter."""

#: The key of a screen's heading is the screen's name; that of its body ends in ``_detail``.
DEFAULT_TEXTS = {
    "loading": "Checking the clips…",
    "unplayable": "This browser cannot play every clip",
    "unplayable_detail": "Please call the experimenter.",
    "agree": "I agree to take part",
    "decline": "I do not agree",
    "consent_hint": "Tab moves between the buttons, and Enter chooses.",
    "check": "Let’s check the signals",
    "check_detail": (
        "Sit comfortably and face the screen. Look at the cross before each clip, and try to keep "
        "still while it plays."
    ),
    "camera": "Your camera",
    "camera_waiting": "Waiting for the camera",
    "face_good": "Face in view",
    "face_none": "No face in view",
    "face_small": "Please sit closer to the camera",
    "face_edge": "Please move to the middle of the picture",
    "face_dark": "Your face needs more light",
    "headset_waiting": "Waiting for the headset",
    "contact_good": "Good contact",
    "contact_some": "Good contact on {good} of {total}",
    "contact_none": "No contact",
    "sound": "Play a test sound",
    "sound_hint": "Press Enter to hear a test sound. If you hear nothing, tell the experimenter.",
    "begin": "Begin",
    "begin_hint": "Press Enter to begin. Recording starts then.",
    "ready": "Ready to go on?",
    "ready_again": "The last clip will be shown again, and you will be asked about it afresh.",
    "continue": "Continue",
    "continue_hint": "Press Enter to continue.",
    "cross": "Look at the cross",
    "valence": "How pleasant did you feel during the clip?",
    "valence_low": "Very unpleasant",
    "valence_middle": "Neutral",
    "valence_high": "Very pleasant",
    "arousal": "How calm or excited did you feel?",
    "arousal_low": "Very calm",
    "arousal_middle": "In between",
    "arousal_high": "Very excited",
    "emotion": "Which emotion did you feel most?",
    "intensity": "How strongly did you feel it?",
    "weak": "Weak",
    "moderate": "Moderate",
    "strong": "Strong",
    "confirm": "Confirm",
    "rating_hint": "Choose with a number or ← →, then press Enter.",
    "applause": "Your emotion was recognised",
    "rest": "Take a short rest",
    "rest_detail": "{finished} of {total} clips done. The next one starts by itself.",
    "paused": "Paused",
    "paused_detail": "Relax for a moment. The experimenter will continue shortly.",
    "waiting": "One moment, please",
    "waiting_detail": "We are waiting for the headset or the camera to reconnect.",
    "review": "That was the last clip",
    "review_detail": (
        "Please call the experimenter, and stay seated while they check the recording, which is "
        "still running."
    ),
    "done": "Thank you",
    "done_detail": "The experiment is over. Recording has ended.",
    "declined": "Thank you for your time",
    "declined_detail": "Nothing was recorded.",
    "declined_earlier": (
        "Nothing more is being recorded. Your earlier recordings are still stored: tell the "
        "experimenter if you want them deleted."
    ),
    "stopped": "The experiment has stopped",
    "stopped_detail": "Nothing more is being recorded. Please call the experimenter.",
    "replaced": "This page is open elsewhere",
    "replaced_detail": "Carry on in the other window, or reload this one.",
    "lost": "The connection was lost",
    "lost_detail": "Please call the experimenter.",
}

RATINGS = ("valence", "arousal", "emotion", "intensity")
#: The choices of Huang 2017, section 3.1.
EMOTIONS = ("Happiness", "Neutral", "Sadness", "Fear")

_MAX_PLAN_BYTES = 2**20  # Sufficient for 10,000 clips.

type Seconds = Annotated[float, Field(strict=True, ge=0, le=3600)]


def _make_key_validator(schema: type | Iterable[str]) -> BeforeValidator:
    """Return a validator that lower-cases a table's keys, and suggests one for a misspelling."""
    keys = [item.name for item in fields(schema)] if isinstance(schema, type) else list(schema)

    def normalize_keys(table: object) -> dict[str, Any]:
        if not isinstance(table, dict):
            raise InputError(f"Expected a table with the keys {', '.join(keys)}; got {table!r}.")
        return {check_choice("key", key.lower(), keys): value for key, value in table.items()}

    return BeforeValidator(normalize_keys)


def _normalize_ratings(names: tuple[str, ...]) -> tuple[str, ...]:
    unique_names = dict.fromkeys(filter(None, (name.strip().lower() for name in names)))
    return tuple(check_choice("rating", name, RATINGS) for name in unique_names)


def _as_emotion_table(value: object) -> object:
    """Convert a list of choices to the other accepted form, a table from label to choice."""
    if isinstance(value, list) and all(isinstance(choice, str) for choice in value):
        return {choice.strip(): choice for choice in value if choice.strip()}
    if not isinstance(value, dict):
        raise InputError(f"Expected a list of strings, or a table of strings; got {value!r}.")
    return value


def _map_choices_to_labels(choices: Mapping[str, str]) -> dict[str, str]:
    labels = {
        choice.strip(): normalize_label(label)
        for label, choice in choices.items()
        if choice.strip() and label.strip()
    }
    if len(labels) < len(choices):
        raise InputError(f"Each label needs a distinct, non-empty text; got {choices}.")
    for label in dict.fromkeys(labels.values()):
        if len(synonyms := [choice for choice in labels if labels[choice] == label]) > 1:
            emit_warning(Issue("synonymous_emotion_choices", choices=synonyms, label=label))
    return labels


type TextOverrides = Annotated[dict[str, str], _make_key_validator(DEFAULT_TEXTS)]
type EmotionChoices = Annotated[
    Mapping[str, str], BeforeValidator(_as_emotion_table), AfterValidator(_map_choices_to_labels)
]


@dataclass(frozen=True)
class Timing:
    """Screen durations. The defaults are those of Huang 2017, sections 3.1 and 3.2."""

    blank: Seconds = 5.0
    cross: Seconds = 2.0
    applause: Seconds = 4.0
    rest: Seconds = 10.0


@dataclass(frozen=True)
class Clip:
    """``name`` is the trial table's ``stimulus``; ``emotion`` is the intended label, or empty."""

    file: Path
    name: str
    emotion: str
    info: ClipInfo


@dataclass(frozen=True)
class _ClipEntry:
    file: str
    emotion: str = ""


_EXPAND_PATH = BeforeValidator(lambda entry: {"file": entry} if isinstance(entry, str) else entry)


@dataclass(frozen=True, kw_only=True)
class _PlanOptions:
    """The keys of a plan file, except ``clips``."""

    title: str = DEFAULT_TITLE
    consent: str = DEFAULT_CONSENT
    language: str = "en"
    text: TextOverrides = field(default_factory=dict)
    seed: Annotated[int, Field(strict=True)] = 0
    shuffle: Annotated[bool, Field(strict=True)] = True
    ratings: Annotated[tuple[str, ...], AfterValidator(_normalize_ratings)] = RATINGS
    #: Maps each displayed choice to its label in the trial table.
    emotions: EmotionChoices = field(
        default_factory=lambda: {choice: normalize_label(choice) for choice in EMOTIONS}
    )
    eeg: str = ""
    video: str = ""
    timing: Annotated[Timing, _make_key_validator(Timing)] = Timing()


@dataclass(frozen=True)
class _PlanFile(_PlanOptions):
    clips: tuple[Annotated[_ClipEntry, _make_key_validator(_ClipEntry), _EXPAND_PATH], ...] = ()


@dataclass(frozen=True)
class Plan(_PlanOptions):
    """A validated plan, whose clips have been decoded."""

    clips: tuple[Clip, ...]

    @property
    def texts(self) -> dict[str, str]:
        plan_texts = {"title": self.title, "consent": self.consent, "language": self.language}
        return {**DEFAULT_TEXTS, **self.text, **plan_texts}

    def get_choices(self, rating: str) -> Mapping[Any, Any]:
        """Map the displayed choices of ``rating`` to their values in the trial table."""
        if rating == "emotion":
            return self.emotions
        if rating == "intensity":
            return {self.texts[label]: label for label in INTENSITIES}
        return {step: step for step in range(1, 10)}


def read_plan(path: PathLike) -> Plan:
    """Read and validate a plan, and decode every clip, so that errors occur before the session."""
    file = check_input_file(path)
    check_limit(file, file.stat().st_size, _MAX_PLAN_BYTES, "bytes", "Check that it is the plan.")
    try:
        return _build_plan(tomllib.loads(file.read_text(encoding="utf-8-sig")), file.parent)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{file} is not a TOML plan: {error}. Save it as UTF-8, write paths with / rather "
            "than \\, or draft a new one with `mienwave plan`."
        ) from error
    except ValidationError as error:
        raise InputError(f"{file}: {format_validation_error(error)}") from None
    except RecursionError:
        raise InputError(f"{file} is nested too deeply. Draft one with `mienwave plan`.") from None
    except InputError as error:
        raise InputError(f"{file}: {error}") from error


def _build_plan(document: dict[str, Any], directory: Path) -> Plan:
    schema: Any = Annotated[_PlanFile, _make_key_validator(_PlanFile)]
    options = vars(TypeAdapter(schema).validate_python(document))
    for key in ("eeg", "video"):
        if options[key] and (directory / options[key]).is_file():
            options[key] = str(directory / options[key])
    plan = Plan(**options | {"clips": _read_clips(options["clips"], directory)})
    if "emotion" in plan.ratings and len(set(plan.emotions.values())) < 2:
        raise InputError(f"emotions must have at least two labels; got {list(plan.emotions)}.")
    if len(plan.get_choices("intensity")) < len(INTENSITIES):
        raise InputError(f"text must have distinct values for {', '.join(INTENSITIES)}.")
    if not plan.ratings and not all(clip.emotion for clip in plan.clips):
        raise InputError("With ratings = [], trials have no label. Set each clip's emotion.")
    return plan


def _read_clips(entries: tuple[_ClipEntry, ...], directory: Path) -> tuple[Clip, ...]:
    if not entries:
        raise InputError('clips is empty. Add [[clips]] with file = "..." for each trial.')
    checked = (check_input_file(directory / entry.file) for entry in entries)
    paths = [Path(os.path.normpath(file.absolute())) for file in checked]
    # A clip's name is the shortest path suffix that is unique among the plan's files.
    files = list(dict.fromkeys(paths))
    depth = 1
    while len({file.parts[-depth:] for file in files}) < len(files):
        depth += 1
    infos, errors = {}, []
    for file in track_progress(files, "Decoding clips"):
        try:
            infos[file] = check_clip(file)
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))
    return tuple(
        Clip(file, "/".join(file.parts[-depth:]), normalize_label(entry.emotion), infos[file])
        for file, entry in zip(paths, entries, strict=True)
    )
