"""Remove a participant's data from a study."""

from collections.abc import Callable
from pathlib import Path

from mienwave.io.files import PathLike
from mienwave.presentation.withdrawal import Withdrawal, withdraw_subject


def _prompt_confirmation(withdrawal: Withdrawal) -> bool:
    try:
        reply = input(f"{withdrawal}\nDelete these permanently? [y/N] ")
    except EOFError:
        return False
    return reply.strip().lower() in ("y", "yes")


def withdraw(
    study: PathLike,
    *,
    subject: str,
    confirm: Callable[[Withdrawal], bool] | bool = _prompt_confirmation,
) -> Withdrawal | None:
    """Delete a participant's recordings, rows and cached features, after a confirmation.

    A file is deleted only if the subject's rows name it, or if it is in a session directory or a
    ``sub-<ID>`` directory that only they use. Other files that may be theirs are in ``kept``.
    Models, results and copies that were made from the study are not found, and stay.

    Parameters
    ----------
    study : path
        A trial table, or its directory.
    subject : str
        The subject ID, as in a row or a session log.
    confirm : callable or bool
        Receives the planned ``Withdrawal`` and returns whether to apply it. The default prompts in
        the terminal. True deletes without a prompt.

    Returns
    -------
    Withdrawal or None
        Its ``rows``, ``files`` and ``cached`` entries were removed, and the files in ``kept`` were
        not. None if not confirmed.

    Examples
    --------
    >>> withdrawal = mienwave.withdraw("my-study", subject="s03", confirm=True)
    >>> sorted({trial.subject for trial in mienwave.load_study("my-study").trials})
    ['s01', 's02']
    """
    callback = confirm if callable(confirm) else lambda _: bool(confirm)
    return withdraw_subject(Path(study), str(subject), callback)
