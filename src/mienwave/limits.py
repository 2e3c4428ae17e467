"""Size limits. Larger input is rejected before it is read."""

from mienwave.errors import InputError

MAX_CHANNELS = 1024
MAX_SFREQ = 100_000
MAX_DURATION_S = 7 * 24 * 3600
#: Channels times samples in one read: 4 GB as float32.
MAX_VALUES = 2**30
#: Files that must be parsed whole: text tables, XDF, ThinkGear bytes, MATLAB files and pickles.
MAX_FILE_BYTES = 2 * 2**30
#: Tables that people edit, and workbooks.
MAX_SHEET_BYTES = 100 * 2**20
MAX_COLUMNS = 20_000
MAX_CELLS = 50_000_000
MAX_TRIALS = 200_000


def check_limit(source: object, value: float, limit: int, quantity: str, hint: str) -> None:
    if not value <= limit:
        raise InputError(f"{source} has {value:,.0f} {quantity}; the limit is {limit:,}. {hint}")
