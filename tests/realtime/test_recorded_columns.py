"""The columns that ``experiment`` writes are not reported as misspellings."""

import json
from pathlib import Path

import pandas as pd
import pytest

from mienwave.study.load import scan_study

SESSION_LOG = (
    Path(__file__).parents[1] / "fixtures/format1/experiment/study/sub-05/ses-1/session.json"
)
OPTIONAL_COLUMNS = (
    *("valence", "arousal", "intensity", "intended", "take", "eeg_lost", "video_lost"),
    *("full_screen", "simulated", "online_face", "online_eeg", "online_sum", "online_rules"),
)


@pytest.mark.parametrize("absent_prefix", [(), "eeg", "video", "emotion"])
def test_recorded_columns_raise_no_issue(absent_prefix):
    row = dict.fromkeys(OPTIONAL_COLUMNS, 1) | json.loads(SESSION_LOG.read_text())["trials"][0]
    row = {column: cell for column, cell in row.items() if not column.startswith(absent_prefix)}

    study, errors = scan_study(pd.DataFrame([row]))

    assert (errors, study.issues) == ([], ())
