"""The return type of ``mienwave.contrast``."""

from dataclasses import dataclass

import pandas as pd

from mienwave.issues import Issue


@dataclass(frozen=True, repr=False)
class Contrasts:
    """The result of ``mienwave.contrast``. Its string form is ``answer`` and ``cautions``.

    Attributes
    ----------
    measures, contrasts, people, dictionary : DataFrame
        The contents of the CSV files of these names.
    clusters : DataFrame
        Intervals of the time courses: ``measure``, ``start``, ``stop``, ``mass``, ``p_corrected``.
    answer : str
        A summary of the tests.
    issues : list of Issue
        Confounds and limitations, the most severe first, each with a ``code`` and ``values``.
    cautions : list of str
        The messages of ``issues``.
    methods, results : str
        Paragraphs for a paper.
    """

    measures: pd.DataFrame
    contrasts: pd.DataFrame
    people: pd.DataFrame
    dictionary: pd.DataFrame
    clusters: pd.DataFrame
    answer: str
    issues: list[Issue]
    methods: str
    results: str

    @property
    def cautions(self) -> list[str]:
        return [issue.message for issue in self.issues]

    def __repr__(self) -> str:
        return "\n".join([self.answer, *(f"Caution: {text}" for text in self.cautions)])
