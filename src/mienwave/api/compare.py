"""Paired statistics on a table of subjects by methods."""

import pandas as pd

from mienwave.evaluation.comparison import Comparison, compare_methods
from mienwave.evaluation.score_table import read_score_table
from mienwave.io.files import PathLike


def compare(table: PathLike | pd.DataFrame) -> Comparison:
    """Test every pair of methods over the subjects that have both.

    Parameters
    ----------
    table : path or DataFrame
        A row for each subject and a column for each method. A column such as ``subject`` names
        the rows. Summary rows such as ``mean`` or ``SEM`` are ignored, and so are text columns and
        covariates such as ``age``.

    Returns
    -------
    dict
        ``methods`` with each one's ``mean``, ``sd`` and ``n``; ``pairs`` with two-sided p-values.
        ``p_holm`` corrects the t-tests for the number of pairs. ``ignored`` names the ``rows`` and
        ``columns`` that were not used.

    Examples
    --------
    >>> table = pd.DataFrame({"subject": ["a", "b", "mean"], "x": [1, 3, 2], "y": [4, 8, 6]})
    >>> compare(table)["pairs"][0]["difference"]
    -4.0
    """
    return compare_methods(read_score_table(table))
