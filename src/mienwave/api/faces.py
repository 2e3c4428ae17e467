"""The ``faces`` command: expressions and movements in a video, an image or a directory."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mienwave.errors import InputError
from mienwave.face import table as face_table
from mienwave.face.annotate import ANNOTATION_SUFFIXES, annotate_video
from mienwave.face.detection import resolve_detector
from mienwave.face.expression import ExpressionModel
from mienwave.face.track import FaceSettings
from mienwave.io.files import PathLike, check_output
from mienwave.io.video.container import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from mienwave.io.video.options import parse_interval, parse_person

if TYPE_CHECKING:
    import pandas as pd

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def faces(
    source: PathLike,
    output: PathLike | None = None,
    *,
    detector: str = "auto",
    fps: float | None = None,
    person: str = "largest",
    baseline: str | tuple[float, float] | None = None,
    annotate: PathLike | None = None,
    plot: PathLike | None = None,
    classifier: PathLike | ExpressionModel | None = None,
    classes: Sequence[str] | None = None,
    pixels: str | None = None,
    jobs: int | None = None,
    return_table: bool = True,
) -> pd.DataFrame | None:
    """Track one person's face, and measure its expression and movements in every frame.

    Parameters
    ----------
    source : path
        A video, an image, or a directory, in which every video and image is read.
    output : path, optional
        The CSV file to write.
    detector, fps, person
        As in ``mienwave.face.FaceSettings``.
    baseline : "START:END" or (float, float), optional
        The interval, in seconds, in which the face is at rest. Scores are corrected for that face.
    annotate, plot : path, optional
        The files for a copy of the video with the results overlaid, and for a timeline plot.
    classifier, classes, pixels
        A custom ONNX network, as in ``mienwave.face.ExpressionModel``.
    jobs : int, optional
        The number of decoding threads; all cores by default. The result does not depend on it.
    return_table : bool
        If False, return None, so that memory use is independent of the video's duration.

    Returns
    -------
    DataFrame
        ``frame, time, face, x, y, width, height, expression``, a probability for each class, for
        a directory ``file``, and then ``eye_open, blink, brow_inner, brow_outer, mouth_width,
        lip_corner, mouth_open, yaw, pitch, roll, mouth_covered, cut``. In frames without a face,
        all measures are missing. ``attrs["detector"]`` names the detector used.

    Examples
    --------
    >>> table = mienwave.faces("anna.mp4", fps=2)
    >>> mouth_widths = table.groupby("expression")["mouth_width"].mean()
    >>> bool(mouth_widths["happiness"] > mouth_widths["neutral"])
    True
    """
    source = Path(source)
    files = face_table.list_media_files(source) if source.is_dir() else [source]
    if source.is_dir() and (baseline or annotate or plot):
        raise InputError(f"baseline, annotate and plot require one video; {source} is a directory.")
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs must be at least 1; got {jobs}.")
    _check_outputs(output, annotate, plot, [*files, classifier])
    interval = parse_interval(baseline) if baseline else None
    parse_person(person)
    model = _load_classifier(classifier, classes, pixels)
    class_names = (model or ExpressionModel()).classes_.tolist()
    detector = resolve_detector(detector)
    settings = FaceSettings(detector, fps, ("scores", "movements", "cuts"), person)

    reader = face_table.MediaReader(settings, model, class_names, interval, jobs)
    chunks = reader.iter_chunks(source, files)
    if output:
        chunks = face_table.write_chunks(chunks, class_names, output)
    if not (retained := [chunk for chunk in chunks if return_table or annotate or plot]):
        return None
    rows = face_table.TableChunk.from_chunks(retained)
    if annotate:
        annotate_video(source, rows, class_names, annotate, fps)
    if plot:
        from mienwave.report.face_timeline import plot_timeline

        plot_timeline(rows.track, class_names, source.name, plot)
    if not return_table:
        return None
    import pandas as pd

    table = pd.DataFrame(rows.to_columns(class_names))
    table.attrs["detector"] = detector
    return table


def _check_outputs(
    output: PathLike | None, annotate: PathLike | None, plot: PathLike | None, inputs: list[object]
) -> None:
    for path, suffixes in ((annotate, ANNOTATION_SUFFIXES), (plot, PLOT_SUFFIXES)):
        if path and Path(path).suffix.lower() not in suffixes:
            raise InputError(f"Cannot write {path}: its suffix must be in {', '.join(suffixes)}.")
    media_suffixes = {*VIDEO_SUFFIXES, *IMAGE_SUFFIXES, *PLOT_SUFFIXES}
    if output and Path(output).suffix.lower() in media_suffixes:
        raise InputError(
            f"The output {output} is a table, so use the suffix .csv. "
            "--annotate writes a video, and --plot an image."
        )
    for kind, path in (("faces", output), ("video", annotate), ("plot", plot)):
        if path:
            check_output(path, inputs, kind=kind)


def _load_classifier(
    classifier: PathLike | ExpressionModel | None, classes: Sequence[str] | None, pixels: str | None
) -> ExpressionModel | None:
    """Return the custom network, or None for the built-in one."""
    if classifier is not None and not isinstance(classifier, ExpressionModel):
        classifier = ExpressionModel(classifier, classes=classes, pixels=pixels)
    elif classes or pixels:
        raise InputError("--classes and --pixels require an ONNX file in --classifier.")
    if classifier and (conflicts := face_table.RESERVED_COLUMNS & {*classifier.classes_.tolist()}):
        raise InputError(f"The class {conflicts.pop()!r} is a reserved column name. Rename it.")
    return classifier
