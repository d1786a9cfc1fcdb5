"""Count a run's spending at each provider, in a counter that all of the run's processes share."""

import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from recall_pipeline.backends.request_lock import request_lock
from recall_pipeline.store import digest

_RECORD = struct.Struct("<qqqd")


@dataclass
class Spending:
    """The requests and money used so far. Money is in whole nanodollars, so that sums have no rounding error.

    A process that holds a reservation keeps `reserved_until` in the future. After that time it is presumed dead.
    """

    calls: int
    spent: int
    reserved: int
    reserved_until: float


class SpendingCounter:
    """One provider's spending, kept in the file `path` or, without one, in memory that forked processes share."""

    def __init__(self, lock: Path, path: Path | None = None) -> None:
        self._lock = lock
        self._path = path
        self._memory = mmap.mmap(-1, _RECORD.size)

    @contextmanager
    def locked(self) -> Iterator[Spending]:
        """Yield the spending under a lock, and save any change to it unless the block raises."""
        with request_lock(self._lock):
            spending = Spending(*_RECORD.unpack(self._load()))
            yield spending
            self._save(_RECORD.pack(spending.calls, spending.spent, spending.reserved, spending.reserved_until))

    def _load(self) -> bytes:
        if self._path is None:
            return self._memory[:]
        try:
            return self._path.read_bytes() or bytes(_RECORD.size)
        except FileNotFoundError:
            return bytes(_RECORD.size)

    def _save(self, record: bytes) -> None:
        if self._path is None:
            self._memory[:] = record
            return
        # In place and in one write, so that a kill can't leave half of it.
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", buffering=0) as file:
            file.write(record)


class SpendingCounters:
    """A counter for each provider. With `folder` they are files, and without it they last as long as this object."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._in_memory: dict[str, SpendingCounter] = {}

    def of(self, provider_name: str, locks: Path) -> SpendingCounter:
        name = digest(provider_name)[:32]
        if self._folder:
            return SpendingCounter(self._folder / f"{name}.lock", self._folder / f"{name}.count")
        return self._in_memory.setdefault(name, SpendingCounter(locks / f"budget-{name}.lock"))
