"""The on-disk feature cache, keyed by the hash of everything that an entry depends on.

An entry is a checksum, a line of JSON, and the bytes of its arrays. It is written atomically,
so concurrent runs can share the cache.
"""

import json
import math
import os
import re
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import xxhash

from mienwave.extraction.base import Extracted
from mienwave.extraction.digests import hash_dependencies, hash_file, hash_value
from mienwave.io.files import get_cache_directory
from mienwave.io.samples import FeatureTable
from mienwave.issues import Issue
from mienwave.recordings.eeg import list_eeg_files
from mienwave.study.trials import InMemoryRecording

#: Arrays and JSON values, by name.
CacheEntry = dict[str, Any]
#: The hash of each file's content, so that it is computed once per run.
Digests = dict[Path, str]

#: Matches entries, temporary files of a killed run, and entries of version 0.1.
_ENTRY_PATTERN = re.compile(
    r"(\.[0-9a-f]{8}-)?((track|trial)-[0-9a-f]{32}|(face|eeg)-[0-9a-f]{32}\.npz)"
)
_CHECKSUM_BYTES = 32
_ALIGNMENT = 16


def get_features_directory() -> Path:
    directory = get_cache_directory() / "features"
    directory.mkdir(mode=0o700, exist_ok=True)
    return directory


class FeatureCache:
    """One task's handle on the cache, which memoises the hashes that it computes."""

    def __init__(self, digests: Digests | None = None) -> None:
        self.digests = {} if digests is None else digests
        self._recording_files: dict[Path, list[Path]] = {}
        self._extractor_digests: dict[int, tuple[object, str]] = {}

    @cached_property
    def _directory(self) -> Path:
        return get_features_directory()

    def hash_file(self, file: Path | InMemoryRecording) -> str:
        """Return the hash of a recording's content."""
        if isinstance(file, InMemoryRecording):
            return file.digest
        if file not in self.digests:
            self.digests[file] = hash_file(file) if file.is_file() else f"absent {file}"
        return self.digests[file]

    def list_recording_files(self, recording: Path) -> list[Path]:
        """Return ``list_eeg_files(recording)``, memoised."""
        if recording not in self._recording_files:
            self._recording_files[recording] = list_eeg_files(recording)
        return self._recording_files[recording]

    def hash_extractor(self, extractor: object) -> str:
        if id(extractor) not in self._extractor_digests:
            self._extractor_digests[id(extractor)] = extractor, hash_value(extractor)
        return self._extractor_digests[id(extractor)][1]

    def get_or_compute(
        self,
        kind: str,
        files: Sequence[Path | InMemoryRecording],
        key: str,
        compute: Callable[[], CacheEntry],
    ) -> CacheEntry:
        """Return the entry for ``key`` and the content of ``files``, computing it on a miss."""
        digests = [self.hash_file(file) for file in files]
        suffixes = [file.suffix.lower() for file in files if isinstance(file, Path)]
        text = " ".join([hash_dependencies(kind), *digests, *suffixes, key])
        name = f"{kind}-{xxhash.xxh3_128_hexdigest(text.encode(errors='replace'))}"
        with suppress(OSError):
            content = (self._directory / name).read_bytes()
            checksum = _compute_checksum(name, memoryview(content)[_CHECKSUM_BYTES:])
            if content[:_CHECKSUM_BYTES] == checksum:
                return _decode_entry(content)
        entry = compute()
        body = _encode_entry(entry, [*map(str, files), *digests])
        temporary_path = self._directory / f".{uuid.uuid4().hex[:8]}-{name}"
        try:
            with open(os.open(temporary_path, _CREATE_FLAGS, 0o600), "wb") as file:  # noqa: PTH123
                file.write(_compute_checksum(name, body) + body)
            temporary_path.replace(self._directory / name)
        except OSError:  # On a full disk, the next run computes the entry again.
            with suppress(OSError):
                temporary_path.unlink()
        return entry


_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


def _compute_checksum(name: str, body: bytes | memoryview) -> bytes:
    """Hash ``name`` too, so that an entry under another name fails the check."""
    digest = xxhash.xxh3_128(name.encode())
    digest.update(body)
    return digest.hexdigest().encode()


def _align_size(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _encode_entry(entry: CacheEntry, sources: list[str]) -> bytes:
    arrays = {name: value for name, value in entry.items() if isinstance(value, np.ndarray)}
    header = {
        "sources": sources,
        "plain": {name: value for name, value in entry.items() if name not in arrays},
        "arrays": [[name, array.dtype.str, array.shape] for name, array in arrays.items()],
    }
    parts = [f"{json.dumps(header)}\n".encode(), *(array.tobytes() for array in arrays.values())]
    return b"".join(part.ljust(_align_size(len(part)), b"\0") for part in parts)


def _decode_entry(content: bytes) -> CacheEntry:
    end = content.index(b"\n") + 1
    header, offset = json.loads(content[_CHECKSUM_BYTES:end]), _align_size(end)
    entry = header["plain"]
    for name, dtype, shape in header["arrays"]:
        # A copy, so that keeping one array does not keep the whole entry in memory.
        array = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape).copy()
        entry[name], offset = array, offset + _align_size(array.nbytes)
    return entry


def pack_extracted(extracted: Extracted) -> CacheEntry:
    reason = extracted.missing_reason
    entry: CacheEntry = {
        "usable": float(extracted.usable),
        "issues": [issue.to_dict() for issue in extracted.issues],
        "missing_reason": reason and reason.to_dict(),
        "tables": list(extracted.tables),
        "arrays": list(extracted.arrays),
    }
    for name, table in extracted.tables.items():
        entry[f"time {name}"], entry[f"values {name}"] = table.time, table.values
        entry[f"names {name}"] = np.frombuffer(orjson.dumps(table.names), np.uint8)
    return entry | {f"array {name}": np.asarray(a) for name, a in extracted.arrays.items()}


@lru_cache(maxsize=64)
def _decode_names(text: bytes) -> tuple[str, ...]:
    """Return one shared tuple for all trials with the same names, which may number thousands."""
    return tuple(orjson.loads(text))


def unpack_extracted(entry: CacheEntry) -> Extracted:
    tables = {}
    for name in entry["tables"]:
        names = _decode_names(entry[f"names {name}"].tobytes())
        tables[name] = FeatureTable(entry[f"time {name}"], entry[f"values {name}"], names)
    arrays = {name: entry[f"array {name}"] for name in entry["arrays"]}
    issues, reason = tuple(map(Issue.from_dict, entry["issues"])), entry["missing_reason"]
    return Extracted(tables, arrays, entry["usable"], issues, reason and Issue.from_dict(reason))


def list_cache_entries() -> list[Path]:
    """List the entries. Any other file in the directory belongs to the user."""
    paths = get_features_directory().iterdir()
    return [path for path in paths if _ENTRY_PATTERN.fullmatch(path.name)]


def _read_entry_sources(entry: Path) -> list[str] | None:
    """Return the paths and digests of an entry's inputs; None if it is corrupt or outdated."""
    try:
        with entry.open("rb") as file:
            return list(json.loads(file.readline()[_CHECKSUM_BYTES:])["sources"])
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return None


def has_in_memory_source(entry: Path) -> bool:
    """Return whether ``entry`` was computed from an MNE object, which has no path."""
    sources = _read_entry_sources(entry)
    return bool(entry.name.startswith("trial-") and sources and not Path(sources[0]).is_absolute())


def find_cache_entries(files: Iterable[Path]) -> list[Path]:
    """List the entries computed from ``files``, by path or by content, and all unreadable ones."""
    paths = [file.parent.resolve() / file.name for file in files]
    keys = {*map(str, paths), *(hash_file(path) for path in paths if path.is_file())}
    return [
        entry
        for entry in list_cache_entries()
        if (sources := _read_entry_sources(entry)) is None or not keys.isdisjoint(sources)
    ]
