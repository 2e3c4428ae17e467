"""Compare the default recipe's errors with those of simpler ones, on simulated studies.

The simulator keeps its default settings, and these seeds were not used in development.
"""

import argparse
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from measure import use_empty_cache
from sklearn.linear_model import LogisticRegression

import mienwave
from mienwave.extraction import Extracted
from mienwave.models.recipe import Example
from mienwave.recipes import Default

_BASELINE_TABLES = ("scores", "power", "change")


class BaselineRecipe(Default):
    """The network's output and log band power, each into a logistic regression, then fused."""

    def build_extractors(self, recorded: Collection[str]) -> dict[str, Any]:
        extractors: dict[str, Any] = super().build_extractors(recorded)
        return extractors | {"eeg": replace(extractors["eeg"], taper_fraction=1.0)}

    def make_example(self, extracted: Mapping[str, Extracted]) -> Example:
        selected = {
            name: replace(
                features, tables={k: t for k, t in features.tables.items() if k in _BASELINE_TABLES}
            )
            for name, features in extracted.items()
        }
        return super().make_example(selected)


def count_errors(summary: dict[str, Any], methods: Sequence[str]) -> int:
    method_scores = (summary["methods"][method] for method in methods)
    return min(round(scores["n_trials"] * (1 - scores["accuracy"])) for scores in method_scores)


def main(people: int, seed: int) -> None:
    plain = BaselineRecipe(
        LogisticRegression(alpha=10, max_iter=500), LogisticRegression(alpha=10, max_iter=500)
    )
    baselines = {1: {"huang2017": ("sum", "rules"), plain: ("fused",)}, 8: {plain: ("fused",)}}
    print(
        "| Channels | Recipe | Accuracy by method | Errors of the best fusion |\n|---|---|---|---|"
    )
    for channels, recipes in baselines.items():
        with tempfile.TemporaryDirectory() as directory, use_empty_cache():
            study = mienwave.simulate(directory, subjects=people, channels=channels, seed=seed)
            for recipe, fusions in {"default": ("fused",), **recipes}.items():
                result = mienwave.evaluate(study, recipe=recipe, controls=False, detector="haar")
                scores = ", ".join(f"{k} {v['accuracy']:.1%}" for k, v in result["methods"].items())
                name = recipe if isinstance(recipe, str) else "plain"
                count = f"{count_errors(result.summary, fusions)} of {len(study)}"
                print(f"| {channels} | {name} | {scores} | {count} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=16)
    parser.add_argument("--seed", type=int, default=20271)
    main(**vars(parser.parse_args()))
