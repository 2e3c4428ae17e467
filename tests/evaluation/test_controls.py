import itertools

import pytest
from studies import get_accuracy, get_alarms, simulate_study

import mienwave
from mienwave.evaluation import controls
from mienwave.recipes import Default


def evaluate(directory, split="trial", **settings):
    study = simulate_study(directory, **({"face": None, "subjects": 3, "eeg": 0} | settings))
    return mienwave.evaluate(study, split=split, jobs=1)


def test_muscle_artifact_raises_high_band_and_emg_alarms(tmp_path):
    result = evaluate(tmp_path, muscle=1, peripheral=True)
    assert get_accuracy(result, "eeg") > 0.6
    assert get_alarms(result) - {"eeg_below_20hz"} == {"eeg_above_30hz", "emg_eog_only"}


def test_stimulus_signature_raises_stimulus_alarm(tmp_path):
    result = evaluate(tmp_path, "subject", subjects=6, trials=16, clips=4, signature=2)
    assert get_accuracy(result, "eeg") > 0.5
    assert "stimulus_only" in get_alarms(result)
    assert "order_only" not in get_alarms(result)


def test_one_block_per_class_with_drift_is_rejected(tmp_path):
    with pytest.raises(mienwave.InputError) as caught:
        evaluate(tmp_path, drift=1, blocks=True)
    assert {i.code: i.values for i in caught.value.issues}["trials_grouped"]["reasons"] == ["run"]


@pytest.mark.parametrize("split", ["trial", "subject"])
def test_true_effect_with_shared_stimuli_raises_no_alarm(tmp_path, split):
    result = evaluate(tmp_path, split, eeg=2, clips=10, peripheral=True)
    assert "emg_eog_only" in result["controls"]
    assert get_alarms(result) == set()


def make_scores(score, p_value):
    return {"accuracy": score, "balanced_accuracy": score, "chance": 1 / 3, "p_value": p_value}


@pytest.mark.parametrize(
    ("high", "p_value", "severity", "code"),
    [
        (0.83, 1, "alarm", "high_band_suffices"),
        (0.7, 0.3, "note", "high_band_inconclusive"),
        (0.7, 0.01, "note", "high_band_worse"),
    ],
)
def test_muscle_is_ruled_out_only_by_significant_difference(high, p_value, severity, code):
    low, test = make_scores(0.88, 0.001), {"difference": 0.88 - high, "p_value": p_value}
    verdict = controls.check_band_controls(low, make_scores(high, 0.001), low, test)[
        "eeg_above_30hz"
    ]
    assert (verdict.severity, verdict.code) == (severity, code)


@pytest.mark.parametrize("is_confounded", [False, True])
def test_score_below_chance_raises_no_alarm(is_confounded):
    control, model = make_scores(1, 0.001), make_scores(0.25, 0.9)
    verdicts = [
        controls.check_stimulus_baseline(control, model, None, is_confounded),
        controls.check_order_baseline(control, model, {"recording"}),
        controls.check_baseline("duration_only", control, model),
        controls.check_emg_eog_control(control, model),
    ]
    assert {(v.severity, v.code) for v in verdicts} == {("note", "model_at_chance")}


def test_nonsignificant_lead_ties_with_majority_baseline():
    test = {"difference": 0.04, "p_value": 1}
    verdict = controls.check_majority_baseline(make_scores(0.33, 1), make_scores(0.37, 0.4), test)
    assert verdict.code == "majority_tied"


@pytest.mark.parametrize("is_rating", [False, True])
@pytest.mark.parametrize(
    ("score", "p_value", "paired_p_value", "severity", "code"),
    [
        (0.8, 0.001, 0.5, "note", "unseen_stimuli_retained"),
        (0.4, 0.3, 0.01, "alarm", "unseen_stimuli_dropped"),
        (0.7, 0.2, 0.5, "note", "unseen_stimuli_inconclusive"),
        (0.4, 0.3, 0.5, "alarm", "unseen_stimuli_at_chance"),
    ],
)
def test_stimulus_verdict_depends_on_unseen_stimuli(
    score, p_value, paired_p_value, severity, code, is_rating
):
    model, unseen = make_scores(0.9, 0.001), make_scores(score, p_value)
    unseen["paired"] = {"difference": 0.9 - score, "p_value": paired_p_value}
    for scores in (model, unseen) if is_rating else ():
        scores["concordance"] = scores.pop("accuracy")
    verdict = controls.check_stimulus_baseline(model, model, unseen, False)
    assert (verdict.severity, verdict.code) == (severity, code)
    assert (f"{score:.2f}" if is_rating else f"{score:.0%}") in verdict.message


def test_failed_refit_does_not_abort_evaluation(tmp_path, monkeypatch):
    """As with a marker recipe that finds too little in a smaller or a shuffled training set."""
    fits, fit = itertools.count(), Default.fit

    def fit_the_main_folds_only(self, X, y):
        if next(fits) >= 3:
            raise mienwave.InputError("Too few markers.")
        return fit(self, X, y)

    monkeypatch.setattr(Default, "fit", fit_the_main_folds_only)
    study = simulate_study(tmp_path, subjects=3, trials=16, clips=2, eeg=3, face=None, channels=4)
    result = mienwave.evaluate(study, split="subject", permutations=2, jobs=1)
    assert result["controls"]["stimulus_only"]["on_unseen_stimuli"] is None
    assert "stimulus_only" in get_alarms(result)
    assert result["methods"]["eeg"]["p_value"] == 1
