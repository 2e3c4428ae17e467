"""Read a pickled dictionary of arrays without executing its code or loading its arrays.

This reader exists because DEAP is distributed as pickles, and ``pickle.load`` and
``numpy.load(allow_pickle=True)`` execute arbitrary code and load every array. The few globals
that NumPy's pickles reference resolve to inert stubs, never to NumPy's objects, and any other
global is rejected. Large payloads stay in the file until their array is requested.
"""

import io
import math
import pickle
import pickletools
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mienwave.errors import InputError
from mienwave.io.eeg.mne_objects import wrap_read_errors

_OPCODES = {op.code.encode("latin-1"): op for op in pickletools.opcodes}
#: Opcodes that are followed by a length prefix of this many bytes, and then by the payload.
_LENGTH_PREFIX_BYTES = dict.fromkeys(("BINSTRING", "BINBYTES", "BINUNICODE"), 4)
_LENGTH_PREFIX_BYTES |= dict.fromkeys(("BINBYTES8", "BYTEARRAY8", "BINUNICODE8"), 8)
_MAX_OPCODES = 10_000


@dataclass(frozen=True)
class _ByteRange:
    path: Path
    offset: int
    size: int
    is_text: bool  # Python 3 writes protocol 2's bytes as UTF-8, which cannot be read in place.


class _DtypeStub:
    def __init__(self, code: str, *_: object):
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple) -> None:
        self.order = state[1]


class PickledArray:
    """A lazily loaded numeric array in a pickle."""

    def __init__(self, *_: object):
        self.shape: tuple[int, ...] = ()

    def __setstate__(self, state: tuple) -> None:
        shape, dtype, fortran, self._content = state[-4:]
        if not re.fullmatch(r"[<>=|](f[48]|[iu][1248])", name := dtype.order + dtype.code):
            raise ValueError(f"it holds an array of {dtype.code!r}, not of numbers")
        if not all(type(length) is int and length >= 0 for length in shape):
            raise ValueError("an array has no valid shape")
        self.shape, self._dtype, self._fortran = tuple(shape), np.dtype(name), bool(fortran)

    def to_numpy(self) -> np.ndarray:
        """Return the array, memory-mapped if the file stores it as raw bytes."""
        content = self._content
        if isinstance(content, _ByteRange):
            is_text = content.is_text
            content = np.memmap(content.path, np.uint8, "r", content.offset, (content.size,))
            content = content.tobytes().decode() if is_text else content
        if isinstance(content, str):
            content = content.encode("latin-1")
        flat = np.frombuffer(content, self._dtype)
        if len(flat) != math.prod(self.shape):
            raise ValueError(f"an array of shape {self.shape} has {len(flat)} values")
        return flat.reshape(self.shape, order="F" if self._fortran else "C")

    @property
    def is_memory_mappable(self) -> bool:
        """Whether ``to_numpy`` returns a C-ordered memory map, and so reads no data."""
        content = self._content
        return isinstance(content, _ByteRange) and not content.is_text and not self._fortran


def _from_buffer(content: object, dtype: _DtypeStub, shape: tuple, order: str) -> PickledArray:
    array = PickledArray()
    array.__setstate__((shape, dtype, order == "F", content))
    return array


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, path: Path, stripped_pickle: bytes, spans: list[_ByteRange]):
        super().__init__(io.BytesIO(stripped_pickle), encoding="latin1")
        self._path, self._spans = path, spans

    def persistent_load(self, index: Any) -> _ByteRange:
        return self._spans[index]

    def find_class(self, module: str, name: str) -> Any:
        # Each is a new function, so that a pickle cannot set attributes on a shared object.
        match module.replace("._core", ".core"), name:
            case ("numpy.core.multiarray", "_reconstruct") | ("numpy", "ndarray"):
                return lambda *_: PickledArray()
            case "numpy", "dtype":
                return lambda *arguments: _DtypeStub(*arguments)
            case "numpy.core.numeric", "_frombuffer":
                return lambda *arguments: _from_buffer(*arguments)
            case "_codecs", "encode":
                return lambda content, _: content
        raise InputError(
            f"{self._path} is a pickle that names {module}.{name}, which could run code, so it was "
            "refused. Only plain arrays are read: use the data set's original file."
        )


def _strip_payloads(path: Path, file: BinaryIO) -> tuple[bytes, list[_ByteRange]]:
    """Copy the pickle, replacing each large payload with a persistent id."""
    size, stripped_pickle = path.stat().st_size, bytearray()
    spans: list[_ByteRange] = []
    for _ in range(_MAX_OPCODES):
        start = file.tell()
        op = _OPCODES.get(file.read(1))
        if op is None or op.name.startswith("EXT") or op.name == "LONG4":
            raise ValueError("it is truncated, or not a pickle of arrays")
        if op.name in _LENGTH_PREFIX_BYTES:
            length = int.from_bytes(file.read(_LENGTH_PREFIX_BYTES[op.name]), "little")
            if file.tell() + length > size:
                raise ValueError("it is truncated")
            span = _ByteRange(path, file.tell(), length, "UNICODE" in op.name)
            file.seek(length, io.SEEK_CUR)
            if length > 255:
                stripped_pickle += pickle.BININT + struct.pack("<i", len(spans)) + pickle.BINPERSID
                spans.append(span)
                continue
        elif op.arg is not None and op.arg.n == pickletools.UP_TO_NEWLINE and op.name != "PUT":
            for _ in range(2 if op.name in ("GLOBAL", "INST") else 1):
                file.readline()
        elif op.arg is not None:
            argument = op.arg.reader(file)
            if op.name.endswith("PUT") and not 0 <= argument < _MAX_OPCODES:
                raise ValueError("its memo index is invalid")
        if op.name != "FRAME":
            length = file.tell() - start
            file.seek(start)
            stripped_pickle += file.read(length)
        if op.name == "STOP":
            return bytes(stripped_pickle), spans
    raise ValueError(f"it has more than {_MAX_OPCODES} opcodes")


def read_pickled_arrays(path: Path) -> dict[str, PickledArray]:
    with wrap_read_errors(path), path.open("rb") as file:
        content = _RestrictedUnpickler(path, *_strip_payloads(path, file)).load()
        arrays = {key: item for key, item in content.items() if isinstance(item, PickledArray)}
        return {k.decode() if isinstance(k, bytes) else k: array for k, array in arrays.items()}
