"""Load YuNet's weights from ``MIENWAVE_MODELS``, from the cache, or by download."""

import contextlib
import hashlib
import os
import threading
import time
from pathlib import Path

from mienwave.errors import InputError
from mienwave.io.files import get_cache_directory, write_atomically

FILE_NAME = "face_detection_yunet_2023mar.onnx"
REPOSITORY = "opencv/face_detection_yunet"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
MAX_BYTES = 1 << 20
TIMEOUT_S = 4.0
RETRY_AFTER_S = 24 * 3600


def _is_checksum_valid(content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == SHA256


def _read_verified(file: Path) -> bytes | None:
    """Return the file's content, or None if it is unreadable or has another checksum."""
    with contextlib.suppress(OSError), file.open("rb") as stream:
        if _is_checksum_valid(content := stream.read(MAX_BYTES)):
            return content
    return None


class WeightsUnavailableError(Exception):
    """YuNet's weights could not be obtained. The message is the cause."""


def _download_weights(url: str) -> bytes:
    import http.client
    import urllib.error
    import urllib.request

    outcome: list[bytes | Exception] = []

    def fetch_url() -> None:
        try:
            with urllib.request.urlopen(url, timeout=TIMEOUT_S) as response:
                outcome.append(response.read(MAX_BYTES))
        except (OSError, ValueError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError):
                error.close()  # It holds the response's socket.
            outcome.append(error)

    # A socket timeout limits neither DNS resolution nor the total time of a slow response.
    thread = threading.Thread(target=fetch_url, daemon=True)
    thread.start()
    thread.join(TIMEOUT_S)
    if not outcome or isinstance(outcome[0], TimeoutError):
        raise WeightsUnavailableError(f"the server sent no file within {TIMEOUT_S:g} s")
    if isinstance(outcome[0], Exception):
        raise WeightsUnavailableError(f"the download failed with {outcome[0]}")
    if not _is_checksum_valid(outcome[0]):
        raise WeightsUnavailableError("the server sent another file, such as a proxy's login page")
    return outcome[0]


def _write_cache_file(file: Path, content: bytes) -> None:
    with contextlib.suppress(OSError, InputError), write_atomically(file) as temporary_path:
        temporary_path.write_bytes(content)


def load_yunet_weights(*, force_retry: bool = False) -> bytes:
    """Return the verified weights. A failed download is retried daily, or if ``force_retry``."""
    if directory := os.environ.get("MIENWAVE_MODELS"):
        custom_path = Path(directory) / FILE_NAME
        if weights := _read_verified(custom_path):
            return weights
        if custom_path.exists():
            raise InputError(
                f"{custom_path} has the wrong checksum. Download it again from {REPOSITORY} on "
                "Hugging Face."
            )
    try:
        cache_path = get_cache_directory() / "models" / FILE_NAME
    except OSError as error:
        raise InputError(
            f"Cannot create the cache directory ({error}). Set MIENWAVE_CACHE to another, or use "
            "--detector haar."
        ) from error
    if weights := _read_verified(cache_path):
        return weights
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "true", "yes"):
        raise WeightsUnavailableError("HF_HUB_OFFLINE forbids the download")
    endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    endpoint_digest = hashlib.sha256(endpoint.encode()).hexdigest()[:12]
    failure_marker = cache_path.with_name(f"failed-{endpoint_digest}")
    has_failed = not force_retry and failure_marker.exists()
    if has_failed and time.time() - failure_marker.stat().st_mtime < RETRY_AFTER_S:
        cause = failure_marker.read_text("utf-8", "replace") or "the download failed"
        raise WeightsUnavailableError(f"within the last day {cause}; --detector yunet retries")
    try:
        weights = _download_weights(f"{endpoint}/{REPOSITORY}/resolve/main/{FILE_NAME}")
    except WeightsUnavailableError as error:
        _write_cache_file(failure_marker, str(error).encode())
        raise
    _write_cache_file(cache_path, weights)
    return weights
