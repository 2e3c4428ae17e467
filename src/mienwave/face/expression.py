"""Score the expression of face crops with the built-in or a custom ONNX network."""

import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mienwave.errors import InputError, check_choice
from mienwave.face.track import CURRENT_NETWORK, FIRST_NETWORK, get_network_path
from mienwave.io.files import PathLike, check_input_file
from mienwave.labels import normalize_label

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, when ONNX Runtime is imported.

BATCH_SIZE = 16  # Larger batches exceed the CPU cache.
#: If the first network's two highest scores differ by less, it also scores the mirrored crop.
#: Mirroring does not improve later networks.
MIRROR_MARGIN = 0.3

#: For each input range, the mean to subtract from pixels in 0-255, and then the divisor.
PIXEL_RANGES = {
    "0:255": (0.0, 1.0),
    "0:1": (0.0, 255.0),
    "-1:1": (127.5, 127.5),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}


def _load_session(path: Path) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # The other cores decode, or process other trials.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no narrower base class.
        raise InputError(f"{path} is no usable ONNX model ({error}). Export it again.") from error


_load_cached_session = functools.cache(_load_session)


class ExpressionModel:
    """An ONNX classifier of greyscale face crops; by default the built-in network.

    Parameters
    ----------
    path : path, optional
        A custom ONNX file. Its input is a batch of square images, with no channel axis or with
        one or three channels first or last. Its first output holds probabilities or logits.
    classes : sequence of str, optional
        The names of that output's columns, unless the file has the metadata entry ``classes``.
    pixels : {"0:255", "0:1", "-1:1", "imagenet"}, optional
        How a float input is scaled, unless the file has the metadata entry ``pixels``.
    network : str, optional
        Without ``path``, the name of a built-in network other than the current one.

    Attributes
    ----------
    classes_ : ndarray of str
    size : int
        The side of a crop in pixels: 48 for the built-in network.

    Examples
    --------
    >>> ExpressionModel().predict_proba(np.zeros((2, 48, 48), np.uint8)).shape
    (2, 8)
    """

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        classes: Sequence[str] | None = None,
        pixels: str | None = None,
        network: str = CURRENT_NETWORK,
    ) -> None:
        self._is_builtin, self._uses_mirroring = path is None, network == FIRST_NETWORK
        self.path = get_network_path(network) if path is None else check_input_file(path)
        self._session = (_load_cached_session if self._is_builtin else _load_session)(self.path)
        metadata = self._session.get_modelmeta().custom_metadata_map
        names = classes or metadata.get("classes", "").split(",")
        self.classes_ = np.array([normalize_label(name) for name in names])
        if not all(self.classes_) or len(set(self.classes_)) < len(names):
            raise InputError(
                f"{self.path} requires a unique class name for each of its scores. "
                "List them in order, as in --classes neutral,happiness,sadness."
            )
        self._inspect_input(pixels or metadata.get("pixels"))

    def _inspect_input(self, pixels: str | None) -> None:
        first_input, *other_inputs = self._session.get_inputs()
        self._input_name, self._takes_uint8 = first_input.name, first_input.type == "tensor(uint8)"
        batch, *shape = first_input.shape or [None]
        self._batch_size = 1 if batch == 1 else BATCH_SIZE
        self._channels_first = len(shape) == 3 and shape[0] in (1, 3)
        self._channels = shape.pop(0 if self._channels_first else 2) if len(shape) == 3 else 0
        is_square = len(shape) == 2 and isinstance(shape[0], int) and shape[0] == shape[1]
        if other_inputs or not is_square or self._channels not in (0, 1, 3):
            shapes = [model_input.shape for model_input in self._session.get_inputs()]
            raise InputError(
                f"{self.path} has inputs of shape {shapes}. Export it with "
                "one input of square images of a fixed size, such as (n, 1, 48, 48)."
            )
        self.size: int = shape[0]
        if self._takes_uint8:
            return
        if pixels is None or (pixels == "imagenet" and self._channels != 3):
            raise InputError(
                f"{self.path} has a float input. Specify its range in training with --pixels "
                "0:255, 0:1, -1:1 or, for three channels, imagenet."
            )
        scaling = PIXEL_RANGES[check_choice("pixel range", pixels, PIXEL_RANGES)]
        self._scaling = np.array(scaling, np.float32)

    def _preprocess_images(self, images: np.ndarray) -> np.ndarray:
        if self._channels:
            images = images[..., None].repeat(self._channels, axis=3)
        if not self._takes_uint8:
            images = (images - self._scaling[0]) / self._scaling[1]
        return np.moveaxis(images, 3, 1) if self._channels_first else images

    def run(self, images: np.ndarray) -> list[np.ndarray]:
        """Return the probabilities, then the network's other outputs, with a row for each crop."""
        images = np.asarray(images)
        if images.dtype != np.uint8 or images.shape[1:] != (self.size, self.size):
            raise InputError(
                f"images must be uint8 of shape (n, {self.size}, {self.size}); "
                f"got {images.dtype} of shape {images.shape}."
            )
        scores, *other_outputs = self.run_session(images)
        if not self._is_builtin:
            scores = self._to_probabilities(scores)
        elif self._uses_mirroring:
            ranked = np.sort(scores, axis=1)
            if (ambiguous := ranked[:, -1] - ranked[:, -2] < MIRROR_MARGIN).any():
                mirrored_scores = self.run_session(images[ambiguous, :, ::-1])[0]
                geometric_mean = np.sqrt(scores[ambiguous] * mirrored_scores)
                scores[ambiguous] = geometric_mean / geometric_mean.sum(axis=1, keepdims=True)
        return [scores, *other_outputs]

    def run_session(self, images: np.ndarray) -> list[np.ndarray]:
        """Return the network's raw outputs, each with a row per crop."""
        if not len(images):
            blank = np.zeros((1, self.size, self.size), np.uint8)
            return [output[:0] for output in self.run_session(blank)]
        batches = np.split(images, range(self._batch_size, len(images), self._batch_size))
        inputs = ({self._input_name: self._preprocess_images(batch)} for batch in batches)
        try:
            outputs = [self._session.run(None, batch) for batch in inputs]
        except Exception as error:
            raise InputError(f"{self.path} failed to run ({error}). Export it again.") from error
        return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]

    def _to_probabilities(self, output: np.ndarray) -> np.ndarray:
        scores = output.reshape(len(output), math.prod(output.shape[1:])).astype(np.float32)
        if scores.shape[1] != len(self.classes_):
            raise InputError(
                f"{self.path} returns {scores.shape[1]} scores, but {len(self.classes_)} classes "
                "are named. Name each one with --classes."
            )
        is_normalized = (scores.min(axis=1) >= 0) & (abs(scores.sum(axis=1) - 1) < 1e-3)
        exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
        softmax = exponentials / exponentials.sum(axis=1, keepdims=True)
        return np.where(is_normalized[:, None], scores, softmax)

    def predict_proba(self, images: np.ndarray) -> np.ndarray:
        """Score uint8 crops of shape (n, size, size), with a column for each of ``classes_``."""
        return self.run(images)[0]

    def predict(self, images: np.ndarray) -> np.ndarray:
        return self.classes_[self.predict_proba(images).argmax(axis=1)]

    def embed(self, images: np.ndarray) -> np.ndarray:
        """Return the network's second output: 128 hidden features for the built-in network."""
        _, *other_outputs = self.run(images)
        if not other_outputs:
            raise InputError(f"{self.path} has no embedding. Export it as a second output.")
        return other_outputs[0]
