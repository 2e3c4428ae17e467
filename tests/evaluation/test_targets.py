from pathlib import Path

import pandas as pd
import pytest
from designs import Design, write_study

from mienwave import InputError, load_study
from mienwave.study.targets import parse_scale, read_intensity, read_target


def study(**columns):
    return load_study(pd.DataFrame({"subject": "a", "eeg": "a.edf"} | columns))


def test_spellings_of_one_label_are_one_class():
    labels = ["Happy", "happiness ", "calm", "Calm", "CALM", "", "n/a"]
    expected = ["happiness", "happiness", "calm", "calm", "calm", None, None]
    assert read_target(study(emotion=labels)).values == expected


@pytest.mark.parametrize(
    ("ratings", "threshold"),
    [([1, 5, 5.1, 9], 5), ([1, 3, 4, 5], 3), ([1, 4, 5, 7], 4), ([-1, 0, 0.2, 1], 0)],
)
def test_ratings_split_at_the_middle_of_their_scale(ratings, threshold):
    target = read_target(study(valence=ratings), "Valence")
    assert target.values == ["low", "low", "high", "high"]
    assert target.thresholds == {"valence": threshold}


@pytest.mark.parametrize(
    ("ratings", "scale", "threshold"),
    [([1, 3, 4, 6], "1:6", 3.5), ([0, 3, 4, 6], (0, 6), 3), ([2, 3, 5, 6], "1:7", 4)],
)
def test_ambiguous_scale_requires_scale_option(ratings, scale, threshold):
    with pytest.raises(InputError, match="--scale 1:9"):
        read_target(study(valence=ratings), "valence")
    target = read_target(study(valence=ratings), "valence", scale=parse_scale(scale))
    assert target.values == ["low", "low", "high", "high"]
    assert f"above {threshold}" in target.describe()


def test_inferred_scale_is_shared_by_valence_and_arousal():
    rated = study(valence=[1, 9, 2, 8], arousal=[1, 5, 2, 4], familiarity=[1, 5, 2, 4])
    assert read_target(rated).thresholds == {"valence": 5, "arousal": 5}
    assert read_target(rated, "familiarity").thresholds == {"familiarity": 3}


def test_arousal_from_zero_does_not_take_the_scale_of_valence_from_minus_one():
    with pytest.raises(InputError, match="arousal runs from 0 to 1"):
        read_target(study(valence=[-1, 1], arousal=[0, 1]))


@pytest.mark.parametrize("code", [99, -1, -999])
@pytest.mark.parametrize("ends", [(1, 9), (2, 8)])
@pytest.mark.parametrize(
    "options", [{}, {"threshold": 5}, {"continuous": True}, {"scale": parse_scale("1:9")}]
)
def test_missing_value_code_is_reported_by_row(code, ends, options):
    with pytest.raises(InputError, match=f"rows 3, 5, 6: valence is {code}"):
        read_target(study(valence=[ends[0], code, ends[1], code, code]), "valence", **options)


def test_ninety_nine_is_a_rating_out_of_a_hundred():
    assert read_target(study(liking=[0, 99, 100]), "liking").values == ["low", "high", "high"]


def test_integer_column_is_categorical_without_scale_or_threshold():
    coded = study(label=range(7))
    assert read_target(coded, "label").values == list("0123456")
    assert read_target(coded, "label", scale=parse_scale("0:6")).thresholds == {"label": 3}
    assert read_target(coded, "label", threshold=1).values.count("low") == 2


@pytest.mark.parametrize("written", ["study", "experiment/study"])
def test_generated_studies_declare_their_scale(written):
    loaded = load_study(Path(__file__).parents[1] / "fixtures" / "format1" / written)
    assert read_target(loaded, "valence").thresholds == {"valence": 5}


def test_externally_simulated_study_has_inferred_scale():
    assert read_target(study(valence=[1, 7], simulated="yes"), "valence").thresholds["valence"] == 4


@pytest.mark.parametrize("scale", ["1-9", "9:1", "1:nan", "1:5:9", 9])
def test_malformed_scale_is_rejected(scale):
    with pytest.raises(InputError, match="--scale 1:9"):
        parse_scale(scale)


@pytest.mark.parametrize("command", ["evaluate", "train"])
def test_the_threshold_is_printed(command, cli, tmp_path):
    write_study(tmp_path, Design(clips=8)).to_csv(tmp_path / "trials.csv", index=False)
    arguments = [command, tmp_path, "-o", tmp_path / "out", "--target", "valence", "--jobs", 1]
    assert "--scale" in cli(*arguments).err
    assert "alence above 5.5 count" in cli(*arguments, "--scale", "1:10").out


def test_without_emotions_the_target_is_the_quadrant():
    rated = study(valence=[9, 2, 2, 8], arousal=[8, 8, 1, 2])
    assert read_target(rated).values == ["happiness", "fear", "sadness", "neutral"]
    assert read_target(rated, high_arousal_low_valence="anger").values[1] == "anger"


def test_intensity_defaults_to_thirds_of_arousal_scale():
    levels = read_intensity(study(arousal=[1, 3.6, 3.7, 6.3, 6.4, 9]))
    assert levels == ["weak", "weak", "moderate", "moderate", "strong", "strong"]


@pytest.mark.parametrize(
    ("columns", "name", "message"),
    [
        ({"valence": [1, 9]}, "valance", "'valance'.*Did you mean 'valence'"),
        ({"valence": ["1", "good"]}, "valence", "row 3: valence.*'good'"),
        ({"valence": [-300, 900]}, "valence", "--threshold"),
        ({"stress": [0.2, 3.7]}, "stress", "fractions.*--scale"),
        ({"mood": ["a", "b"]}, None, "'emotion'.*mood"),
    ],
)
def test_invalid_target_is_named_in_error(columns, name, message):
    with pytest.raises(InputError, match=message):
        read_target(study(**columns), name)
