"""Simulate a small study and evaluate it, offline."""

from pathlib import Path

from mienwave.api.evaluate import evaluate
from mienwave.api.simulate import simulate
from mienwave.errors import InputError
from mienwave.evaluation.result import Result
from mienwave.io.files import PathLike
from mienwave.study.load import load_study


def demo(output: PathLike = "mienwave-demo", *, jobs: int | None = None) -> Result:
    """Write a simulated study to ``output/demo-study``, and its report to ``output``.

    A simulated study that already exists there is reused.

    Parameters
    ----------
    output : path
    jobs : int, optional
        Cores to use; all by default.

    Returns
    -------
    Result

    Examples
    --------
    >>> mienwave.demo()["methods"]["fused"]["balanced_accuracy"] > 0.5
    True
    """
    study_path = Path(output, "demo-study")
    if not (study_path / "trials.csv").exists():
        simulate(
            study_path,
            subjects=4,
            trials=30,
            duration=10,
            emotions=("happiness", "sadness", "anger"),
            brief=True,
            eeg=0.4,
            response=0.6,
            burst=0.2,
            jobs=jobs,
        )
    elif not load_study(study_path).simulated:
        raise InputError(f"{study_path} is not a simulated study. Choose another --output.")
    return evaluate(study_path, output, recipe=["default", "markers"], detector="haar", jobs=jobs)
