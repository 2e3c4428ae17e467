"""The export formats of feature tables: the header signature and the measures of each tool.

Patterns match a whole column key, as returned by ``to_column_key``.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mienwave.io.eeg.channels import is_standard_site
from mienwave.io.samples import FeatureTable
from mienwave.io.tables.cells import to_column_key
from mienwave.io.tables.columns import MILLISECOND_COLUMNS, TIME_COLUMNS, ColumnReader
from mienwave.labels import EXPRESSIONS, normalize_label

#: The candidate time columns and frame number columns, in order of preference.
TIME_KEYS = (
    *TIME_COLUMNS,
    *MILLISECOND_COLUMNS,
    *("video_time", "approx_time", "elapsed", "elapsed_time", "time_sec", "datetime", "date_time"),
)
FRAME_KEYS = (
    *("frame", "frame_number", "framenumber", "frame_no", "frameno", "frame_index", "frame_idx"),
    *("frame_id", "frame_num", "frames"),
)
#: Column keys that identify the header row below a tool's preamble.
HEADER_KEYS = (
    *(key for key in TIME_KEYS if key not in ("t", "ms", "millisecond", "milliseconds", "seconds")),
    *("frame", "frameno", "row", "eventsource", "facerectx", "confidence"),
)

_EMOTIONS = (
    "neutral|happiness|happy|joy|sadness|sad|anger|angry|surprised?|fear|scared|disgust(ed)?"
    "|contempt"
)
_POSE = "pitch|yaw|roll"
_BLENDSHAPES = "(brow|cheek|eye|jaw|mouth|nose|tongue)[a-z]+"
_AFFDEX = (
    r"engagement|valence|sentimentality|confusion|attention|dimpler|smile|smirk(_left|_right)?"
    r"|blink(_?rate)?|speaking|adaptive_(valence|engagement)"
    r"|(brow|cheek|chin|eye|inner_brow|jaw|lid|lip|mouth|nose|upper_lip)_?"
    r"(furrow|raise|closure|widen|drop|tighten|press|pucker|stretch|suck|open|wrinkle"
    r"|corner_?depressor)"
)
_FACE_MEASURE = re.compile(rf"({_EMOTIONS})(_evidence)?|au_?\d+(_[a-z]+)?|action_unit_.+")
# Nouns that make a column such as `trial_index` or `row_count` an identifier, not a measure.
_COUNTER_NOUNS = (
    "frame|row|window|epoch|sample|packet|face|subject|participant|session|trial|block|run|segment"
    "|stimulus|stim|video|clip|image|item|label|class|condition|emotion|event|marker|channel"
)
# The columns of a generic table that hold times, identifiers, equipment state or labels.
_METADATA_COLUMNS = (
    r"|unnamed.*|(.+_)?(frame|id|idx|row|window|epoch|sample|counter)(_number|_no|_num)?"
    rf"|(({_COUNTER_NOUNS})_)?(index|count|number)|level_0|.*time_?stamps?.*|time.*|frametime"
    r"|(?!(rise|recovery|reaction|response|dwell)_).+_time|date.*|onset|start|stop|end|duration"
    r"|input|file.*|subject.*|participant.*|session.*|trial.*|stimulus.*|label.*|class|target"
    r"|condition|emotion|expression|valence|arousal|dominance|liking|intensity|marker.*|event.*"
    r"|trigger.*|elements|channel|confidence|success|face|face_?(score|rect.*)|identity.*"
    r"|x|y|width|height|cut|battery.*|.*quality.*|poor_?signal.*|headbandon|(hsi|cq|eq)[._].+"
)
_GENERIC_MEASURES = rf"(?!({_METADATA_COLUMNS})$).*"
_NO_CONTACT = {"headbandon": 0, "poorsignallevel": 200, "poor_signal": 200}


@dataclass(frozen=True)
class FeatureFormat:
    """One export format."""

    name: str
    header_patterns: tuple[str, ...]  # Each of them matches a column of the header.
    measure_pattern: str  # Matches the feature columns.
    is_video: bool = True  # Whether each row is a video frame.
    milliseconds: bool = False  # Whether its times are implicitly in milliseconds.
    #: A row is missing if any of these columns has the given value.
    missing_flags: Mapping[str, float] = field(default_factory=dict)
    na_values: tuple[str, ...] = ()
    ordinal_levels: tuple[str, ...] = ()  # The strings that denote 0, 1, 2...


_IMOTIONS_FACE = r".+_evidence|joy|anger|smile|brow_furrow|engagement"
_OPENFACE_METADATA = "success|confidence|face_id|timestamp|x_0|pose_tx|p_scale"
_IMOTIONS = "eventsource|combined_event_source|sourcestimuliname|slidetype|exportdate"
_PY_FEAT = "facerect(x|width)|facescore|approx_time"
_PY_FEAT_MEASURES = rf"au\d+|{_EMOTIONS}|{_POSE}"

_GENERIC_FLAGS = {"success": 0, "face": 0, **_NO_CONTACT}
GENERIC_FORMAT = FeatureFormat("", (), _GENERIC_MEASURES, False, missing_flags=_GENERIC_FLAGS)
#: The first format that matches a header is used.
FEATURE_FORMATS = (
    FeatureFormat(
        "iMotions",
        ("timestamp", f"{_IMOTIONS}|interocular_distance|nooffaces", _IMOTIONS_FACE),
        rf".+_evidence|({_EMOTIONS}|confusion|frustration|positive|negative)_intensity"
        rf"|{_EMOTIONS}|{_AFFDEX}|({_POSE})(_degrees)?",
        milliseconds=True,
        missing_flags={"nooffaces": 0, "number_of_faces": 0},
    ),
    FeatureFormat(  # Its other sensors, such as skin conductance.
        "iMotions",
        ("timestamp", _IMOTIONS),
        r"(?!(age|gender|name|respondent.*|.*date|.*time|timesignal|samplenumber|.*marker.*"
        rf"|.*event.*|.*stim.*|slide.*|scene.*|keystroke|annotation.*|.*battery.*|.*packet.*)$)"
        rf"{_GENERIC_MEASURES}",
        is_video=False,
        milliseconds=True,
    ),
    FeatureFormat(
        "FaceReader",
        ("video_time", "neutral|action_unit_.+|dominant_expression"),
        rf"{_EMOTIONS}|valence|arousal|{_POSE}|(left_|right_)?action_unit_.+"
        r"|[xyz]_head_orientation|(horizontal|vertical)_gaze_angle|gaze_angle.*",
        na_values=("FIND_FAILED", "FIT_FAILED", "MISSING", "Not Analyzed", "Unknown"),
        ordinal_levels=("NotActive", "A", "B", "C", "D", "E"),
    ),
    FeatureFormat(
        "OpenFace",
        (r"au\d+_[rc]|gaze_0_x|pose_rx", _OPENFACE_METADATA),
        r"au\d+_[rc]|gaze_.+|pose_r[xyz]",
        missing_flags={"success": 0},
    ),
    # py-feat 2 estimates valence. In older exports, such a column is the user's label.
    FeatureFormat(
        "py-feat",
        (_PY_FEAT, "happy|gaze_pitch|jawopen|mesh_x_0"),
        rf"{_PY_FEAT_MEASURES}|valence|arousal|gaze_(pitch|yaw|angle)|{_BLENDSHAPES}",
        missing_flags={"facescore": 0},
    ),
    FeatureFormat("py-feat", (_PY_FEAT,), _PY_FEAT_MEASURES, missing_flags={"facescore": 0}),
    # Its expression columns are the network's classes, which may be custom.
    FeatureFormat(
        "mienwave faces",
        ("frame", "time", "face", "expression|width"),
        _GENERIC_MEASURES,
        missing_flags={"face": 0},
    ),
    FeatureFormat(
        "mienwave bands", ("time", "channel", "alpha1"), _GENERIC_MEASURES, is_video=False
    ),
    FeatureFormat(
        "Mind Monitor",
        ("(delta|alpha)_tp9", "raw_tp9|headbandon|hsi_tp9|elements|battery|accelerometer_x"),
        r"(delta|theta|alpha|beta|gamma)_\w+",
        is_video=False,
        missing_flags=_NO_CONTACT,
    ),
    FeatureFormat("EmotivPRO", (r"pow\..+",), r"pow\..+", is_video=False),
)
#: These may hold a waveform as well.
_HEADSET_APPS = ("Mind Monitor", "EmotivPRO")


def detect_feature_format(keys: Sequence[str]) -> FeatureFormat:
    """Return the first format that matches the column ``keys``, or ``GENERIC_FORMAT``."""

    def has_header(candidate: FeatureFormat) -> bool:
        patterns = map(re.compile, candidate.header_patterns)
        return all(any(map(pattern.fullmatch, keys)) for pattern in patterns)

    return next(filter(has_header, FEATURE_FORMATS), GENERIC_FORMAT)


def has_face_measures(names: Sequence[str]) -> bool:
    """Return True if any of the column ``names`` is an expression or an action unit."""
    return any(_FACE_MEASURE.fullmatch(to_column_key(name)) for name in names)


def identify_exporter(table: ColumnReader) -> str | None:
    """Return the tool that wrote a table with features and no EEG, or None."""
    table_format = detect_feature_format(table.keys)
    is_electrode = (is_standard_site(name) or "eeg" in name.lower() for name in table.names)
    if table_format.name in _HEADSET_APPS or any(is_electrode):
        return None
    return table_format.name or ("a face tool" if has_face_measures(table.names) else None)


def extract_expression_scores(table: FeatureTable) -> FeatureTable:
    """Return the expression columns of ``table``, with canonical names and scaled to [0, 1].

    FACET's evidence e is a base-10 log-odds, so p = 1 / (1 + 10^-e). Affdex scores are
    percentages. Other scores are unchanged.
    """
    keys = [to_column_key(name) for name in table.names]
    # Affdex is identified by the column `joy`, together with its other measures or its range.
    has_affdex_columns = any(key in ("engagement", "brow_furrow", "smile") for key in keys)
    scores: dict[str, np.ndarray] = {}
    for column_name, key, values in zip(table.names, keys, table.values.T, strict=True):
        # py-feat's `_neutral` is a blendshape, not the expression.
        name = "" if column_name == "_neutral" else normalize_label(key.removesuffix("_evidence"))
        if name in EXPRESSIONS and key.endswith("_evidence"):
            scores[name] = (1 + np.tanh(values * np.log(10) / 2)) / 2
        elif name in EXPRESSIONS:
            scores.setdefault(name, values)
    values = np.array(list(scores.values()), dtype=np.float32)
    values = values.reshape(len(scores), len(table.time)).T
    if "joy" in keys and (has_affdex_columns or (values > 1.001).any()):
        values = values / 100
    return FeatureTable(table.time, values, tuple(scores))
