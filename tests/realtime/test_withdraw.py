"""Withdrawal removes all data of one subject, and nothing else."""

import io
import json
import os
import shutil
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest

import mienwave
from mienwave.errors import InputError
from mienwave.extraction.cache import get_features_directory, list_cache_entries
from mienwave.presentation.session_log import lock_subject

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"
requires_symlinks = pytest.mark.skipif(os.name == "nt", reason="Windows restricts symbolic links")


def list_paths(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


def write_study(directory, table_text, *file_names):
    for name in file_names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)
    (directory / "trials.csv").write_text(table_text)


def list_relative_paths(paths, directory):
    return sorted(path.relative_to(directory).as_posix() for path in paths)


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MIENWAVE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def study(tmp_path):
    """The subjects 05 and 06, in a table that a spreadsheet has saved."""
    directory = Path(shutil.copytree(FORMAT_1 / "experiment/study", tmp_path / "study"))
    shutil.copytree(directory / "sub-05", directory / "sub-06")
    log_path = directory / "sub-06/ses-1/session.json"
    log_path.write_text(json.dumps(json.loads(log_path.read_text()) | {"subject": "06"}))
    rows = pd.read_csv(directory / "trials.csv")
    other = rows.replace("sub-05", "sub-06", regex=True).assign(subject=6)
    both = pd.concat([rows, other]).sort_values("trial").assign(**{"Age (years)": 31})
    (directory / "trials.csv").write_text("Pilot\n\n" + both.to_csv(sep=";", index=False))
    return directory


@pytest.mark.parametrize("subject_id", ["05", "5"])
def test_command_lists_prompts_and_removes_one_subject(study, cli, monkeypatch, subject_id):
    before, lines = list_paths(study), (study / "trials.csv").read_text().splitlines()
    for refusal in ("", "n\n", "\n"):
        monkeypatch.setattr("sys.stdin", io.StringIO(refusal))
        run = cli("withdraw", study, "--subject", subject_id)
        assert (run.status, list_paths(study)) == (1, before)
    assert all(text in run.out for text in ("run-01.mp4", "session.json", "7 rows of trials.csv"))
    assert "sub-06" not in run.out

    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert cli("withdraw", study, "--subject", subject_id).status == 0

    assert list_paths(study) == [name for name in before if "sub-05" not in name]
    remaining = (study / "trials.csv").read_text().splitlines()
    assert remaining == [line for line in lines if "sub-05" not in line]


@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
def test_only_cache_entries_of_subject_are_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("MIENWAVE_CACHE", str(tmp_path / "cache"))
    study = shutil.copytree(FORMAT_1 / "experiment/study", tmp_path / "study")
    mienwave.features(FORMAT_1 / "study", detector="haar", jobs=1)
    other_entries = set(list_cache_entries())
    mienwave.features(study, detector="haar", jobs=1)
    subject_entries = set(list_cache_entries()) - other_entries

    removed = mienwave.withdraw(study, subject="05", confirm=True)

    assert set(removed.cached) == subject_entries != set()
    assert set(list_cache_entries()) == other_entries != set()


def test_reassigned_session_belongs_to_corrected_subject(study):
    (study / "sub-06/ses-1").rename(study / "sub-05/ses-2")
    (study / "sub-06").rmdir()
    table = study / "trials.csv"
    table.write_text(table.read_text().replace("sub-06/ses-1", "sub-05/ses-2"))

    mienwave.withdraw(study, subject="05", confirm=True)
    assert {name[:12] for name in list_paths(study)} == {"sub-05", "sub-05/ses-2", "trials.csv"}
    mienwave.withdraw(study, subject="6", confirm=True)
    assert not [name for name in list_paths(study) if "ses-" in name]


def test_recording_without_a_finished_trial_is_removed_too(study):
    (study / "trials.csv").unlink()

    assert mienwave.withdraw(study, subject="06", confirm=True).rows == ()
    assert not (study / "sub-06").exists()


def test_shared_and_external_files_are_reported_and_retained(tmp_path, cli):
    study = tmp_path / "study"
    study.mkdir()
    for name in ("study/both.edf", "study/a.mp4", "study/b.mp4", "elsewhere.mp4"):
        (tmp_path / name).write_text("content")
    (study / "trials.csv").write_text(
        "subject,eeg,video\nanna,both.edf,a.mp4\nben,both.edf,b.mp4\nAnna,,../elsewhere.mp4\n"
    )

    run = cli("withdraw", study, "--subject", "ANNA", "--yes")

    assert f"other subjects' trials use it too: {study / 'both.edf'}" in run.out
    assert f"outside the study's directory: {tmp_path / 'elsewhere.mp4'}" in run.out
    assert list_paths(study) == ["b.mp4", "both.edf", "trials.csv"]
    assert (tmp_path / "elsewhere.mp4").exists()
    assert (study / "trials.csv").read_text() == "subject,eeg,video\nben,both.edf,b.mp4\n"


def test_unknown_subject_or_changed_table_removes_nothing(study):
    before = list_paths(study)

    def edit_table(_):
        table = study / "trials.csv"
        return table.write_text("\n" + table.read_text())

    with pytest.raises(InputError, match=r"Unknown subject '07'\. Choose from: 05, 06"):
        mienwave.withdraw(study, subject="07", confirm=True)
    with pytest.raises(InputError, match="changed during the prompt"):
        mienwave.withdraw(study, subject="05", confirm=edit_table)
    assert list_paths(study) == before


def test_renumbered_subject_loses_only_the_directory_that_their_rows_use(tmp_path):
    names = [f"sub-0{n}/{name}.edf" for n in (2, 3) for name in ("eeg/task", "rest/rest")]
    write_study(tmp_path, f"subject,eeg\n01,{names[0]}\n02,{names[2]}\n", *names)

    result = mienwave.withdraw(tmp_path, subject="02", confirm=True)

    assert list_relative_paths(result.files, tmp_path) == names[2:]
    assert list_relative_paths(result.kept, tmp_path) == ["sub-02/rest/rest.edf"]
    assert list_relative_paths(tmp_path.rglob("*.edf"), tmp_path) == names[:2]


def test_directory_name_alone_is_not_a_subject_id(tmp_path):
    names = ["sub-02/task.edf", "sub-02/rest/rest.edf", "sub-07/task.edf"]
    write_study(tmp_path, "subject,eeg\nsub-02,sub-02/task.edf\n", *names)

    for subject in ("02", "07", ""):
        with pytest.raises(InputError, match="Unknown subject"):
            mienwave.withdraw(tmp_path, subject=subject, confirm=True)
    mienwave.withdraw(tmp_path, subject="sub-02", confirm=True)

    assert list_paths(tmp_path) == ["sub-07", "sub-07/task.edf", "trials.csv"]


def test_files_that_match_only_by_name_or_directory_are_reported_and_kept(tmp_path):
    candidates = ["booth/notes.txt", "data/P02_films.csv", "data/kx7_log.csv", "eeg/P2_rest.edf"]
    unrelated = ["data/P01_run-02.csv", "data/P20_films.csv", "eeg/P01.edf", "eeg/P12_rest.edf"]
    table_text = "subject,eeg,video\n01,eeg/P01.edf,\n02,eeg/P02.edf,booth/kx7.mp4\n"
    write_study(tmp_path, table_text, "eeg/P02.edf", "booth/kx7.mp4", *candidates, *unrelated)

    result = mienwave.withdraw(tmp_path, subject="02", confirm=True)

    assert list_relative_paths(result.files, tmp_path) == ["booth/kx7.mp4", "eeg/P02.edf"]
    assert list_relative_paths(result.kept, tmp_path) == candidates
    assert all(str(tmp_path / name) in str(result) for name in candidates)
    assert {*candidates, *unrelated} <= set(list_paths(tmp_path))


@pytest.mark.parametrize("directory", ["eeg", "sub-sample", "sub-group2"])
def test_common_directory_is_not_attributed_to_its_only_listed_subject(tmp_path, directory):
    names = [f"{directory}/anna.edf", f"{directory}/ben.edf"]
    write_study(tmp_path, f"subject,eeg\nanna,{names[0]}\n", *names)

    mienwave.withdraw(tmp_path, subject="anna", confirm=True)

    assert list_paths(tmp_path) == [directory, names[1], "trials.csv"]


def test_session_without_rows_is_kept_if_its_subject_id_was_reassigned(study):
    shutil.copytree(study / "sub-05/ses-1", study / "sub-05/ses-2")
    rows = pd.read_csv(study / "trials.csv", sep=";", skiprows=2)
    rows.assign(subject=rows["subject"] - 1).to_csv(study / "trials.csv", index=False)
    unlisted_files = set((study / "sub-05/ses-2").iterdir())

    for subject, directory in (("5", "sub-06/ses-1"), ("4", "sub-05/ses-1")):
        result = mienwave.withdraw(study, subject=subject, confirm=True)

        assert {file.parent for file in result.files} == {study / directory}
        assert set(result.kept) == unlisted_files == set((study / "sub-05/ses-2").iterdir())


def test_session_is_locked_under_the_id_of_its_directory(study):
    rows = pd.read_csv(study / "trials.csv", sep=";", skiprows=2)
    rows.replace({"subject": {5: 9}}).to_csv(study / "trials.csv", index=False)

    with lock_subject(study, "05"), pytest.raises(InputError, match="another process"):
        mienwave.withdraw(study, subject="9", confirm=True)


def test_respelled_subject_loses_rows_outside_their_directory(tmp_path):
    table_text = "subject,eeg\n5,sub-05/ses-1/a.edf\n5,b.edf\n"
    write_study(tmp_path, table_text, "sub-05/ses-1/a.edf", "b.edf")

    assert mienwave.withdraw(tmp_path, subject="05", confirm=True).rows == (2, 3)
    assert list_paths(tmp_path) == ["trials.csv"]


def test_table_with_only_a_header_does_not_block_withdrawal(study):
    (study / "trials.csv").write_text("subject,eeg\n")

    mienwave.withdraw(study, subject="06", confirm=True)

    assert sorted(path.name for path in study.iterdir()) == ["sub-05", "trials.csv"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16-le", "utf-16-be", "utf-32-le"]
)
def test_other_rows_keep_their_bytes(tmp_path, encoding, newline):
    rows = [
        "Pilot … study",
        "",
        'subject; eeg;"valence";note',
        '01;a.edf;-1,5;"Müller\nsaid ""=no"" "',
        '02;b.edf;2,5;"first\r\n\r\nthird"',
        "# Å comment",
        "02;b.edf;3;",
        '"03" ;c.edf;+1;=A1',
    ]
    bom = "\ufeff" if encoding.endswith(("le", "be")) else ""
    table = tmp_path / "trials.csv"
    table.write_bytes((bom + newline.join(rows)).encode(encoding))

    mienwave.withdraw(tmp_path, subject="02", confirm=True)

    expected = bom + newline.join(row for row in rows if not row.startswith("02"))
    assert table.read_bytes() == expected.encode(encoding)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_table_keeps_its_mode(study, mode):
    (study / "trials.csv").chmod(mode)

    mienwave.withdraw(study, subject="05", confirm=True)

    assert (study / "trials.csv").stat().st_mode & 0o777 == mode


def test_rows_that_expand_to_epochs_are_deleted_by_their_table_row(tmp_path):
    info = mne.create_info(["Cz"], 100, "eeg")
    for subject in "abc":
        epochs = mne.EpochsArray(np.zeros((3, 1, 200)), info, verbose="error")
        epochs.save(tmp_path / f"{subject}-epo.fif", verbose="error")
    write_study(tmp_path, "subject,eeg\na,a-epo.fif\nb,b-epo.fif\nc,c-epo.fif\n")

    assert mienwave.withdraw(tmp_path, subject="a", confirm=True).rows == (2,)
    assert (tmp_path / "trials.csv").read_text() == "subject,eeg\nb,b-epo.fif\nc,c-epo.fif\n"


@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
def test_cache_entries_of_mne_objects_are_reported(study):
    samples = np.random.default_rng(0).normal(0, 1e-5, (2, 2560))
    raw = mne.io.RawArray(samples, mne.create_info(["F3", "F4"], 256, "eeg"), verbose="error")
    mienwave.features(pd.DataFrame([{"subject": "05", "eeg": raw, "emotion": "happy"}]), jobs=1)

    result = mienwave.withdraw(study, subject="05", confirm=True)

    assert list(result.kept) == [get_features_directory()]
    assert "mienwave cache --clear" in str(result)


def test_sidecar_of_whole_dataset_is_kept(tmp_path):
    subject_files = ["sub-01/eeg/sub-01_task-a_channels.tsv", "sub-01/eeg/sub-01_task-a_eeg.edf"]
    names = ["dataset_description.json", "sub-02/eeg/sub-02_task-a_eeg.edf", "task-a_events.tsv"]
    write_study(tmp_path, f"subject,eeg\n01,{subject_files[1]}\n", *subject_files, *names)

    result = mienwave.withdraw(tmp_path, subject="01", confirm=True)

    assert list_relative_paths(result.files, tmp_path) == subject_files
    assert set(names) <= set(list_paths(tmp_path))


def test_file_named_like_split_fif_part_is_reported_and_kept(tmp_path):
    write_study(tmp_path, "subject,eeg\nanna,rest.fif\n", "rest.fif", "rest-1.fif")

    result = mienwave.withdraw(tmp_path, subject="anna", confirm=True)

    assert list(result.kept) == [tmp_path / "rest-1.fif"]
    assert list_paths(tmp_path) == ["rest-1.fif", "trials.csv"]


def test_data_file_of_another_brainvision_header_is_reported_and_kept(tmp_path):
    write_study(tmp_path, "subject,eeg\nanna,anna.vhdr\n", "ben.eeg", "ben.vhdr", "take1.vmrk")
    (tmp_path / "anna.vhdr").write_text("DataFile=ben.eeg\nMarkerFile=take1.vmrk\n")

    result = mienwave.withdraw(tmp_path, subject="anna", confirm=True)

    assert tmp_path / "ben.eeg" in result.kept
    assert list_paths(tmp_path) == ["ben.eeg", "ben.vhdr", "trials.csv"]


def test_file_that_another_row_names_in_another_case_is_kept(tmp_path):
    write_study(tmp_path, "subject,eeg\nanna,both.edf\nben,BOTH.edf\n", "both.edf")
    if not (tmp_path / "BOTH.edf").exists():  # Emulate a case-insensitive file system.
        (tmp_path / "BOTH.edf").hardlink_to(tmp_path / "both.edf")

    result = mienwave.withdraw(tmp_path, subject="anna", confirm=True)

    assert (result.files, list(result.kept)) == ((), [tmp_path / "both.edf"])


@requires_symlinks
def test_link_in_subject_directory_is_deleted_without_its_target(tmp_path):
    write_study(tmp_path, "subject,eeg\n01,sub-01/a.edf\n", "sub-01/a.edf", "other/b.edf")
    (tmp_path / "sub-01/b.edf").symlink_to(tmp_path / "other/b.edf")
    (tmp_path / "sub-01/other").symlink_to(tmp_path / "other")

    mienwave.withdraw(tmp_path, subject="01", confirm=True)

    assert (tmp_path / "other/b.edf").exists()
    assert not (tmp_path / "sub-01/b.edf").is_symlink()


@requires_symlinks
def test_subject_directory_that_links_to_common_directory_is_not_attributed(tmp_path):
    write_study(tmp_path, "subject,eeg\n01,eeg/a.edf\n", "eeg/a.edf", "eeg/b.edf")
    (tmp_path / "sub-01").symlink_to(tmp_path / "eeg")

    result = mienwave.withdraw(tmp_path, subject="01", confirm=True)

    assert result.files == (tmp_path / "eeg/a.edf",)
