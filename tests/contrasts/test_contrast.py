"""End-to-end tests of ``contrast``."""

import re
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import simulate_study
from synthetic_epochs import SFREQ, make_epochs, make_sine

import mienwave
from mienwave import InputError
from mienwave.extraction import Extracted

MONTAGE = ("Fp1", "Fp2", "F3", "F4", "Cz", "Pz", "T7", "T8")


def run_contrast(study, output=None, **options):
    return mienwave.contrast(study, output, **({"jobs": 1, "permutations": 500} | options))


def index_issues(result):
    return {issue.code: issue.values for issue in result.issues}


def add_right_alpha(trial, label, subject, rng):
    if label == "calm":
        trial[1] += 12 * make_sine(10, trial.shape[1])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("contrast") / "study"
    emotions = ("happiness", "neutral", "sadness")
    return simulate_study(
        directory, subjects=7, trials=6, duration=4, channels="F3,F4,Fz", emotions=emotions
    )


@pytest.fixture
def tables(tmp_path):
    """Return a study of GSR tables, whose `level` depends on `dose` within subjects."""
    rng, rows = np.random.default_rng(0), []
    for subject in range(8):
        for trial, dose in enumerate(rng.permutation(6) + 1):
            file, seconds = tmp_path / f"{subject}-{trial}.csv", np.arange(8)
            level = 10 * subject + dose * (seconds >= 4) + rng.normal(size=8) / 5
            columns = {"time": seconds, "level": level, "Peak (%)": rng.normal(size=8)}
            pd.DataFrame(columns | {"code": dose}).to_csv(file, index=False)
            side = "high" if dose > 3 else "low"
            rows.append({"subject": f"p{subject}", "gsr_table": file, "dose": dose, "side": side})
    return pd.DataFrame(rows)


def test_command_writes_tables_that_match_scipy(study, cli, tmp_path):
    run = cli("contrast", study, "-o", tmp_path, "--jobs", 1)
    assert run.status == 0, run.err
    assert "differ between the conditions" in run.out
    tables = {n: pd.read_csv(tmp_path / f"{n}.csv") for n in ("measures", "contrasts", "people")}
    measures, tests, subject_means = tables.values()
    assert measures["trial"].tolist() == pd.read_csv(study / "trials.csv")["trial"].tolist()
    assert list(tests.columns[:10]) == [
        *("measure", "a", "b", "difference", "low", "high", "effect_size", "p_value"),
        *("p_corrected", "n_people"),
    ]
    means = measures.pivot_table("eeg_Fz_theta", "subject", "emotion")
    expected = stats.ttest_rel(means["sadness"], means["neutral"])
    row = tests.query("measure == 'eeg_Fz_theta' and a == 'sadness' and b == 'neutral'").iloc[0]
    values = [expected.pvalue, *expected.confidence_interval()]
    np.testing.assert_allclose(row[["p_value", "low", "high"]].tolist(), values, rtol=1e-3)
    np.testing.assert_allclose(subject_means["eeg_Fz_theta_sadness"], means["sadness"], rtol=1e-5)
    assert (tests["p_corrected"].dropna() >= tests["p_value"].dropna()).all()

    dictionary = pd.read_csv(tmp_path / "dictionary.csv")
    for name, table in tables.items():
        assert dictionary[dictionary["file"] == f"{name}.csv"]["column"].tolist() == list(table)
        assert all(re.fullmatch(r"[A-Za-z]\w{,63}", column) for column in table)
    meanings = dictionary.set_index("column")["meaning"]
    assert "mienwave features" in meanings["eeg_Fz_theta"]
    page = (tmp_path / "report.html").read_text("utf-8")
    for part in ("Simulated data", "ln F4 − ln F3", "Over the scalp", "<i>t</i>(6) =", "entropy"):
        assert part in page

    rerun = cli("contrast", study, "-o", tmp_path, "--measures", "faa", "--jobs", 1)
    assert rerun.status == 0, rerun.err
    assert not (tmp_path / "figures" / "contrast-values-2.svg").exists()
    assert list(pd.read_csv(tmp_path / "measures.csv")) == list(measures)


def test_foreign_output_file_is_not_overwritten(study, tmp_path):
    (tmp_path / "people.csv").write_text("subject,age\np1,31\n")
    with pytest.raises(InputError, match=r"people\.csv"):
        run_contrast(study, tmp_path)
    assert (tmp_path / "people.csv").read_text() == "subject,age\np1,31\n"


def test_injected_asymmetry_is_detected_with_correct_sign_and_no_issues():
    result = run_contrast(make_epochs(add_right_alpha), measures="faa", conditions="Sad,calm")
    (row,) = result.contrasts.itertuples()
    assert (row.a, row.b, row.n_people) == ("sadness", "calm", 8)
    assert row.high < 0
    assert row.p_corrected == pytest.approx(2 / 2**8)
    assert "was lower for sadness (M = " in result.results
    assert not result.cautions


@dataclass(frozen=True)
class AmplitudeExtractor:
    """The RMS of F4 in each second, including those of the baseline."""

    reads = ("F4",)
    version = 1

    def __call__(self, eeg):
        rms = eeg.data[0].reshape(-1, SFREQ).std(axis=1)
        return Extracted.of({"rms": rms}, time=eeg.start + np.arange(len(rms)))

    def describe(self):
        return "Amplitude was the RMS of each second."


def test_custom_extractor_adds_a_tested_measure_and_time_course(tmp_path):
    study = make_epochs(add_right_alpha, seconds=6, baseline=2)
    options = {"extractors": {"amplitude": AmplitudeExtractor()}, "measures": "faa,amplitude_*"}
    result = run_contrast(study, tmp_path, **options)
    samples = np.concatenate(
        [epochs.get_data("F4", units="uV", tmin=0) for epochs in study.values()]
    )
    expected = samples.reshape(len(samples), 6, SFREQ).std(axis=-1).mean(axis=-1)
    np.testing.assert_allclose(result.measures["amplitude_rms"], expected, rtol=1e-4)
    assert result.contrasts.query("p_corrected < 0.05")["measure"].tolist() == [
        "faa",
        "amplitude_rms",
    ]
    assert "amplitude_rms" in result.clusters.query("p_corrected < 0.05")["measure"].tolist()
    assert "Amplitude was the RMS of each second." in result.methods
    only_custom = run_contrast(study, extractors=options["extractors"], signals="amplitude")
    assert only_custom.contrasts["measure"].tolist() == ["amplitude_rms"]


def test_asymmetry_is_nan_in_trials_with_another_electrode_pair():
    study = make_epochs(add_right_alpha) | {
        "other": make_epochs(subject_count=1, channels=("F7", "F8"), seed=1)["p00"]
    }
    result = run_contrast(study, measures="faa")
    assert (
        result.measures["faa"].isna().tolist() == (result.measures["subject"] == "other").tolist()
    )
    assert index_issues(result)["asymmetry_pair_missing"] == {"count": 4, "pair": ["F3", "F4"]}
    assert "ln F4 - ln F3" in result.dictionary.set_index("column")["meaning"]["faa"]


def test_between_subject_design_matches_welch_test(tmp_path):
    study = make_epochs(
        add_right_alpha, subject_count=10, labels=lambda subject: [("sad", "calm")[subject % 2]] * 2
    )
    result = run_contrast(study, tmp_path, measures="faa")
    means = result.people.groupby("emotion")["faa"].agg(list)
    expected = stats.ttest_ind(means["calm"], means["sadness"], equal_var=False)
    assert result.contrasts["p_value"][0] == pytest.approx(expected.pvalue, rel=1e-4)
    assert "between 10 people" in result.answer


def test_five_subjects_cannot_reach_significance():
    result = run_contrast(make_epochs(add_right_alpha, subject_count=5), measures="faa")
    assert result.answer.startswith("Too few people")
    assert result.contrasts["p_value"][0] < 0.05 < result.contrasts["p_corrected"][0]


def test_single_subject_is_tested_over_trials_but_not_over_two_blocks():
    mixed = run_contrast(
        make_epochs(add_right_alpha, subject_count=1, labels=["sad", "calm"] * 8), measures="faa"
    )
    assert "16 trials of one person, so the result applies to that person only" in mixed.answer
    assert mixed.contrasts["p_corrected"][0] < 0.01
    labels = ["sad"] * 8 + ["calm"] * 8
    blocked = run_contrast(
        make_epochs(add_right_alpha, subject_count=1, labels=labels, shuffled=False)
    )
    assert "Too few independent trials or blocks" in blocked.answer
    assert blocked.contrasts["p_corrected"].isna().all()


def test_table_slope_and_cluster_interval_match_injected_effect(tables, tmp_path):
    result = run_contrast(tables, tmp_path / "out", by="dose", continuous=True)
    slopes = result.contrasts.set_index("measure")
    assert list(slopes.index) == ["gsr_level", "gsr_Peak"]  # `code` restates the rating.
    assert slopes.loc["gsr_level", "difference"] == pytest.approx(0.5, abs=0.03)
    (cluster,) = result.clusters.query("p_corrected < 0.05").itertuples()
    assert (cluster.measure, cluster.start, cluster.stop) == ("gsr_level", 3.5, 7.5)
    median_split = run_contrast(tables, by="dose", threshold=3, measures="GSR level")
    assert median_split.contrasts.loc[0, ["a", "b"]].tolist() == ["high", "low"]


def test_methods_name_all_tables_in_one_sentence_and_the_leaking_columns(tables):
    methods = run_contrast(tables.assign(wrist_table=tables["gsr_table"]), by="dose").methods
    assert methods.count("supplied as tables") == 1
    assert "(gsr_table, wrist_table)" in methods
    assert "Excluded for restating the target: code." in methods


@pytest.mark.parametrize("column", ["blink", "AU45_c"])
def test_blink_rate_from_table_excludes_frames_without_face(tmp_path, column):
    frames, rows = np.arange(601), []
    for subject, (state, period) in product(range(2), {"tired": 50, "awake": 100}.items()):
        flags = np.where(frames > 400, np.nan, np.isin(frames % period, (10, 11, 12)))
        file = tmp_path / f"{subject}-{state}.csv"
        smile = np.random.default_rng([subject, period]).random(len(frames))
        pd.DataFrame({"time": frames / 20, column: flags, "smile": smile}).to_csv(file, index=False)
        rows.append({"subject": f"p{subject}", "face_table": file, "state": state})
    rates = run_contrast(pd.DataFrame(rows), by="state").measures["blink_rate"]
    np.testing.assert_allclose(rates, [24, 12, 24, 12], rtol=1e-5)


def test_missing_file_keeps_its_row_and_result_is_invariant_to_row_order(tables):
    tables.loc[3, "gsr_table"] = tables.loc[3, "gsr_table"].with_name("gone.csv")
    result = run_contrast(tables, by="side", measures="gsr_level")
    assert result.measures["gsr_level"].isna().tolist() == [row == 3 for row in range(48)]
    assert "gone.csv" in result.measures["left_out"][3]
    reversed_result = run_contrast(tables[::-1], by="side", measures="gsr_level", permutations=100)
    rerun = run_contrast(tables, by="side", measures="gsr_level", permutations=100)
    pd.testing.assert_frame_equal(reversed_result.contrasts, rerun.contrasts)


def test_stimulus_and_duration_confounds_are_reported(tables):
    assert list(index_issues(run_contrast(tables, by="side"))) == ["contrast_study_has_issues"]
    tables = tables.assign(stimulus=tables["side"], duration=np.where(tables["dose"] > 3, 8, 5))
    issues = index_issues(run_contrast(tables, by="side"))
    assert issues["single_stimulus_condition"] == {"conditions": ["high", "low"], "is_all": True}
    assert issues["contrast_duration_confound"]["classes"] == ["high", "low"]
    assert issues["contrast_duration_confound"]["means"] == pytest.approx([8, 5])


def test_order_and_signal_loss_confounds_are_reported():
    def add_gap(trial, label, subject, rng):
        if label == "sad":
            trial[:, :SFREQ] = 0

    issues = index_issues(
        run_contrast(make_epochs(add_gap, labels=["calm", "sad"], shuffled=False))
    )
    assert issues["contrast_order_confound"]["classes"] == ["sadness", "calm"]
    assert issues["signal_loss_confound"]["signal"] == "eeg"


def add_muscle_tension(trial, label, subject, rng):
    if label == "sad":
        trial += np.outer([5, 5, 2, 2, 0, 0, 12, 12], rng.normal(size=trial.shape[1]))


def add_small_blinks(trial, label, subject, rng):
    if label == "sad":
        blinks = np.tile(np.pad(np.hanning(40), 44), trial.shape[1] // SFREQ)
        trial += np.outer([70, 70, 25, 25, 8, 0, 4, 4], blinks)


def add_posterior_alpha(trial, label, subject, rng):
    if label == "sad":
        trial[5:] += 12 * make_sine(10, trial.shape[1])


@pytest.mark.parametrize(
    ("add_effect", "options", "expected"),
    [
        (add_muscle_tension, {}, ["muscle_topography_confound"]),
        (
            add_muscle_tension,
            {"bands": "mine=15-25", "measures": "eeg_T7_mine"},
            ["muscle_topography_confound"],
        ),
        (add_small_blinks, {}, ["blink_topography_confound"]),
        (add_posterior_alpha, {}, []),
    ],
)
def test_muscle_and_blink_effects_are_flagged_but_posterior_alpha_is_not(
    add_effect, options, expected
):
    result = run_contrast(make_epochs(add_effect, channels=MONTAGE, subject_count=9), **options)
    assert result.contrasts["p_corrected"].min() < 0.05
    assert [issue.code for issue in result.issues if "measures" in issue.values] == expected


def test_labels_are_escaped_in_html_and_csv(tables, tmp_path):
    tables["side"] = tables["side"].map({"high": "<b>$x$ (p = 1", "low": "=1+1"})
    run_contrast(tables, tmp_path / "out", by="side")
    assert "<b>$x$" not in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "'=1+1" in (tmp_path / "out" / "contrasts.csv").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "emotoin"}, "Did you mean 'emotion'"),
        ({"conditions": "happiness"}, "2 to 12 conditions; got 1"),
        ({"conditions": "happy,glad"}, "Unknown condition 'glad'"),
        ({"by": "valence", "conditions": "1,2"}, "is a rating"),
        ({"measures": "eeg_F3_alfa"}, "eeg_F3_alpha"),
        ({"measures": "faa", "channels": "Fz"}, "'faa' .* F3 and F4"),
        ({"power": "baseline"}, "--power baseline"),
        ({"power": "relative", "signals": "face"}, "--power.* EEG"),
        ({"reject": 0.01, "signals": "eeg"}, "raise --reject"),
        ({"permutations": 5}, "from 100"),
        ({"window": "2"}, "`window` .* '2'"),
        ({"fps": 0}, "`fps` .* 0"),
        ({"signals": "eg"}, "'eeg'"),
        ({"extractors": {"body": len}}, "'body' .* reads"),
    ],
)
def test_invalid_option_raises_input_error(study, options, message):
    with pytest.raises(InputError, match=message):
        run_contrast(study, **options)


def test_dask_cluster_matches_local_run(study, tmp_path, monkeypatch):
    """The runs use separate caches, so that both extract every trial."""
    distributed = pytest.importorskip("distributed", reason="needs the extra 'cluster'")
    local = run_contrast(study)
    monkeypatch.setenv("MIENWAVE_CACHE", str(tmp_path))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        remote = run_contrast(study, scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks
    assert any(tmp_path.glob("features/trial-*"))
    for name in ("measures", "contrasts", "people", "clusters"):
        pd.testing.assert_frame_equal(getattr(remote, name), getattr(local, name), check_exact=True)
    assert (str(remote), remote.methods, remote.results) == (
        str(local),
        local.methods,
        local.results,
    )


def test_muse_study_reports_pair_sample_size_and_blink_confound(data):
    result = run_contrast(data / "muse")
    assert result.answer.startswith("Too few people")
    assert "ln AF8 − ln AF7" in result.methods
    assert "eeg_TP9_delta" in index_issues(result)["blink_muse_confound"]["measures"]


@pytest.mark.slow
def test_mouth_width_is_largest_in_happy_clips(data, yunet):
    means = (
        run_contrast(data / "spoken-clips").measures.groupby("emotion")["face_mouth_width"].mean()
    )
    assert means.idxmax() == "happiness"
