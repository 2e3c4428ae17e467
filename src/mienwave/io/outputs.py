"""Recognise earlier outputs by their content. A command may replace no other existing file.

Content identifies an output after it is moved or copied, and also one that release 0.1 wrote.
"""

import gzip
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mienwave.labels import EXPRESSIONS

#: The comment tag of annotated videos, which nothing else distinguishes from recordings.
VIDEO_COMMENT = "Annotated by mienwave"
PARQUET_SIGNATURE = "mienwave features"
_ANNOTATION_EXTRAS = {"source": "mienwave"}
#: Enough for the header of a feature table, or for the info of 1,000 channels in a FIF file.
_SCAN_BYTES = 1 << 20
#: A spreadsheet may have saved a table again, with another separator and with quotes.
_HEADER_TRANSLATION = str.maketrans(";\t -", ",,__", '"\r')


class OutputKind(NamedTuple):
    """The name of a kind of output in messages, and the predicate that recognises its files."""

    name: str
    matches: Callable[[Path], bool]


def _read_head(file: Path, size: int = _SCAN_BYTES) -> bytes:
    with (gzip.open if file.suffix == ".gz" else open)(file, "rb") as stream:
        return stream.read(size)


def _read_columns(file: Path) -> list[str]:
    header = _read_head(file).partition(b"\n")[0].decode("utf-8-sig", "replace")
    return header.lower().translate(_HEADER_TRANSLATION).split(",")


def _make_table_kind(
    name: str, *headers: str, required: Iterable[str] = (), exact: bool = False
) -> OutputKind:
    """Match tables that start with one of ``headers`` (or equal it) and have ``required``."""
    prefixes = [header.split(",") for header in headers]

    def has_header(file: Path) -> bool:
        columns = _read_columns(file)
        has_prefix = any(columns[: None if exact else len(p)] == p for p in prefixes)
        return has_prefix and set(required) <= set(columns)

    return OutputKind(name, has_header)


def _is_feature_table(file: Path) -> bool:
    """A trial table may have the same columns, but it also has one that names recordings."""
    columns = _read_columns(file)
    names_recordings = any(c in ("eeg", "video") or c.endswith("_table") for c in columns)
    has_prefix = columns[:3] == ["subject", "session", "trial"]
    return has_prefix and "time" in columns[:-1] and not names_recordings


def _contains_text(text: str, file: Path) -> bool:
    """Search both ends of ``file``, where container formats keep their metadata."""
    with file.open("rb") as stream:
        stream.seek(max(file.stat().st_size - _SCAN_BYTES, 0))
        return text.encode() in stream.read() or text.encode() in _read_head(file)


def _is_parquet_output(file: Path) -> bool:
    return _read_head(file, 4) == b"PAR1" and _contains_text(PARQUET_SIGNATURE, file)


def _is_model(file: Path) -> bool:
    """A model is a ZIP archive whose first member, named at byte 30, is ``model.json``."""
    head = _read_head(file, 40)
    return head.startswith(b"PK\x03\x04") and head[30:] == b"model.json"


def _is_results_json(file: Path) -> bool:
    first_item, _, rest = b"".join(_read_head(file, 256).split()).partition(b",")
    return first_item.startswith(b'{"format":') and rest.startswith(b'"study":')


def _is_matplotlib_figure(file: Path) -> bool:
    head = _read_head(file, 1100)
    return (
        (head.startswith(b"\x89PNG") and b"Software\0Matplotlib" in head[:88])
        or head.startswith(b"%PDF-1.4\n%\xac\xdc \xab\xba")
        or (head.startswith(b"<?xml") and b">Matplotlib v" in head)
    )


def make_annotation_extras(descriptions: Iterable[str]) -> list[dict[str, str]]:
    """Return the ``extras`` of ``mne.Annotations`` that identify the output of ``markers``.

    Expression names identify it by themselves. Users also write ``blink``, so that needs a source.
    """
    return [{} if name in EXPRESSIONS else dict(_ANNOTATION_EXTRAS) for name in descriptions]


def _is_marker_annotations(file: Path) -> bool:
    import mne

    is_plain_text = file.suffix == ".txt" and not _read_head(file).startswith(b"# MNE-Annotations")
    if is_plain_text or (file.suffix == ".fif" and file.stat().st_size > _SCAN_BYTES):
        return False
    try:
        annotations = mne.read_annotations(file)
    except Exception:  # MNE raises many exception types for a file of another kind.
        return False
    return list(map(dict, annotations.extras)) == make_annotation_extras(annotations.description)


_EVENT_HEADER = "onset,duration,trial_type,confidence"
OUTPUT_KINDS = {
    "bands": _make_table_kind("a table of 'bands'", "time,channel,delta"),
    "faces": _make_table_kind("a table of 'faces'", "frame,time,face,x,y,width,height"),
    "markers": _make_table_kind("a table of 'markers'", "onset,duration,expression,confidence"),
    "events": _make_table_kind(
        "the events of 'markers'", _EVENT_HEADER, f"{_EVENT_HEADER},file", exact=True
    ),
    "sync": _make_table_kind(
        "a table of 'align'", "video_time,eeg_time,part,eeg_blink", exact=True
    ),
    "features": OutputKind("a table of 'features'", _is_feature_table),
    "parquet": OutputKind("a table of 'features'", _is_parquet_output),
    "answers": _make_table_kind(
        "a table of 'predict' or 'live'",
        *("time,emotion,used", "time,expression,neutral", "time,delta,theta"),
    ),
    "predictions": _make_table_kind(
        "the predictions of 'evaluate'", "subject,session,trial,fold,method"
    ),
    "results": OutputKind("the results of 'evaluate'", _is_results_json),
    "report": OutputKind(
        "a report of 'evaluate'", partial(_contains_text, ": mienwave report</title>")
    ),
    "contrast report": OutputKind(
        "a report of 'contrast'", partial(_contains_text, ": mienwave contrast</title>")
    ),
    "measures": _make_table_kind(
        "the measures of 'contrast'",
        "subject,session,trial",
        required=("recorded_order", "left_out"),
    ),
    "contrasts": _make_table_kind("the tests of 'contrast'", "measure,a,b,difference,low,high"),
    "people": _make_table_kind("the people of 'contrast'", "subject,n_trials_compared"),
    "dictionary": _make_table_kind(
        "the dictionary of 'contrast'", "file,column,unit,meaning", exact=True
    ),
    "model": OutputKind("a model", _is_model),
    "epochs": OutputKind("the epochs of 'markers'", partial(_contains_text, "overlaps_previous")),
    "annotations": OutputKind("the annotations of 'markers'", _is_marker_annotations),
    "video": OutputKind("an annotated video", partial(_contains_text, VIDEO_COMMENT)),
    "plot": OutputKind("a plot", _is_matplotlib_figure),
}
