from pathlib import Path
from typing import Annotated

from typer import Argument, echo

import mienwave
from mienwave.cli import options
from mienwave.io.files import to_json


def compare(
    table: Annotated[Path, Argument(help="A row for each subject, a column for each method.")],
    json: options.Json = False,
) -> None:
    """Test methods against each other, paired by subject."""
    result = mienwave.compare(table)
    if json:
        echo(to_json(result), nl=False)
        return
    for name, method in result["methods"].items():
        echo(f"{name}: mean {method['mean']:.5g}, sd {method['sd']:.4g}, {method['n']} subjects")
    for pair in result["pairs"]:
        echo(
            f"{pair['a']} against {pair['b']}: difference {pair['difference']:+.4g}, "
            f"paired t p = {pair['p_paired_t']:.3g} (Holm {pair['p_holm']:.3g}), "
            f"Wilcoxon p = {pair['p_wilcoxon']:.3g}"
        )
    for kind, names in result["ignored"].items():
        if names:
            echo(f"Ignored {kind}: {', '.join(names)}")
