"""User-defined frequency bands with exact edges, and band names in other tools' headers."""

import re
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from mienwave.eeg.spectrum import BandPower
from mienwave.errors import InputError
from mienwave.io.eeg.channels import is_standard_site, normalize_electrode_name

#: A name, and the low and high edges in Hz.
type Band = tuple[str, float, float]

STANDARD_BANDS: tuple[Band, ...] = (
    ("delta", 1, 4),
    ("theta", 4, 8),
    ("alpha", 8, 13),
    ("beta", 13, 30),
    ("gamma", 30, 45),
)
_BAND_PATTERN = re.compile(r"([^\W\d_][^\W_]*)\s*[=:]\s*(\d+\.?\d*)\s*[-:–]\s*(\d+\.?\d*)")
_BAND_NAME = re.compile(r"(?i)(low|high)?(delta|theta|alpha|beta|gamma)(\d|l|h)?")
_MIN_HZ, _MAX_HZ = 0.5, 50.0
_MAX_BAND_COUNT = 50


def parse_bands(spec: str | Mapping[str, tuple[float, float]] | None) -> tuple[Band, ...]:
    """Parse ``"theta,mu=8-12"`` or ``{"mu": (8, 12)}``. Names in ``STANDARD_BANDS`` need no edges.

    >>> parse_bands("theta,mu=8-12")
    (('theta', 4, 8), ('mu', 8.0, 12.0))
    """
    if spec is None:
        return STANDARD_BANDS
    if isinstance(spec, Mapping):
        spec = ",".join(f"{k}={'-'.join(map(str, np.ravel(v)))}" for k, v in spec.items())
    standard, bands = {band[0]: band for band in STANDARD_BANDS}, dict[str, Band]()
    for part in map(str.strip, spec.split(",")):
        band = standard.get(part.lower())
        if match := _BAND_PATTERN.fullmatch(part):
            band = match[1], float(match[2]), float(match[3])
        if not band or not _MIN_HZ <= band[1] < band[2] <= _MAX_HZ or band[0].lower() in bands:
            raise InputError(
                f"{part!r} is not a band. Each requires a unique alphanumeric name and edges from "
                f"{_MIN_HZ} to {_MAX_HZ:g} Hz, as in --bands theta=4-7,mu=8-12."
            )
        bands[band[0].lower()] = band
    if len(bands) > _MAX_BAND_COUNT:
        raise InputError(f"bands has {len(bands)} entries, and the limit is {_MAX_BAND_COUNT}.")
    return tuple(bands.values())


def integrate_bands(power: BandPower, bands: tuple[Band, ...], nyquist: float) -> np.ndarray:
    """Integrate ``power.spectra`` between exact edges, splitting the bins that straddle one.

    Returns µV², shape (n_windows, n_channels, len(bands)); NaN for a band above ``nyquist``.
    """
    assert power.spectra is not None
    centers, width = power.frequencies[:, None], power.frequencies[1]
    low, high = np.array([band[1:] for band in bands], dtype=float).T
    overlap = np.minimum(centers + width / 2, high) - np.maximum(centers - width / 2, low)
    fractions = np.where(high > nyquist, np.nan, np.maximum(overlap, 0) / width)
    with np.errstate(invalid="ignore", over="ignore"):
        return (np.square(np.abs(power.spectra)) @ fractions.astype(np.float32)).swapaxes(0, 1)


@lru_cache(maxsize=1 << 14)
def parse_site_and_band(header: str) -> tuple[str, str]:
    """Return the electrode and band in another tool's column header, if it names both.

    >>> parse_site_and_band("Alpha_TP9_mean"), parse_site_and_band("AU12_r")
    (('TP9', 'Alpha mean'), ('', ''))
    """
    tokens = re.findall(r"[^\W_]+", header)
    sites = [token for token in tokens if is_standard_site(token)]
    if len(sites) != 1 or not any(map(_BAND_NAME.fullmatch, tokens)):
        return "", ""
    tokens.remove(sites[0])
    return normalize_electrode_name(sites[0]), " ".join(tokens)
