"""Build the output tables of ``contrast``, and the data dictionary that describes them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mienwave.contrasts.analysis import ContrastAnalysis
from mienwave.contrasts.column_names import make_unique_names, to_identifier
from mienwave.contrasts.result import Contrasts
from mienwave.report import contrast_text
from mienwave.text import format_method_name, to_sentence_case

_CONTRAST_COLUMN_DESCRIPTIONS = {
    "measure": "A column of measures.csv",
    "a": "The first condition, the rating of a slope, or 'all conditions' for the omnibus test",
    "b": "The condition that is subtracted",
    "difference": "The mean of a minus b, or the slope per point of the rating",
    "low": "The lower bound of its 95% confidence interval, uncorrected",
    "high": "The upper bound of its 95% confidence interval, uncorrected",
    "effect_size": "Of the kind that the column effect names",
    "p_value": "Two-sided, uncorrected",
    "p_corrected": "Corrected by permutation over every row of this file",
    "n_people": "The number of people in this test",
    "n_units": "The same, or with one person the number of trials or blocks",
    "test": "The test's name",
    "statistic": "t, or F for the omnibus test",
    "df_conditions": "The numerator degrees of freedom of F",
    "df": "The degrees of freedom of t, or the denominator's of F",
    "effect": "The kind of effect size: dz, d, r, eta squared or partial eta squared",
}
_BAND_POWER_NOTE = (
    ". Averaged in uV^2 over the windows without artifacts, then converted to dB. A column of this"
    " name in `mienwave features` is one window, artifacts included, with other band edges"
)


class _Field(NamedTuple):
    """An output column, with its entry in the data dictionary."""

    values: object
    description: str
    unit: str = ""


type _Fields = dict[str, _Field]


def _build_trial_columns(analysis: ContrastAnalysis) -> _Fields:
    labeled, measures, trials = analysis.labeled, analysis.measures, analysis.labeled.study.trials
    target, index = labeled.target, pd.RangeIndex(len(trials))
    columns = {
        "subject": _Field([trial.subject for trial in trials], "The person"),
        "session": _Field([trial.session for trial in trials], "The session"),
        "trial": _Field([trial.name for trial in trials], "The trial's name"),
        "stimulus": _Field([trial.stimulus for trial in trials], "The stimulus"),
    }
    metadata = labeled.features.validated.metadata
    durations = np.round([trial.recorded_duration or np.nan for trial in metadata], 3)
    position = labeled.samples.set_index("index")["position"].reindex(index).astype("Int64")
    reasons = index.map({i: issue.message for i, issue in analysis.exclusions.items()})
    builtin = {
        "recorded_seconds": _Field(durations, "The duration of the longest signal", "s"),
        "recorded_order": _Field(position, "The trial's position in its session, if known"),
        "left_out": _Field(reasons, "Why the trial is in no test, if so"),
    }
    for signal, fractions in analysis.usable_fractions.items():
        text = f"The usable fraction of the {format_method_name(str(signal))} signal"
        builtin[to_identifier(f"usable_{signal}")] = _Field(fractions.round(4), text, "fraction")
    custom = {
        name: _Field([t.columns.get(name) for t in trials], f"The trial table's {name!r}")
        for name in dict.fromkeys(name for trial in trials for name in trial.columns)
    }
    by = f"{target.name}_level" if target.name in target.thresholds else target.name
    custom[by] = _Field(target.values, f"What was compared: {target.describe()}")
    custom = {name: column for name, column in custom.items() if name not in columns}
    names = make_unique_names(custom, [*columns, *builtin, *measures.columns])
    columns |= dict(zip(names, custom.values(), strict=True)) | builtin
    for name, column in measures.columns.items():
        note = _BAND_POWER_NOTE if column.band and measures.sources[name].name == "eeg" else ""
        text = to_sentence_case(column.description) + note
        columns[name] = _Field(measures.values[name], text, column.unit)
    return columns


def _build_sample_columns(analysis: ContrastAnalysis) -> _Fields:
    """Return the tested means or slopes, in the wide format of JASP and SPSS."""
    design, values = analysis.design, analysis.values
    subjects = design.trials.groupby("sample", sort=False)["subject"]
    columns = {
        "subject": _Field(subjects.first().to_numpy(), "The person"),
        "n_trials_compared": _Field(subjects.size().to_numpy(), "The trials in this row"),
    }
    means, labels = design.compute_means(values), design.sample_labels
    rows = np.arange(len(means))
    if design.n_subjects == 1:
        columns["block"] = _Field(rows + 1, "The number of the trial or block")
    if not design.within:
        parts = [("", "the mean", means[rows, labels if design.conditions else 0])]
        groups = np.array(design.conditions)[labels] if design.conditions else labels
        (name,) = make_unique_names([design.by], [*columns, *values])
        columns[name] = _Field(groups, "The group, or the mean rating")
    elif design.conditions:
        parts = [(c, f"the mean for {c}", means[:, k]) for k, c in enumerate(design.conditions)]
    else:
        parts = [("slope", f"the slope on {design.by}", design.compute_slopes(values))]
    names = make_unique_names((f"{name}_{part[0]}" for name in values for part in parts), columns)
    outputs = (
        _Field(array[:, k].astype("f4"), f"{to_sentence_case(c.description)}: {text}", c.unit)
        for k, c in enumerate(analysis.measures.columns[name] for name in values.columns)
        for _, text, array in parts
    )
    return columns | dict(zip(names, outputs, strict=True))


def _to_frame(columns: _Fields) -> pd.DataFrame:
    return pd.DataFrame({name: column.values for name, column in columns.items()})


def build_result(analysis: ContrastAnalysis, reference: str | None) -> Contrasts:
    """Assemble the tables and texts of ``analysis``. ``reference`` is the option of that name."""
    trials, samples = _build_trial_columns(analysis), _build_sample_columns(analysis)
    tests = {name: _Field(None, text) for name, text in _CONTRAST_COLUMN_DESCRIPTIONS.items()}
    files = {"measures.csv": trials, "contrasts.csv": tests, "people.csv": samples}
    rows = [(f, name, c.unit, c.description) for f in files for name, c in files[f].items()]
    return Contrasts(
        measures=_to_frame(trials),
        contrasts=analysis.table,
        people=_to_frame(samples),
        dictionary=pd.DataFrame(rows, columns=["file", "column", "unit", "meaning"]),
        clusters=analysis.clusters,
        answer=contrast_text.format_answer(analysis),
        issues=analysis.find_issues(),
        methods=contrast_text.format_methods_paragraph(analysis, reference),
        results=" ".join(contrast_text.format_result_sentences(analysis)),
    )
