"""Messages of fitted recipes, of their controls, and of the check of input against a model."""

from collections.abc import Sequence

from mienwave.report.messages import Messages
from mienwave.text import format_list, format_method_name

_RULES_OMITTED = "The production rules were omitted: "
_EEG_REJECTED = "The model does not use the EEG."
_MAX_NAMES = 6


def _is_average(reference: Sequence[str], electrodes: Sequence[str]) -> bool:
    return len(reference) > max(2, len(electrodes) / 2)


def describe_reference(reference: Sequence[str], electrodes: Sequence[str]) -> str:
    if _is_average(reference, electrodes):
        return "the average"
    return format_list(reference) if reference else "a site that is none of its channels"


def _format_names(names: Sequence[str]) -> str:
    suffix = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES + 2 else ""
    return ", ".join(names[:_MAX_NAMES] if suffix else names) + suffix


def _format_passband(low: float, high: float) -> str:
    return f"{low:g}-{high:g} Hz" if low else f"frequencies up to {high:g} Hz"


def _format_reference_mismatch(reference: list[str], electrodes: list[str]) -> str:
    alternative = ", or that electrode is switched off" if len(reference) == 1 else ""
    option = "average" if _is_average(reference, electrodes) else ",".join(reference)
    return (
        f"{_EEG_REJECTED} The EEG's reference is {describe_reference(reference, electrodes)}"
        f"{alternative}, and the training reference cannot be recovered. Pass the EEG as it was "
        f"recorded, or train with --reference {option}."
    )


MESSAGES: Messages = {
    "model_electrodes_missing": lambda expected, actual, missing: (
        f"{_EEG_REJECTED} It was trained on {_format_names(expected)}, but the EEG has "
        f"{_format_names(actual)}"
        + ("" if missing == expected else f", and lacks {_format_names(missing)}")
        + ". Use the same headset, name its electrodes with --rename, or train with --channels on "
        "those that both have."
    ),
    "model_reference_missing": lambda reference, electrodes, missing: (
        f"{_EEG_REJECTED} The model's reference is {describe_reference(reference, electrodes)}, "
        f"but the EEG lacks {_format_names(missing)}. Use the same headset, or name its electrodes "
        "with --rename."
    ),
    "model_reference_mismatch": _format_reference_mismatch,
    "model_passband_too_narrow": lambda actual_hz, expected_hz: (
        f"{_EEG_REJECTED} The EEG holds only {_format_passband(*actual_hz)}, after a filter or a "
        f"low sampling rate, but the model uses {_format_passband(*expected_hz)}. Pass the EEG "
        f"unfiltered, or train with --set 'hertz=({max(actual_hz[0], expected_hz[0]):g},"
        f"{min(actual_hz[1], expected_hz[1]):g})'."
    ),
    "model_passband_too_wide": lambda actual_hz, expected_hz: (
        f"{_EEG_REJECTED} It was trained on EEG that was filtered to "
        f"{_format_passband(*expected_hz)}, but this holds {_format_passband(*actual_hz)}. Apply "
        "the same filter."
    ),
    "model_amplitude_mismatch": (
        _EEG_REJECTED + " The EEG is {factor:.2g} times as large as the training data. Check its "
        "--unit and the amplifier's gain, or retrain: the default recipe is scale-invariant."
    ),
    "model_columns_missing": lambda column, missing, count: (
        f"The model does not use the {column}, which lacks {len(missing)} of the {count} training "
        f"columns: {_format_names(missing)}. Export it as for the training study."
    ),
    "model_range_mismatch": lambda column, feature, median, expected: (
        f"The model does not use the {column}, most of which lies far outside the training data: "
        f"{feature} is about {median:.3g}, against {' to '.join(f'{v:.3g}' for v in expected)}. "
        "Check its units, or calibrate the model to it with 'mienwave train --from'."
    ),
    "model_electrodes_imputed": lambda missing: (
        f"The EEG lacks {', '.join(missing)}, which the model estimates from the others."
    ),
    "model_requires_video": (
        "A model of recipe {recipe} predicts only at expression markers. Pass a video too."
    ),
    "model_ignores_signal": "The model was trained without {column}, so that signal is not used.",
    "no_prediction": "No second had a signal that the model can use, so nothing was predicted.",
    "calibration_overlaps_training": (
        "The general model was trained on some of these trials, so they cannot validate it."
    ),
    # A model of format 1 or 2 stores the issues of its fit as sentences.
    "stored_model_note": "{text}",
    "signal_not_calibrated": lambda signal: (
        f"The model of the {format_method_name(signal)} is not calibrated: that requires a usable "
        "trial of each class."
    ),
    "classes_without_markers": lambda classes: (
        f"No training trial of {', '.join(map(str, classes))} had a marker."
    ),
    "paper_electrodes_incomplete": lambda channels: (
        f"Of the paper's 15 electrodes, it used {', '.join(channels)}."
    ),
    "paper_electrodes_absent": lambda channels: (
        f"None of the paper's 15 electrodes is present, so it used {', '.join(channels)}."
    ),
    "single_channel_selected": "The EEG channel is {channel}.",
    "rules_class_mismatch": lambda rule_classes, classes: (
        f"{_RULES_OMITTED}they are defined for {', '.join(rule_classes)}, but the classes are "
        f"{', '.join(classes)}. Pass a custom table with --rules."
    ),
    "rules_without_intensity": f"{_RULES_OMITTED}the study rates neither intensity nor arousal.",
    "rules_single_intensity": f"{_RULES_OMITTED}the training trials have only one intensity.",
    "option_ignored": lambda option, accepted_by, ignored_by: (
        f"The option {option!r} is for {format_list(accepted_by)}; {format_list(ignored_by)} has "
        "no such setting."
    ),
    "control_range_too_narrow": (
        "The recipe uses only {low_hz:g}-{high_hz:g} Hz, so the two ranges cannot be compared."
    ),
    "control_without_bands": "The recipe computed no EEG bands that could be left out.",
    "control_without_eeg": "No EEG was used.",
}
