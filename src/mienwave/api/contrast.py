"""The function ``mienwave.contrast``."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mienwave.contrasts.analysis import ContrastAnalysis
from mienwave.contrasts.options import build_extractors, read_conditions, read_contrast_target
from mienwave.contrasts.reduction import TrialReducer
from mienwave.contrasts.result import Contrasts
from mienwave.eeg.cleaning import Cleaning, as_names
from mienwave.errors import InputError
from mienwave.evaluation.labeled_study import label_study
from mienwave.extraction.base import Extractor, get_face_settings
from mienwave.io.files import PathLike
from mienwave.preprocessing.line_noise import LINE_FREQUENCIES
from mienwave.preprocessing.rejection import REJECT_UV
from mienwave.report.contrast_tables import build_result
from mienwave.report.contrast_text import format_command
from mienwave.study.load import StudyLike, load_study, rename_channels
from mienwave.study.targets import parse_scale
from mienwave.workers import WorkerPool

Names = str | Sequence[str] | None


def contrast(
    study: StudyLike,
    output: PathLike | None = None,
    *,
    by: str = "emotion",
    conditions: Names = None,
    measures: Names = None,
    continuous: bool = False,
    threshold: float | None = None,
    scale: str | tuple[float, float] | None = None,
    bands: str | dict[str, tuple[float, float]] | None = None,
    power: str = "absolute",
    window: float = 1.0,
    reject: float = REJECT_UV,
    reference: str | None = None,
    mains: float | tuple[float, ...] | None = LINE_FREQUENCIES,
    channels: Names = None,
    rename: Names = None,
    signals: Names = None,
    extractors: Mapping[str, Extractor] | None = None,
    detector: str = "auto",
    fps: float | None = None,
    permutations: int = 5000,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Contrasts:
    """Measure every trial, and test whether the measures differ by condition or follow a rating.

    The subject is the unit of analysis, and p-values are corrected by permutation over all tests.
    With one subject, the units are the trials, grouped as for cross-validation.

    Parameters
    ----------
    study : path, DataFrame, Study or dict of Epochs
        A trial table or its directory, a data set's directory, or ``{subject: mne.Epochs}``.
    output : path, optional
        The directory for ``report.html``, ``measures.csv``, ``contrasts.csv``, ``people.csv``,
        ``dictionary.csv`` and ``figures/``. Without it, nothing is written.
    by : str
        The column of conditions, groups or ratings.
    conditions : str or list of str, optional
        Compare only these. Each contrast subtracts the later from the earlier.
    measures : str or list of str, optional
        Test only these, such as ``"faa,eeg_*_theta"``. Fewer tests give more power.
    continuous : bool
        Treat a column of few distinct integers as ratings, rather than as condition codes.
    threshold : float, optional
        Compare the ratings above this with the rest, instead of fitting a slope.
    scale : str or (float, float), optional
        The lowest and highest possible rating.
    bands : str or dict, optional
        Custom bands, as ``"theta=4-7,mu=8-12"`` or ``{"mu": (8, 12)}``.
    power : {"absolute", "relative", "baseline"}
        Band power is in dB relative to 1 µV², the power at 1-45 Hz, or the trial's baseline.
    window : float
        The window length of Welch's method, in seconds.
    reject : float
        Windows with a larger root mean square, in µV, are rejected.
    reference : str, optional
        ``"average"``, ``"recorded"``, or the channels whose mean is subtracted. By default the
        recorded one, or the average for raw BioSemi data.
    mains : float or tuple of float or None
        The line noise frequencies to remove, in Hz.
    channels : str or list of str, optional
        Use only these channels.
    rename : str or list of str, optional
        New names for the electrodes, in order.
    signals : str or list of str, optional
        Use only these signals, such as ``"eeg,gsr"``.
    extractors : dict of str to Extractor, optional
        Custom extractors, as for ``Default``. Each adds the measures ``<name>_<column>``.
    detector : {"auto", "yunet", "haar"}
        The face detector.
    fps : float, optional
        Video frames to read per second; by default all. Blink detection requires 10 or more.
    permutations : int
        The number of permutations for the correction, from 100 to 100,000.
    seed : int
        The random seed of the permutations.
    jobs : int, optional
        The number of processes; by default one per core.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then measure the trials.

    Returns
    -------
    Contrasts
        The tables ``measures``, ``contrasts``, ``people``, ``dictionary`` and ``clusters``, the
        texts ``answer``, ``cautions``, ``methods`` and ``results``, and ``issues``.

    Raises
    ------
    InputError
        If the study fails validation, or fewer than two conditions remain.

    Examples
    --------
    >>> result = mienwave.contrast("my-study", measures="faa", conditions="happiness,sadness")
    >>> result.contrasts[["difference", "low", "high", "p_corrected"]].shape
    (1, 4)
    """
    arguments = dict(locals())
    if not 100 <= permutations <= 100_000:
        raise InputError(f"`permutations` must be from 100 to 100000; got {permutations}.")
    study = rename_channels(load_study(study), rename)
    target = read_contrast_target(study, by, continuous, threshold, parse_scale(scale))
    conditions = read_conditions(target, as_names(conditions))
    cleaning = Cleaning.from_options(channels, reference, mains)
    inputs = build_extractors(
        study, cleaning, bands, power, window, reject, detector, fps, signals, extractors
    )
    if output is not None:
        from mienwave.report import contrast_page

        contrast_page.check_output_directory(Path(output), study)

    patterns = tuple(filter(None, as_names(measures) or ()))
    with WorkerPool(jobs, scheduler) as workers:
        labeled = label_study(study, inputs, target, workers, reduce=TrialReducer(inputs, patterns))
    analysis = ContrastAnalysis(labeled, conditions, patterns, permutations, seed)
    result = build_result(analysis, reference)
    if output is not None:
        if "video" in study.recording_columns and (settings := get_face_settings(inputs)):
            arguments["detector"] = settings.detector
        command = format_command(contrast, arguments)
        contrast_page.write_report(analysis, result, command, Path(output))
    return result
