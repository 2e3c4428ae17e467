"""Classify, name, locate and select the channels of an EEG recording."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Literal

import numpy as np

from mienwave.errors import InputError
from mienwave.io.eeg.triggers import is_trigger_label
from mienwave.issues import Issue

#: ``peripheral`` is EMG or EOG. ``other`` is known not to be EEG; ``unknown`` may be EEG.
ChannelKind = Literal["electrode", "peripheral", "unknown", "other"]

_SITE_PREFIXES = (
    "N Fp AFp AF AFF F FFT FFC FT FC FTT FCC T C TTP CCP TP CP TPP CPP P PPO PO POO O OI I CB A M"
)
_PREFIX_BY_UPPERCASE = {row.upper(): row for row in _SITE_PREFIXES.split()}
_TEN_FIVE_NAME = re.compile(rf"({'|'.join(_PREFIX_BY_UPPERCASE)})(Z|[1-9]|10)(H?)")
#: These prefixes have only sites 1 and 2: ``A5`` is an analogue pin, or a lettered cap's label.
_INVALID_SITE = re.compile(r"(A|M|N|I|CB)([3-9]|10)h?")
_REFERENCE_SITES = ("A1", "A2", "M1", "M2")
_LEGACY_SITES = {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8"}
_AFFIXED_NAME = re.compile(
    r"(?:EEG[ ._:-]*|RAW_)?(.+?)(?:[ _-]+(?:REF|LE|AR|AVG?|CAR|[AM][12]))?\.*"
)

_PERIPHERAL = re.compile(r"eog|emg|^(hl|hr|vb|loc|roc|[hv]eo[lru]?)$", re.I)
_NON_EEG = re.compile(
    r"^(cq|eq|hsi|mot|pm|pow|fe|mc|acc|gyr[a-z]*|mag)([ ._-]|[xyz1-3]?$)|^(sti|trg|erg|ppg|eda)"
    r"|^(-\d?|t|x|y|z|n|id|ref|reref|gnd|cms|drl|ttl|unnamed.*|other.*|not used|sample.?\D*|)$"
    r"|^(exg ?\d|sync|score|pkt.*|sampling.*)$|^(low|high|mid)?[ _]?(delta|theta|alpha|beta|gamma)"
    r"|aux|count|index|time|status|trig|mark|event|annot|batt|quality|interpol|raw.?cq|packet"
    r"|package|accel|gyro|ecg|ekg|gsr|resp|plet|temp(?!oral)|pulse|s[ap]o2|analog|digital|photo"
    r"|impedance|label|class|emotion|valence|arousal|subject|session|trial|epoch|condition|target"
    r"|attention|meditation|blink|signal.?level|poor.?signal|headband|validation",
    re.I,
)
#: Auxiliary amplifier inputs, which may carry any signal or none.
_AUXILIARY_INPUT = re.compile(r"(pol )?(bip|dc|x|misc|ext|adc?|di[no]?)[ _]?\d+|pol .*", re.I)
#: Numbered electrodes: ``E12``, ``B7``, ``EEG 003``, ``Channel 4``, ``3LA``, ``17``.
_NUMBERED = re.compile(
    r"(eeg|exg|chan(nel)?|electrode|[a-z]{0,2})[ ._-]?(ch(an(nel)?)?)?[ ._-]?\d{1,4}[a-z]{0,2}",
    re.I,
)
#: Alongside named electrodes, fewer numbered channels than this are treated as auxiliary.
_MIN_CAP_SIZE = 8
_LETTERED = re.compile(r"([A-Z])(\d\d?)")


def _strip_affixes(name: str) -> str:
    """Remove a name's type prefix and reference suffix."""
    match = _AFFIXED_NAME.fullmatch(name.strip().upper())
    return match[1] if match else ""


@lru_cache(maxsize=4096)
def _parse_site_name(name: str) -> str | None:
    match = _TEN_FIVE_NAME.fullmatch(_strip_affixes(name))
    if not match:
        return None
    site = _PREFIX_BY_UPPERCASE[match[1]] + (match[2] + match[3]).lower()
    return _LEGACY_SITES.get(site, site)


def normalize_electrode_name(name: str) -> str:
    """Return MNE's spelling of a 10-20 name (``EEG FP1-REF`` is ``Fp1``, ``T3`` is ``T7``)."""
    return _parse_site_name(name) or name.strip()


def is_standard_site(name: str) -> bool:
    """Return True if ``name``, regardless of the other channels, is a 10-05 site."""
    site = _parse_site_name(name)
    return site is not None and not _INVALID_SITE.fullmatch(site)


def select_standard_sites(names: Iterable[str]) -> list[str]:
    """Return those of a recording's electrode ``names`` that denote 10-05 sites.

    BioSemi's larger caps are labelled ``A1`` to ``A32``, ``B1`` to ``B32`` and so on, so their
    ``C3`` and ``F4`` are not the 10-05 sites. Detecting that requires all names of the cap.
    """
    candidates = list(names)
    matches = (_LETTERED.fullmatch(_strip_affixes(name)) for name in candidates)
    letters = {name: match[1] for name, match in zip(candidates, matches, strict=True) if match}
    counts = Counter(letters.values())
    # No row of the 10-05 system has more than 12 numbers, and none is lettered B, D, G or H.
    if any(counts[row] > 12 for row in "ACF") or any(counts[row] > 3 for row in "BDGH"):
        candidates = [name for name in candidates if counts[letters.get(name, "")] < 4]
    return list(filter(is_standard_site, candidates))


def _is_derivation(name: str) -> bool:
    """Return True for a bipolar name: ``Fp1-F7``, or ``T8-P8-1`` as MNE numbers a duplicate."""
    first, _, second = re.sub("[:/]", "-", re.sub(r"-\d$", "", _strip_affixes(name))).partition("-")
    return is_standard_site(first) and (not second or is_standard_site(second))


@lru_cache(maxsize=4096)
def _classify_by_name(name: str) -> ChannelKind:
    if is_standard_site(name) or _is_derivation(name):
        return "electrode"
    if _PERIPHERAL.search(name) or _PERIPHERAL.search(_strip_affixes(name)):
        return "peripheral"
    return "other" if _NON_EEG.search(name.strip()) or is_trigger_label(name) else "unknown"


def classify_channels(
    names: Sequence[str], declared_kinds: Sequence[ChannelKind | None] | None = None
) -> list[ChannelKind]:
    """Classify all channels of one file or stream, by their names and by each other.

    Alongside recognised electrodes, an unknown name is not an electrode. ``declared_kinds`` holds,
    for each channel, the kind implied by its type, unit or position, or None. The type EEG implies
    nothing, because programs assign it by default.
    """
    kinds = list(map(_classify_by_name, names))
    for row, kind in enumerate(declared_kinds or ()):
        if kind is not None and (kind != "electrode" or kinds[row] == "unknown"):
            kinds[row] = kind
    electrode_count = sum(
        kind == "electrode" and normalize_electrode_name(name) not in _REFERENCE_SITES
        for name, kind in zip(names, kinds, strict=True)
    )
    stems = {row: _strip_affixes(name) for row, name in enumerate(names) if kinds[row] == "unknown"}
    unknown = [row for row, stem in stems.items() if not _AUXILIARY_INPUT.fullmatch(stem)]
    numbered = [row for row in unknown if _NUMBERED.fullmatch(stems[row])]
    geodesic = [row for row in numbered if re.fullmatch(r"E\d+", stems[row])]
    # A cap with custom labels often has a few standard names, such as Cz.
    if not electrode_count:
        likely_eeg = [row for row in unknown if row in numbered or "EEG" in names[row].upper()]
        has_eeg_label = any("EEG" in names[row].upper() for row in likely_eeg)
        cap_rows = likely_eeg if has_eeg_label or 2 * len(likely_eeg) >= len(unknown) else unknown
    elif len(numbered) >= max(electrode_count / 2, _MIN_CAP_SIZE):
        cap_rows = numbered
    elif len(unknown) >= max(4 * electrode_count, 2 * _MIN_CAP_SIZE):
        cap_rows = unknown
    else:
        cap_rows = geodesic if len(geodesic) > 2 else []  # In sleep studies, E1 and E2 are EOG.
    if not electrode_count and not cap_rows:  # Only auxiliary inputs exist, so they carry the EEG.
        cap_rows = list(stems)
    for row in cap_rows:
        kinds[row] = "electrode"
    return kinds


def classify_channel(name: str) -> ChannelKind:
    """Classify one channel as if it were the recording's only one."""
    return classify_channels([name])[0]


def parse_channel_type(declared: str) -> ChannelKind | None:
    """Return the kind implied by a channel type of an LSL stream or an XDF file, if any."""
    declared = declared.strip().lower()
    if declared in ("", "eeg", "exg"):
        return None
    return "peripheral" if declared in ("eog", "emg") else "other"


def is_interpolation_flag(name: str) -> bool:
    """Return True for the channel that is non-zero where Emotiv interpolated a sample."""
    return bool(re.fullmatch(r"(eeg\.)?interpolated?", name.strip(), re.I))


@cache
def _load_montage() -> dict[str, np.ndarray]:
    from mne.channels import make_standard_montage

    return dict(make_standard_montage("colin27_1005").get_positions()["ch_pos"])


def get_electrode_positions(names: Iterable[str]) -> dict[str, np.ndarray]:
    """Return the positions of the 10-05 sites in ``names``, in metres: x right, y front, z up."""
    montage = _load_montage()
    sites = {name: normalize_electrode_name(name) for name in select_standard_sites(names)}
    return {name: montage[site].copy() for name, site in sites.items() if site in montage}


class ChannelSelection:
    """A file's channels after renaming and selection. See ``open_eeg`` and ``EegRecording``.

    ``rows`` maps each final name to the channel's index in the file.
    """

    def __init__(
        self,
        source: str,
        names: Sequence[str],
        kinds: Sequence[ChannelKind],
        rename: Sequence[str] | None = None,
        channels: Sequence[str] | None = None,
        peripheral: Sequence[str] | None = None,
    ):
        self._source = source
        labels, kinds = self._rename_electrodes(list(names), list(kinds), rename)
        # If two channels share a name, the electrode keeps it.
        self.rows: dict[str, int] = {}
        for row in sorted(range(len(labels)), key=lambda row: kinds[row] != "electrode"):
            label = labels[row]
            self.rows[f"{label} ({row + 1})" if label in self.rows else label] = row

        def get_labels(kind: ChannelKind) -> tuple[str, ...]:
            return tuple(label for label, row in self.rows.items() if kinds[row] == kind)

        peripheral = self.resolve_names(peripheral or ())
        hint = " --channels selects channels. For new names, use rename (--rename)."
        selected = _exclude_names(self.resolve_names(channels or (), hint), ())
        self.electrodes = selected or _exclude_names(get_labels("electrode"), peripheral)
        self.peripheral = _exclude_names(get_labels("peripheral") + peripheral, self.electrodes)
        self.ignored = _exclude_names(tuple(self.rows), self.electrodes + self.peripheral)
        cap = _exclude_names(get_labels("electrode") + self.electrodes, ())
        sites = set(select_standard_sites(cap))
        self.sites = tuple(electrode for electrode in self.electrodes if electrode in sites)

        self.issues = []
        if not selected and (unknown := _exclude_names(get_labels("unknown"), peripheral)):
            self.issues.append(Issue("unknown_channels", channels=unknown))
        if not self.electrodes:
            self.issues.append(Issue("no_electrodes", channels=[*self.rows][:12]))

    def _rename_electrodes(
        self, labels: list[str], kinds: list[ChannelKind], rename: Sequence[str] | None
    ) -> tuple[list[str], list[ChannelKind]]:
        """Rename the electrodes, and the unknown channels too if ``rename`` has a name for each."""
        rows = [row for row, kind in enumerate(kinds) if kind == "electrode"]
        if rename:
            candidates = [row for row, kind in enumerate(kinds) if kind in ("electrode", "unknown")]
            rows = candidates if len(rename) == len(candidates) else rows
            if not len(rename) == len(set(map(normalize_electrode_name, rename))) == len(rows):
                current_names = ", ".join(labels[row] for row in rows)
                raise InputError(
                    f"{self._source} has {len(rows)} electrodes ({current_names}), but rename is "
                    f"{', '.join(rename)}. Give one different name for each, in order."
                )
        for row, label in zip(rows, rename or [labels[row] for row in rows], strict=True):
            labels[row], kinds[row] = normalize_electrode_name(label), "electrode"
        return [label.strip() or f"Channel {row}" for row, label in enumerate(labels, 1)], kinds

    def resolve_names(self, names: Sequence[str], hint: str = "") -> tuple[str, ...]:
        """Return the recording's spelling of ``names``, ignoring letter case."""
        if all(name in self.rows for name in names):
            return tuple(names)
        by_key = {normalize_electrode_name(row).casefold(): row for row in reversed(self.rows)}
        keys = {name: normalize_electrode_name(name).casefold() for name in names}
        if missing := [name for name in names if keys[name] not in by_key]:
            raise InputError(
                f"{self._source} has no channel {', '.join(missing)}. It has: "
                f"{', '.join(self.rows)}.{hint}"
            )
        return tuple(name if name in self.rows else by_key[keys[name]] for name in names)


def _exclude_names(names: Sequence[str], excluded: Sequence[str]) -> tuple[str, ...]:
    """Return the unique ``names`` that are not in ``excluded``, in order."""
    excluded_set = set(excluded)
    return tuple(name for name in dict.fromkeys(names) if name not in excluded_set)
