"""Write fitted objects as JSON and plain arrays in a zip file. Reading one never runs its code."""

import io
import json
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import read_array

from mienwave.errors import InputError
from mienwave.extraction.base import BaseExtractor
from mienwave.io.files import PathLike, check_output, write_atomically
from mienwave.issues import Issue

FORMAT = 3
MAX_BYTES = 2**30
_INDEX = "model.json"

Migration = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass
class StoredObject:
    """The stored state of an object, before its class is resolved."""

    class_name: str
    state: dict[str, Any]
    version: int | None = None


@dataclass(frozen=True)
class StoredEstimator:
    """A scikit-learn estimator as skops serialised it, with its predictions for fixed rows."""

    data: bytes
    reference_predictions: np.ndarray | None


def map_records(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Copy ``value``, applying ``convert`` to each stored object and estimator, innermost first."""
    match value:
        case list() | tuple():
            return type(value)(map_records(item, convert) for item in value)
        case dict():
            return {key: map_records(item, convert) for key, item in value.items()}
        case StoredObject(class_name, state, version):
            return convert(StoredObject(class_name, map_records(state, convert), version))
        case StoredEstimator():
            return convert(value)
    return value


def _get_version(stored_type: type) -> dict[str, int]:
    """Return the ``version`` entry of a record; only extractors have one."""
    return {"version": stored_type.version} if issubclass(stored_type, BaseExtractor) else {}


def save_archive(content: dict[str, Any], path: PathLike, types: Iterable[type]) -> None:
    """Store ``content``. Instances of ``types`` are stored by name, others through skops."""
    builtin_types = set(types)
    arrays: dict[str, np.ndarray] = {}

    def add_array(array: np.ndarray) -> str:
        arrays[name := str(len(arrays))] = array
        return name

    def encode_value(value: Any) -> Any:
        if isinstance(value, Issue):
            return {"issue": value.to_dict()}
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, np.ndarray):
            return {"array": add_array(value.astype(str) if value.dtype == object else value)}
        if isinstance(value, list):
            return [encode_value(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [encode_value(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": [[encode_value(k), encode_value(item)] for k, item in value.items()]}
        if type(value) in builtin_types:
            state = {name: encode_value(item) for name, item in vars(value).items()}
            return {"object": type(value).__name__, "state": state, **_get_version(type(value))}
        from mienwave.models.estimator_storage import predict_probe_rows, serialize_estimator

        data = np.frombuffer(serialize_estimator(value), dtype=np.uint8)
        return {"skops": add_array(data), "answers": add_array(predict_probe_rows(value))}

    check_output(path, kind="model")
    index = json.dumps({"format": FORMAT, "content": encode_value(content)})
    with (
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.writestr(_INDEX, index)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load_archive(
    path: Path, resolve_type: Callable[[str], type], migrations: Mapping[int, Migration]
) -> dict[str, Any]:
    """Read a model file, instantiating only ``resolve_type`` classes and scikit-learn's.

    ``migrations`` lead from each earlier format to the next. They run on the decoded JSON, before
    any class or version is looked up.
    """

    def decode_value(value: Any) -> Any:
        match value:
            case list():
                return [decode_value(item) for item in value]
            case {"array": name}:
                return arrays[name]
            case {"issue": record}:
                return Issue.from_dict(record)
            case {"tuple": items}:
                return tuple(decode_value(item) for item in items)
            case {"dict": pairs}:
                return {decode_value(key): decode_value(item) for key, item in pairs}
            case {"object": name, "state": state}:
                attributes = {key: decode_value(item) for key, item in state.items()}
                return StoredObject(name, attributes, value.get("version"))
            case {"skops": name}:
                return StoredEstimator(arrays[name].tobytes(), arrays.get(value.get("answers")))
        return value

    def build_instance(record: StoredObject | StoredEstimator) -> Any:
        if isinstance(record, StoredEstimator):
            from mienwave.models.estimator_storage import deserialize_estimator

            return deserialize_estimator(record.data, record.reference_predictions, path)
        name = record.class_name
        if record.version != _get_version(stored_type := resolve_type(name)).get("version"):
            raise InputError(f"{path} requires a newer mienwave's {name}. Upgrade to open it.")
        instance: object = object.__new__(stored_type)
        vars(instance).update(record.state)
        return instance

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to over 1 GB, the limit for a model.")
            index = json.loads(archive.read(_INDEX))
            if index["format"] > FORMAT:
                raise InputError(f"{path} was saved by a newer mienwave. Upgrade to open it.")
            names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            arrays = {name: read_array(io.BytesIO(archive.read(f"{name}.npy"))) for name in names}
        content = decode_value(index["content"])
        for source_format in range(index["format"], FORMAT):
            content = migrations[source_format](content)
        return map_records(content, build_instance)
    except InputError:
        raise
    except Exception as error:  # A corrupt archive can fail in nearly any way.
        raise InputError(
            f"{path} is not a mienwave model, or is truncated or corrupt ({error!r}). "
            "Copy it again, or make one with 'mienwave train'."
        ) from error
