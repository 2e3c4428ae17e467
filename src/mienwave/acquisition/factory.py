"""Create sources from specifications such as ``lsl:Muse`` or ``camera:0``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mienwave.acquisition.boards import BrainFlowBoard
from mienwave.acquisition.camera import Camera
from mienwave.acquisition.lsl import LslStream
from mienwave.acquisition.replay import EegReplay, VideoReplay
from mienwave.acquisition.source import EegSource, Frame, Headset, Source
from mienwave.acquisition.thinkgear import ThinkGear
from mienwave.eeg.cleaning import as_names
from mienwave.errors import InputError
from mienwave.io.eeg.recording import get_microvolt_scale
from mienwave.recordings.eeg import open_eeg
from mienwave.text import format_list

_HEADSET_SYNTAX = "thinkgear:PORT, lsl, lsl:NAME or brainflow:BOARD"


def _parse_source(source: Any) -> tuple[str, str]:
    """Split ``KIND:ADDRESS``. Both parts are empty if ``source`` is not a string."""
    kind, _, address = source.partition(":") if isinstance(source, str) else ("", "", "")
    return kind.strip().lower(), address.strip()


def _check_file_exists(source: Any, device_syntax: str) -> None:
    if isinstance(source, str | Path) and not Path(source).exists():
        raise InputError(
            f"{source} is neither a file nor a device. Specify a file, or {device_syntax}; "
            "`mienwave devices` lists them."
        )


def create_eeg_source(
    source: Any,
    *,
    loop: bool = False,
    channels: str | Sequence[str] | None = None,
    rename: str | Sequence[str] | None = None,
    extra_channels: Sequence[str] = (),
    unit: str | None = None,
    **options: Any,
) -> EegSource | None:
    if source is None or isinstance(source, EegSource):
        return source
    headset: Headset
    match _parse_source(source):
        case "thinkgear", port:
            headset = ThinkGear(port)
        case "lsl", name:
            headset = LslStream(name)
        case "brainflow", board:
            headset = BrainFlowBoard(board)
        case _:
            _check_file_exists(source, _HEADSET_SYNTAX)
            recording = open_eeg(source, channels=channels, rename=rename, unit=unit, **options)
            name = Path(source).name if isinstance(source, str | Path) else "recording"
            return EegReplay(recording, name, loop, extra_channels)
    options |= {"unit": unit} if isinstance(headset, ThinkGear) else {}
    if unused := [f"--{name}" for name, value in options.items() if value is not None]:
        raise InputError(f"{headset.name} reports these values itself. Omit {format_list(unused)}.")
    if unit is not None and get_microvolt_scale(unit) is None:
        raise InputError(f"Unknown unit {unit!r}. Choose from: V, mV, uV, nV.")
    headset.unit, headset.rename, headset.picks = unit, as_names(rename), as_names(channels)
    headset.extra_channels = extra_channels
    return headset


def create_video_source(source: Any, *, loop: bool = False) -> Source[Frame] | None:
    if source is None or isinstance(source, Source):
        return source
    kind, address = _parse_source(str(source) if isinstance(source, int) else source)
    index = (address or "0") if kind in ("camera", "webcam") else "" if address else kind
    if index.isdecimal() and len(index) < 4:
        return Camera(int(index))
    _check_file_exists(source, "camera:NUMBER")
    return VideoReplay(Path(source), loop)
