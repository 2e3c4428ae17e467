"""Open the live sources, and match them to the inputs of a model."""

from dataclasses import replace
from typing import Any

from mienwave.acquisition.factory import create_eeg_source, create_video_source
from mienwave.acquisition.feeds import Acquisition
from mienwave.errors import InputError, emit_warning
from mienwave.extraction.base import ElectrodeStream, VideoStream, iter_streams
from mienwave.face.track import CURRENT_NETWORK, FIRST_NETWORK, FaceSettings
from mienwave.issues import Issue
from mienwave.models.inference import Model
from mienwave.study.trials import get_signal_name
from mienwave.text import format_list, format_method_name

_SOURCE_KINDS = {ElectrodeStream: "eeg", VideoStream: "video"}


def get_source_kinds(model: Model) -> dict[str, set[str]]:
    """Map each signal of ``model`` to the kinds of source that provide it; none for a table."""
    sources: dict[str, set[str]] = {signal: set() for signal in model.signals}
    for name, extractor in model.inputs.items():
        types = map(type, iter_streams(extractor))
        kinds = [_SOURCE_KINDS[cls] for cls in types if cls in _SOURCE_KINDS]
        # An extractor may read a second signal, as when the face locates the EEG's epochs.
        sources[get_signal_name(name)].update({name} & set(kinds) or kinds[:1])
    return sources


def build_face_settings(
    model: Model | None, detector: str, show_movements: bool
) -> FaceSettings | None:
    """Return the face settings of ``model``, with movements added if ``show_movements``."""
    settings = model.face_settings if model else FaceSettings(detector)
    if not show_movements:
        return settings
    settings = settings or FaceSettings(detector, keep=())
    if settings.network == FIRST_NETWORK:  # This network has no movement outputs.
        if {"scores", "embedding"} & set(settings.keep):
            return settings
        settings = replace(settings, network=CURRENT_NETWORK)
    return replace(settings, keep=tuple(dict.fromkeys([*settings.keep, "movements"])))


def open_acquisition(
    model: Model | None, eeg: Any, video: Any, *, loop: bool, **options: Any
) -> Acquisition:
    """Open the sources, and raise ``InputError`` if ``model`` cannot use them."""
    available = {kind for kind, source in (("eeg", eeg), ("video", video)) if source is not None}
    used = _select_used_kinds(model, available) if model else available
    extra_channels: list[str] = []  # A source may not classify these as electrodes.
    if model and not options["channels"]:
        extra_channels = [*model.requirements.electrodes, *model.configured_channels]
    eeg_source = create_eeg_source(eeg, loop=loop, extra_channels=extra_channels, **options)
    acquisition = Acquisition(eeg_source, create_video_source(video, loop=loop))
    acquisition.unused_kinds = available - used
    if model and acquisition.headset and "eeg" in used:
        try:
            eeg_only = used == {"eeg"}
            issue = model.check_channels(acquisition.headset.channels, eeg_only=eeg_only)
            if issue and eeg_only:  # No window could get a prediction.
                raise InputError(issue.message, [issue])
        except InputError:
            acquisition.close()
            raise
    return acquisition


def _select_used_kinds(model: Model, available: set[str]) -> set[str]:
    sources = get_source_kinds(model)
    required = set[str]().union(*sources.values())
    tables = [signal for signal, kinds in sources.items() if not kinds]
    if not required:
        raise InputError(
            f"The model reads {format_list(map(format_method_name, tables))} from files that no "
            "live source provides. Use predict, or train a model on recordings of EEG or video."
        )
    if not available & required:
        options = format_list((f"--{kind}" for kind in sorted(required)), "or")
        raise InputError(f"The model uses none of these sources. Set {options}.")
    if tables:
        emit_warning(Issue("signal_without_live_source", signals=tables))
    for kind in available - required:
        emit_warning(Issue("source_unused_by_model", kind=kind))
    return available & required
