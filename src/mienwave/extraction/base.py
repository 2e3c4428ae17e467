"""The extractor interface: the streams that an extractor reads, and the features it returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from mienwave.eeg.cleaning import Cleaning
from mienwave.errors import InputError
from mienwave.face.track import FaceSettings, FaceTrack
from mienwave.io.samples import Eeg, FeatureTable
from mienwave.issues import Issue
from mienwave.study.trials import TABLE_COLUMN_SUFFIX

#: The name of the stream of EMG and EOG channels.
PERIPHERAL = "peripheral"


@dataclass(frozen=True)
class Extracted:
    """The output of one extractor for one segment.

    Attributes
    ----------
    tables : dict of str to FeatureTable
        Features over time. The default recipe fits one model to each table.
    arrays : dict of str to ndarray
        Other outputs. The report reads ``channels``, and ``hum`` and ``spectrum`` by channel.
    usable : float
        The usable fraction of the segment, from 0 to 1.
    issues : tuple of Issue
    missing_reason : Issue or None
        Why there are no features, if there are none.
    unreadable : bool
        Whether that reason is a recording that could not be read.
    """

    tables: dict[str, FeatureTable] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    usable: float = 1.0
    issues: tuple[Issue, ...] = ()
    missing_reason: Issue | None = None
    unreadable: bool = False

    @classmethod
    def of(
        cls, measures: Mapping[str, ArrayLike], time: ArrayLike = 0.0, usable: float = 1.0
    ) -> Self:
        """Build the output from named measures.

        Parameters
        ----------
        measures : mapping of str to float or array
            One value for the whole trial, or one for each ``time``. NaN is missing.
        time : float or array
            Seconds from the trial's start.
        usable : float
            The usable fraction of the trial.

        Returns
        -------
        Extracted

        Examples
        --------
        >>> extracted = Extracted.of({"heart_rate": 71.5, "responses": 3})
        >>> [table.names for table in extracted.tables.values()]
        [('heart_rate', 'responses')]
        """
        times, *columns = np.broadcast_arrays(np.atleast_1d(time), *measures.values())
        values = np.array(columns, dtype=np.float32).reshape(len(columns), len(times)).T.copy()
        values[np.isinf(values)] = np.nan
        valid = ~np.isnan(values).all(axis=1)
        if not valid.any():
            return cls(usable=0.0, missing_reason=Issue("no_measure_values"))
        table = FeatureTable(times[valid].astype(float), values[valid], tuple(measures))
        return cls({"measures": table}, usable=usable)


class Column(NamedTuple):
    """The metadata of one feature column. A field that does not apply is empty or None."""

    name: str
    channel: str = ""
    band: str = ""
    range_hz: tuple[float, float] | None = None
    unit: str = ""
    description: str = ""


@dataclass(frozen=True)
class VideoStream:
    """One tracked face, as a ``FaceTrack``; about ``frame_count`` frames per trial, if given."""

    settings: FaceSettings
    frame_count: int | None = None


@dataclass(frozen=True)
class ElectrodeStream:
    """The electrodes and any ``extra_channels``, as an ``Eeg``."""

    extra_channels: tuple[str, ...] = ()


@dataclass(frozen=True)
class TableStream:
    """The features in the file of a ``<name>_table`` column, and any ``extra_columns``."""

    column: str
    extra_columns: tuple[str, ...] = ()


Samples = Eeg | FaceTrack | FeatureTable
RecordedStream = str | VideoStream | ElectrodeStream | TableStream
type Stream = RecordedStream | BaseExtractor


@runtime_checkable
class Extractor(Protocol):
    """A frozen dataclass that computes features from the streams of one segment.

    Its fields and ``version`` are its cache key, and all that a saved model stores of it.

    Attributes
    ----------
    reads : tuple
        Its streams: ``"eeg"``, ``"peripheral"``, a ``"<name>_table"``, the name of a recorded
        channel, or a ``VideoStream``. It is called with one argument for each,
        with time zero at the segment's start, or with None for a stream that was not recorded.
    version : int
        Incremented whenever the same fields produce different features.
    """

    version: ClassVar[int]

    @property
    def reads(self) -> tuple[Stream, ...]: ...

    def __call__(self, *streams: Any, **_: Any) -> Extracted: ...

    def describe(self) -> str:
        """Return its sentences for a paper's methods section."""


@dataclass(frozen=True)
class BaseExtractor:
    """An ``Extractor`` with defaults for all that the pipeline may ask of one.

    It may also read another ``BaseExtractor``, whose output it then receives.
    """

    version: ClassVar[int] = 1

    @property
    def reads(self) -> tuple[Stream, ...]:
        raise NotImplementedError

    def __call__(self, *streams: Any, **_: Any) -> Extracted:
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError

    @property
    def preprocessing(self) -> Cleaning | None:
        """The steps applied to the electrodes before features are computed, if it reads them."""
        return None

    def extract(self, *streams: Any) -> Extracted:
        """Apply the preprocessing steps to the EEG among ``streams``, and compute the features."""
        if cleaning := self.preprocessing:
            streams = tuple(cleaning.apply_steps(s) if isinstance(s, Eeg) else s for s in streams)
        return self(*streams)

    def with_preprocessing(self, **changes: Any) -> Self:
        """Return a copy with ``changes`` to ``preprocessing``, held in a field ``cleaning``."""
        if self.preprocessing is None:
            return self
        fields: dict[str, Any] = {"cleaning": replace(self.preprocessing, **changes)}
        return replace(self, **fields)

    def describe_columns(self, table_name: str, extracted: Extracted) -> tuple[Column, ...]:
        """Return the metadata of a table's columns. ``extracted`` may be a summary with no rows."""
        return tuple(map(Column, extracted.tables[table_name].names))

    def as_unpooled(self) -> Self:
        """Return a copy that keeps a row per window or frame, without pooling over time."""
        return self

    def without_columns(self, excluded: Mapping[str, tuple[str, ...]]) -> Self:
        """Return a copy that drops the features listed for its ``<name>_table`` column."""
        return self

    def extract_sliding(
        self, streams: Mapping[str, Samples | None], stops: Sequence[float], span_s: float
    ) -> dict[float, Extracted]:
        """Return, by stop time, the outputs of those windows that can share their computation.

        Each must equal a call on the ``span_s`` seconds before its stop time.
        """
        return {}


@dataclass(frozen=True)
class CustomExtractor(BaseExtractor):
    """The adapter that gives a user's ``extractor`` the defaults of ``BaseExtractor``."""

    extractor: Extractor

    @classmethod
    def from_option(cls, name: str, extractor: Any) -> Self:
        """Validate the item ``name`` of the option ``extractors``."""
        if missing := {"reads", "version", "describe", "__call__"} - set(dir(extractor)):
            raise InputError(f"The extractor {name!r} must define {', '.join(sorted(missing))}.")
        if isinstance(extractor.reads, str):
            raise InputError(f"{name}.reads must be a tuple, as in ({extractor.reads!r},).")
        return cls(extractor)

    @property
    def reads(self) -> tuple[Stream, ...]:
        return self.extractor.reads

    def __call__(self, *streams: Any, **_: Any) -> Extracted:
        if not isinstance(extracted := self.extractor(*streams), Extracted):
            raise TypeError(f"{self.extractor!r} must return an Extracted: see Extracted.of.")
        return extracted

    def describe(self) -> str:
        return self.extractor.describe()


#: Extractors by name: the name of their signal, with ``_table`` for one that reads a table.
type Inputs = Mapping[str, BaseExtractor]
#: The outputs of ``Inputs`` for one segment, without those whose streams were not recorded.
type Features = dict[str, Extracted]


def as_stream(stream: Stream) -> Stream:
    """Expand the shorthands ``"eeg"`` and ``"<name>_table"``."""
    if isinstance(stream, str) and stream.endswith(TABLE_COLUMN_SUFFIX):
        return TableStream(stream)
    return ElectrodeStream() if stream == "eeg" else stream


def iter_streams(*extractors: Extractor) -> Iterator[RecordedStream]:
    """Yield the recorded streams that ``extractors`` read, directly or through other extractors."""
    for stream in (as_stream(stream) for extractor in extractors for stream in extractor.reads):
        yield from [stream] if isinstance(stream, RecordedStream) else iter_streams(stream)


def get_stream_column(stream: RecordedStream) -> str:
    """Return the column of the trial table whose file holds ``stream``."""
    if isinstance(stream, TableStream):
        return stream.column
    return "video" if isinstance(stream, VideoStream) else "eeg"


def list_input_columns(extractor: Extractor) -> list[str]:
    return list(dict.fromkeys(map(get_stream_column, iter_streams(extractor))))


def get_face_settings(inputs: Inputs) -> FaceSettings | None:
    """Return the settings with which ``inputs`` read video, or None if they read none."""
    streams = iter_streams(*inputs.values())
    return next((stream.settings for stream in streams if isinstance(stream, VideoStream)), None)
