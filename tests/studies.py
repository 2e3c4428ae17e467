"""Small simulated studies for tests of evaluation."""

import pandas as pd

import mienwave


def simulate_study(directory, **settings):
    """Simulate quickly: the face is a table of scores unless ``face_table=False``."""
    mienwave.simulate(directory, **({"face_table": True, "jobs": 1} | settings))
    return directory


def read_trial_table(directory):
    """Read a study's table with absolute paths, ready to change and evaluate."""
    table = pd.read_csv(directory / "trials.csv", dtype=str)
    for column in {"eeg", "video", "face_table"} & set(table):
        table[column] = [str(directory / name) for name in table[column]]
    return table


def get_accuracy(result, method="fused"):
    return result["methods"][method]["balanced_accuracy"]


def get_alarms(result):
    return {name for name, control in result["controls"].items() if control["alarm"]}
