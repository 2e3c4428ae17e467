"""Cache recently opened files, so that consecutive trials do not parse them again."""

import time
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from threading import RLock

from mienwave.errors import InputError

#: An error is cached for the file's other trials, but expires before a user can fix its cause.
_ERROR_TTL_S = 10


class FileCache[T]:
    """An LRU cache whose entries are invalidated when one of their files changes."""

    def __init__(self, max_size: int = 2):
        self._max_size = max_size
        self._entries: dict[Hashable, T] = {}
        self._errors: dict[Hashable, tuple[float, InputError]] = {}
        self._lock = RLock()

    def get_or_load(self, files: Sequence[Path], options: Hashable, load: Callable[[], T]) -> T:
        stats = [(file, file.stat()) for file in files if file.is_file()]
        key = (options, *((file, stat.st_size, stat.st_mtime_ns) for file, stat in stats))
        with self._lock:
            if key in self._entries:
                self._entries[key] = self._entries.pop(key)
            elif key in self._errors and time.monotonic() < self._errors[key][0]:
                raise self._errors[key][1].with_traceback(None)
            else:
                if len(self._entries) >= self._max_size:
                    del self._entries[next(iter(self._entries))]
                try:
                    self._entries[key] = load()
                except InputError as error:
                    self._errors = {key: (time.monotonic() + _ERROR_TTL_S, error)}
                    raise
            return self._entries[key]
