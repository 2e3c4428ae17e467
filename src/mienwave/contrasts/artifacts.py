"""Flag EEG effects whose spectrum and topography match muscle activity or blinks.

Muscle adds broadband power, most distinctly above 30 Hz and at peripheral sites. Blinks add power
below 8 Hz, mostly at prefrontal sites. Window rejection removes neither tonic tension nor small
blinks.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from mienwave.contrasts.design import ContrastDesign
from mienwave.contrasts.measures import MeasureTable
from mienwave.contrasts.reduction import Source
from mienwave.extraction.base import Column
from mienwave.extraction.measures import POWER_UNITS
from mienwave.issues import Issue
from mienwave.text import SIGNIFICANCE_LEVEL

#: The result rows of one contrast, by site.
type _Effects = dict[str, Any]

_PERIPHERAL_SITES = re.compile(r"Fp.+|(AF|F|FT|T|TP|P|PO)(7|8|9|10)|O.")
_PREFRONTAL_SITES = re.compile(r"Fp.+|AF.+")
_FRONTAL_SITES = re.compile(r"(Fp|AF|F)(z|\d+)")
#: An artifact explains an effect if the artifact's band has at least this fraction of it.
_MIN_ARTIFACT_EFFECT_RATIO = 0.5
#: Blink amplitude falls steeply, so prefrontal sites must have this multiple of the others' effect.
_MIN_PREFRONTAL_RATIO = 1.5
#: The Muse's reference is at Fpz, so blinks appear on every channel, and most at TP9 and TP10.
_MUSE_SITES = {"TP9", "AF7", "AF8", "TP10"}
_ALPHA_MIN_HZ = 7.5


def _select_band_by_site(power: pd.DataFrame, *band_names: str) -> pd.DataFrame:
    """Return a column for each site, from the first of ``band_names`` that ``power`` has."""
    bands = power.columns.get_level_values(1).str.lower()
    name = next((name for name in band_names if bands.str.contains(name).any()), band_names[0])
    selected = power.loc[:, bands.str.contains(name)].droplevel(1, axis=1)
    return selected.loc[:, ~selected.columns.duplicated()]


def _compute_effects(design: ContrastDesign, values: pd.DataFrame) -> dict[object, _Effects]:
    """Return the uncorrected tests of ``values``, by the contrast's (a, b)."""
    effects: dict[object, _Effects] = defaultdict(dict)
    for row in design.run_tests(values).dropna(subset="difference").itertuples():
        effects[row.a, row.b][str(row.measure)] = row
    return effects


def _is_concentrated(effects: _Effects, region: re.Pattern[str], sign: float, ratio: float) -> bool:
    """Return True if ``region`` has ``ratio`` times the mean effect of any other sites."""
    sizes = {site: sign * row.difference for site, row in effects.items() if site != "faa"}
    inside = [size for site, size in sizes.items() if region.fullmatch(site)]
    outside = [size for site, size in sizes.items() if not region.fullmatch(site)]
    return bool(inside) and (not outside or fmean(inside) >= ratio * fmean(outside))


def _get_matching_sign(artifact: Any, row: Any, column: Column) -> float:
    """Return the sign of ``artifact`` if it is significant and explains ``row``; otherwise 0."""
    if artifact is None or not artifact.p_value < SIGNIFICANCE_LEVEL:
        return 0
    # Power added to one band lowers the relative power of all others, so any sign matches.
    is_relative = column.unit == POWER_UNITS["relative"]
    is_match = is_relative or artifact.difference / row.difference >= _MIN_ARTIFACT_EFFECT_RATIO
    return float(np.sign(artifact.difference)) if is_match else 0


def _iter_artifact_matches(
    results: pd.DataFrame, measures: MeasureTable, source: Source, design: ContrastDesign
) -> Iterator[tuple[str, str]]:
    """Yield an issue code and a measure of ``source``, for each effect that matches an artifact."""
    high_band = _select_band_by_site(measures.artifact_power[source], "gamma", "beta")
    low_band = _select_band_by_site(measures.artifact_power[source], "delta", "theta")
    if high_band.empty or low_band.empty or results.empty:
        return
    if measures.pair and set(measures.pair) <= set(high_band):
        left, right = measures.pair
        high_band = high_band.assign(faa=(high_band[right] - high_band[left]) * np.log(10) / 10)
    muscle, ocular = _compute_effects(design, high_band), _compute_effects(design, low_band)
    rates = _compute_effects(design, measures.values.reindex(columns=["blink_rate"]))
    has_prefrontal = any(map(_PREFRONTAL_SITES.fullmatch, low_band))
    anterior = _PREFRONTAL_SITES if has_prefrontal else _FRONTAL_SITES
    is_muse = set(low_band) == _MUSE_SITES
    for row in results.itertuples():
        name, key = str(row.measure), (row.a, row.b)
        column = measures.columns[name]
        site = "faa" if name == "faa" else column.channel
        if measures.sources[name] != source or not site or not row.difference:
            continue
        if not column.range_hz or column.range_hz[0] >= _ALPHA_MIN_HZ:
            sign = _get_matching_sign(muscle[key].get(site), row, column)
            if sign and site == "faa":
                yield "muscle_asymmetry_confound", name
            elif sign and _is_concentrated(muscle[key], _PERIPHERAL_SITES, sign, 1):
                yield "muscle_topography_confound", name
        elif is_muse or _FRONTAL_SITES.fullmatch(site):
            if not (sign := _get_matching_sign(ocular[key].get(site), row, column)):
                continue
            rate = rates[key].get("blink_rate")
            if rate and rate.p_value < SIGNIFICANCE_LEVEL and sign * rate.difference > 0:
                yield "blink_rate_confound", name
            elif is_muse:
                yield "blink_muse_confound", name
            elif _is_concentrated(ocular[key], anterior, sign, _MIN_PREFRONTAL_RATIO):
                yield "blink_topography_confound", name


def find_artifact_confounds(
    results: pd.DataFrame, measures: MeasureTable, design: ContrastDesign
) -> list[Issue]:
    """Return an alarm for each artifact pattern among ``results``, ranked rows of the contrasts."""
    results, names_by_code = results.dropna(subset="difference"), defaultdict(list)
    for source in measures.artifact_power:
        for code, name in dict.fromkeys(_iter_artifact_matches(results, measures, source, design)):
            names_by_code[code].append(name)
    return [Issue(code, "alarm", measures=names) for code, names in names_by_code.items()]
