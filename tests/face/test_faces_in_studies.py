import numpy as np
import pandas as pd
import pytest
from clips import draw_scene, write_clip

import mienwave
from mienwave.errors import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore:No trial has a label")

SMILING, NEUTRAL = (85, 120, 100, "happiness"), (235, 120, 80, "neutral")


def make_table(video, **columns):
    return pd.DataFrame([{"subject": "a", "video": str(video), **columns}])


def extract_face_features(video, **columns):
    return mienwave.features(make_table(video, **columns), detector="haar", jobs=1)


@pytest.fixture(scope="module")
def two_face_video(tmp_path_factory):
    return write_clip(
        tmp_path_factory.mktemp("pair") / "pair.mp4", [draw_scene(SMILING, NEUTRAL)] * 20
    )


@pytest.mark.filterwarnings("error:.*faces were in view")
@pytest.mark.parametrize(
    ("person", "smiles"), [("left", True), ("Right", False), ("235,120", False), ("235 120", False)]
)
def test_person_column_selects_face(two_face_video, person, smiles):
    assert (
        (extract_face_features(two_face_video, person=person)["face_happiness"] > 0.5) == smiles
    ).all()


@pytest.mark.parametrize("columns", [{}, {"person": "Ada"}], ids=["no column", "a name"])
def test_multiple_faces_warn_without_person_selection(two_face_video, columns):
    with pytest.warns(DataWarning, match="2 faces.*column person"):
        table = extract_face_features(two_face_video, **columns)
    assert all((table[name] == value).all() for name, value in columns.items())


def test_invalid_person_or_baseline_error_names_row(two_face_video):
    table = pd.concat(
        [make_table(two_face_video, person="left"), make_table(two_face_video, person="lefft")]
    )
    with pytest.raises(InputError, match="row 3: Unknown person 'lefft'"):
        mienwave.features(table)
    with pytest.raises(InputError, match=r"row 2: The baseline '00:05:00'.*0 to 5"):
        extract_face_features(two_face_video, face_baseline="00:05:00")


@pytest.mark.filterwarnings("error:.*faces were in view")
@pytest.mark.parametrize("interval", ["0:1", "0 to 1"])
def test_face_baseline_before_trial_matches_faces_command(tmp_path, interval):
    video = write_clip(tmp_path / "sad.mp4", [draw_scene((160, 120, 100, "sadness"))] * 30)
    uncorrected = extract_face_features(video, video_start=2)["face_sadness"]
    corrected = extract_face_features(video, video_start=2, face_baseline=interval)["face_sadness"]
    expected = mienwave.faces(video, detector="haar", baseline="0:1")["sadness"]

    assert corrected.max() < 0.1 < uncorrected.min()
    np.testing.assert_allclose(corrected, expected.iloc[20:].mean(), atol=0.02)


def test_baseline_without_face_is_rejected(two_face_video):
    with pytest.raises(InputError, match="no face from 8 to 9 s"):
        extract_face_features(two_face_video, face_baseline="8:9")
