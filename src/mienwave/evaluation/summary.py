"""The schema of ``results.json``, and accessors that also read the results of release 0.1."""

from typing import Any, Literal, NotRequired, TypedDict

from mienwave.issues import Issue

#: The step that produced an issue. ``study`` corresponds to the key ``problems``, ``control`` to
#: the verdicts that are alarms, ``confound`` to ``faults``, and ``note`` to ``notes``.
type IssueSource = Literal["study", "control", "confound", "limitation", "note"]


class PairedTest(TypedDict):
    """A sign-flip test. ``difference`` is positive if the first method is the better."""

    difference: float
    p_value: float
    over: str


class FusionTest(PairedTest):
    """The test of fusion ``a`` against signal ``b``."""

    a: str
    b: str
    p_holm: float


class Scores(TypedDict, total=False):
    """The metrics of a method or a control; ``interval`` and ``p_value`` are the main score's."""

    accuracy: float
    balanced_accuracy: float
    macro_f1: float | None
    kappa: float | None
    auc: float | None
    concordance: float
    mae: float
    rmse: float
    interval: list[float]
    n_trials: int
    chance: float
    p_value: float
    paired: PairedTest | None
    on_unseen_stimuli: Scores | None
    alarm: bool
    verdict: str


class TrialRecord(TypedDict):
    subject: str
    session: str
    trial: str
    row: int | None
    reason: str


class SignalQuality(TypedDict):
    """What a signal's usable fraction counts, and each subject's ``mean`` and ``worst``."""

    share_of: str
    people: dict[str, dict[str, float]]


class MarkerSummary(TypedDict):
    count: int
    labels_from: str
    agreement: float | None
    trials_without: list[TrialRecord]


class Summary(TypedDict):
    """One recipe's results."""

    format: int
    study: str
    simulated: bool
    recipe: str
    settings: dict[str, Any]
    detector: str | None
    split: str
    protocol: str
    held_out: str
    unit: str
    target: str
    question: str
    target_kind: str
    thresholds: dict[str, float]
    scale: list[float] | None
    classes: list[str]
    seed: int
    permutations: int
    main: str
    signals: list[str]
    methods: dict[str, Scores]
    pairs: list[FusionTest]
    controls: dict[str, Scores]
    skipped: dict[str, str]
    faults: list[str]
    problems: list[str]
    analysed: dict[str, int]
    people: dict[str, dict[str, Scores]]
    quality: dict[str, SignalQuality]
    excluded: list[TrialRecord]
    partial: list[TrialRecord]
    barely_usable: list[TrialRecord]
    notes: list[str]
    issues: list[dict[str, Any]]
    versions: dict[str, str]
    markers: NotRequired[MarkerSummary]
    timing: NotRequired[list[Any]]
    command: NotRequired[str]
    model: NotRequired[dict[str, Any]]
    other_recipes: NotRequired[dict[str, Summary]]


def get_score(scores: Scores) -> float:
    """Return the main score: balanced accuracy for classes, concordance for ratings."""
    return scores["balanced_accuracy"] if "accuracy" in scores else scores["concordance"]


def get_main_scores(summary: Summary) -> Scores:
    return summary["methods"][summary["main"]]


def load_issues(summary: Summary, source: IssueSource) -> list[Issue]:
    """Return the issues of ``source``. Those of a result without codes are ``stored_text``."""
    if "issues" in summary:
        return [Issue.from_dict(item) for item in summary["issues"] if item["source"] == source]
    problems, controls = summary.get("problems", []), summary["controls"].values()
    texts = {
        "study": problems,
        "control": [scores["verdict"] for scores in controls if scores["alarm"]],
        "confound": summary.get("faults", []),
        "note": [note for note in summary["notes"] if note not in problems],
    }
    return [Issue("stored_text", text=text) for text in texts.get(source, [])]
