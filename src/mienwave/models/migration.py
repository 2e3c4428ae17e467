"""Upgrade a model file's content from each earlier format to the next.

Every name and value here is a literal of the format that it belongs to. None may come from the
current extractors or recipes, whose names and defaults can change.
"""

import math
from typing import Any

import numpy as np

from mienwave.issues import Issue
from mienwave.models.storage import Migration, StoredObject, map_records

#: Class names of format 2, and their names in format 3.
RENAMED_CLASSES: dict[str, str] = {
    "Expressions": "ExpressionExtractor",
    "Crops": "FaceCropExtractor",
    "Spectra": "BandPowerExtractor",
    "RawWindows": "RawWindowExtractor",
    "Supplied": "TableExtractor",
    "Onsets": "OnsetExtractor",
    "FilteredWindows": "FilteredWindowExtractor",
    "SpectralWindows": "SpectralWindowExtractor",
    "Needs": "InputRequirements",
    "Seen": "TrainingProvenance",
    "PersonalModel": "SubjectModel",
    "LinearExpert": "RidgeEstimator",
    "NetworkExpert": "ExpressionScoreEstimator",
    "UsersExpert": "CustomEstimator",
    "Rows": "TableStacker",
    "WindowRows": "WindowStacker",
}
_EXPERT_ATTRIBUTES = {"own_units": "mixed_units", "rows_": "transformer_", "spread_": "scale_"}
#: By format 2 class name, the attributes that format 3 renames, including those that
#: ``_FORMAT_3_ATTRIBUTES`` adds. A subclass needs its own entry. "Model" is the top level.
RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "Crops": {"frames": "frame_count"},
    "Spectra": {"taper_share": "taper_fraction"},
    "RawWindows": {"hertz": "range_hz"},
    "Supplied": {"without": "excluded", "also": "extra_columns"},
    "Cleaning": {"subtract_hum": "subtract_line_noise"},
    "Needs": {"picked": "selected", "level": "level_range_db"},
    "ColumnRanges": {"size": "magnitude"},
    "Seen": {
        "contents": "digests",
        "spans": "intervals",
        "one_label": "single_label",
        "personal": "is_calibration",
    },
    "Model": {"needs": "requirements", "sharpness": "inverse_temperatures", "seen": "provenance"},
    "SignalModel": {"experts_": "base_estimators_", "width_": "n_outputs_"},
    "PersonalModel": {"experts_": "base_estimators_", "width_": "n_outputs_"},
    "LinearExpert": _EXPERT_ATTRIBUTES,
    "NetworkExpert": _EXPERT_ATTRIBUTES,
    "UsersExpert": _EXPERT_ATTRIBUTES | {"width_": "n_outputs_"},
    "Rows": {"own_units": "mixed_units"},
}
#: By format 2 class name, the format 3 version of an extractor that had version 1. The attributes
#: added to it must make that version compute the features of version 1.
RAISED_VERSIONS: dict[str, int] = {}

_FORMAT_1_BANDS = {
    "delta": (1, 3),
    "theta": (4, 7),
    "alpha1": (8, 10),
    "alpha2": (11, 13),
    "beta1": (14, 20),
    "beta2": (21, 30),
    "gamma1": (31, 40),
    "gamma2": (41, 50),
}
#: The parameters that format 2 added to each recipe, with the values that format 1 implied.
_FORMAT_2_PARAMETERS: dict[str, dict[str, Any]] = {
    "Default": {"tables": True, "estimators": None, "extractors": None, "relative": None},
    "Huang2017": {"mains": None},
    "Markers": {"channels": None, "mains": None, "relative": None},
    "Aguinaga2021": {"channels": None, "mains": None},
}
#: A band whose mean power was this far below its lower neighbour's had been filtered out.
_FILTERED_DB = 10.0
_MAX_DETECTABLE_HZ = 45  # A cutoff above this cannot be detected from the band means.

_COVARIANCE_BANDS = {"theta": (4, 7), "alpha": (8, 13), "beta": (14, 30), "gamma": (31, 45)}
_SPECTRAL_STATE = {
    "power_bands": tuple(_FORMAT_1_BANDS.items()),
    "covariance_bands": tuple(_COVARIANCE_BANDS.items()),
    "covariance_shrinkage": 0.1,
    "max_covariance_channel_count": 64,
}
_SPECTRAL_SETTINGS = StoredObject("SpectralSettings", _SPECTRAL_STATE)
_DYNAMICS_STATE = {
    "spread_radius_s": 1.5,
    "speed_step_s": 0.2,
    "movement_scale": 16.0,
    "score_scale": 10.0,
    "position_scale": 27.0,
    "movement_stds": (0.09, 0.04, 0.03, 0.1, 0.04, 0.1, 15.0, 12.0, 12.0),
}
#: By class name, the constants that format 2 left to the code and format 3 stores.
_FORMAT_3_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "Default": {"spectral_settings_": _SPECTRAL_SETTINGS},
    "Huang2017": {"spectral_settings_": _SPECTRAL_SETTINGS},
    "Markers": {"spectral_settings_": _SPECTRAL_SETTINGS},
    "Rows": {"max_z_score_": 6.0},
    "Rhythms": {
        "edges_hz": ((0.2, 3.5), (3.5, 7.5), (7.5, 13.0), (13.0, 28.0), (28.0, 47.0)),
        "order": 8,
    },
    "Cleaning": {"notch_half_width_hz": 2.5, "max_unusable_fraction": 0.5, "steps": ()},
    "Spectra": {
        "spectral_settings": _SPECTRAL_SETTINGS,
        "segment_s": 4.0,
        "max_power_row_count": 16,
        "max_covariance_row_count": 4,
        "artifact_band_count": 2,
        "artifact_power_ratio": 3.0,
        "min_baseline_s": 0.5,
        "derived_measures": (),
    },
    "RawWindows": {
        "min_high_pass_hz": 0.5,
        "filter_order": 8,
        "max_variance_ratio": 16.0,
        "min_usable_window_fraction": 0.5,
    },
    "FilteredWindows": {
        "min_usable_channel_fraction": 0.5,
        "random_grid_s": 0.1,
        "passband_hz": (0.2, 47.0),
        "output_sfreq": 128.0,
        "filter_order": 8,
    },
    "SpectralWindows": {
        "min_usable_channel_fraction": 0.5,
        "random_grid_s": 0.1,
        "spectral_settings": _SPECTRAL_SETTINGS,
        "welch_segment_s": 1.0,
        "welch_step_fraction": 0.25,
    },
    "Supplied": {"max_row_count": 256, "max_change_row_count": 16},
    "Expressions": {
        "max_row_count": 16,
        "log_score_offset": 1e-4,
        "log_score_divisor": 10.0,
        "dynamics_settings": StoredObject("DynamicsSettings", _DYNAMICS_STATE),
        "derived_measures": (),
    },
    "MarkerRule": {
        "max_detection_gap_s": 0.2,
        "min_visible_s": 0.4,
        "max_dip_s": 0.5,
        "baseline_s": 2.0,
        "baseline_quantiles": (0.1, 0.4),
        "min_rise_fraction": 0.05,
        "min_rise_noise_ratio": 3.0,
        "max_rise_s": 1.0,
        "max_onset_lag_s": 0.1,
        "max_occlusion_change": 0.4,
    },
}


def migrate_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Add the feature constants of format 2, then apply the version and name tables."""
    model = map_records(StoredObject("Model", content), _add_format_3_attributes)
    return map_records(model, _apply_format_3_names).state


def _add_format_3_attributes(record: Any) -> Any:
    if isinstance(record, StoredObject):
        record.state |= _FORMAT_3_ATTRIBUTES.get(record.class_name, {})
        if (notes := record.state.pop("notes_", None)) is not None:
            record.state["issues_"] = [Issue("stored_model_note", "note", text=n) for n in notes]
    return record


def _apply_format_3_names(record: Any) -> Any:
    if not isinstance(record, StoredObject):
        return record
    name = record.class_name
    new_names = RENAMED_ATTRIBUTES.get(name, {})
    state = {new_names.get(key, key): value for key, value in record.state.items()}
    version = RAISED_VERSIONS.get(name, 1) if record.version == 1 else record.version
    return StoredObject(RENAMED_CLASSES.get(name, name), state, version)


def migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Add a model's extractors and input requirements, which format 1 left to the code."""
    recipe, about = content["recipe"], content["about"]
    state = recipe.state = _FORMAT_2_PARAMETERS[recipe.class_name] | recipe.state
    state["reference"] = state.get("reference") or "recorded"
    state.setdefault("range_", (-math.inf, math.inf))
    models = state.get("models_", {"eeg": state["model_"]} if "model_" in state else {})
    for model in models.values():
        _rename_format_1_attributes(model.state, about["inputs"])
    estimators = {signal: model.state["experts_"] for signal, model in models.items()}
    inputs = {
        name: extractor
        for name, extractor in _build_extractors(recipe, about["inputs"]).items()
        if (signal := name.removesuffix("_table")) in (state.get("signals") or [signal])
        and signal in state.get("signals_", [signal])
    }
    requirements: dict[str, Any] = {
        **dict.fromkeys(("picked", "reference", "passband", "level")),
        **{"electrodes": (), "recorded": (), "rereferences": False, "filtered": False},
        "tables": {},
    }
    for name, extractor in inputs.items():
        estimator = estimators.get(name.removesuffix("_table"), {}).get("table")
        if extractor.class_name == "Supplied" and estimator:
            rows = estimator.state["rows_"].state
            extractor.state["also"] = rows["names_"]
            requirements["tables"][name] = _compute_column_ranges(rows)
    if "eeg" in inputs and not state.get("peripheral"):
        # Models of the marker recipes listed no electrodes.
        requirements["electrodes"] = tuple(about["channels"] or state.get("channels_", ()))
        if estimator := estimators.get("eeg", {}).get("power"):
            rows = estimator.state["rows_"].state
            requirements |= _infer_eeg_requirements(rows, requirements["electrodes"])
    return content | {"inputs": inputs, "needs": StoredObject("Needs", requirements)}


def _rename_format_1_attributes(model: dict[str, Any], recorded: list[str]) -> None:
    estimators = model["experts_"]
    for estimator in estimators.values():
        for part in (estimator, estimator.state.get("rows_")):
            if part and "foreign" in part.state:
                part.state["own_units"] = part.state.pop("foreign")
    # A table's change from its baseline had the name that is now only band power's.
    if "eeg_table" in recorded and "change" in estimators:
        index = list(estimators).index("change")
        model["weights_"] = model["weights_"][[*range(len(estimators)), index]]
        estimators["table_change"] = estimators["change"]


def _build_extractors(recipe: StoredObject, recorded: list[str]) -> dict[str, StoredObject]:
    """Return the format 2 extractors that compute the features of a format 1 ``recipe``."""
    state = recipe.state

    def build_extractor(class_name: str, **fields: Any) -> StoredObject:
        return StoredObject(class_name, fields, version=1)

    def build_face_settings(*keep: str) -> StoredObject:
        fields = {"detector": state["detector"], "fps": state["fps"], "keep": keep}
        return StoredObject("FaceSettings", fields | {"person": "largest", "network": "ferplus-1"})

    def build_table_extractor(column: str, *, pooled: bool) -> StoredObject:
        return build_extractor("Supplied", column=column, without=(), also=(), pooled=pooled)

    peripheral = state.get("peripheral", False)
    uses_markers = recipe.class_name in ("Markers", "Aguinaga2021")
    cleaning = StoredObject("Cleaning", {key: state[key] for key in ("channels", "reference")})
    cleaning.state["mains"] = () if state["mains"] is None else (float(state["mains"]),)
    cleaning.state["subtract_hum"] = uses_markers
    if peripheral:
        cleaning.state |= {"channels": None, "reference": "recorded"}
    if uses_markers:
        spectral = recipe.class_name == "Markers"
        rule = {"threshold": state["marker_threshold"]} | {k: state[k] for k in ("hold", "rest")}
        settings = build_face_settings("scores" if spectral else "embedding")
        onsets = build_extractor("Onsets", settings=settings, rule=StoredObject("MarkerRule", rule))
        windows = build_extractor(
            "SpectralWindows" if spectral else "FilteredWindows",
            onsets=onsets,
            cleaning=cleaning,
            **{name: state[name] for name in ("window", "gap", "placement")},
            seed=state["random_state"] if state["placement"] == "random" else 0,
        )
        return {"face": onsets, "eeg": windows}

    pooled = recipe.class_name == "Default"
    spectra = build_extractor(
        "Spectra",
        cleaning=cleaning,
        window=state["window"],
        step=state["step"],
        taper_share=0.25 if pooled and not peripheral else 1.0,
        pooled=pooled,
        covariance=pooled and not peripheral and state["covariance"] and state["eeg"] is None,
        peripheral=peripheral,
    )
    if pooled:
        settings = build_face_settings("scores", "embedding")
        face = build_extractor("Expressions", settings=settings, pooled=True)
        columns = [column for column in recorded if column.endswith("_table")]
    else:
        face, columns = build_extractor("Crops", frames=100), ["eeg_table"]
    extractors = {"face": face, "eeg": spectra}
    extractors |= {column: build_table_extractor(column, pooled=pooled) for column in columns}
    return {k: e for k, e in extractors.items() if ("video" if k == "face" else k) in recorded}


def _compute_column_ranges(rows: dict[str, Any]) -> StoredObject:
    """Return each column's mean ± 6 standard deviations and its magnitude, in the table's units."""
    mean, gain, logged = rows["mean_"], rows["gain_"], rows["floor_"] > 0
    std = np.divide(1, gain, where=gain > 0, out=np.zeros(len(gain)))
    limits = mean + np.outer([-6, 6, 0], std)
    limits[:, logged] = np.exp(limits[:, logged])
    limits[2, ~logged] = np.hypot(mean, std)[~logged]
    state = dict(zip(("low", "high", "size"), limits, strict=True))
    return StoredObject("ColumnRanges", {"names": rows["names_"], **state})


def _infer_eeg_requirements(rows: dict[str, Any], electrodes: tuple[str, ...]) -> dict[str, Any]:
    """Infer the electrodes, passband and alpha level from the mean of each power feature."""
    names = rows["names_"]
    sites = dict.fromkeys(name.rpartition("_")[0] for name in names)
    asymmetries = {f"{right}-{left}" for left in sites for right in sites}
    electrodes = electrodes or tuple(site for site in sites if site not in asymmetries)
    means = {n: m for n, m, gain in zip(names, rows["mean_"], rows["gain_"], strict=True) if gain}
    levels = {
        band: float(np.mean(values))
        for band in _FORMAT_1_BANDS
        if (values := [means[name] for e in electrodes if (name := f"{e}_{band}") in means])
    }
    if not (bands := list(levels)):
        return {"electrodes": electrodes}
    if bands[0] == "delta" and levels["delta"] < levels.get("theta", -math.inf) - _FILTERED_DB / 2:
        del bands[0]
    steps = np.diff([levels[band] for band in bands], append=-math.inf)
    top = bands[np.argmax(steps < -_FILTERED_DB)]
    alpha = [levels[band] for band in ("alpha1", "alpha2") if band in levels]
    passband = _FORMAT_1_BANDS[bands[0]][0], min(_FORMAT_1_BANDS[top][1], _MAX_DETECTABLE_HZ)
    level = (float(np.mean(alpha)) - 10, float(np.mean(alpha)) + 10) if alpha else None
    return {"electrodes": electrodes, "passband": passband, "level": level}


#: The step that upgrades each format to the next.
MIGRATIONS: dict[int, Migration] = {1: migrate_format_1, 2: migrate_format_2}
