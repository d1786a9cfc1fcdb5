"""Count a run's spending at each provider, in a counter that all of the run's processes share."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from recall_pipeline.backends.locks import SharedRecord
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
        self._record = SharedRecord(lock, path, _RECORD.size)

    @contextmanager
    def locked(self) -> Iterator[Spending]:
        """Yield the spending under a lock, and save any change to it unless the block raises."""
        with self._record.locked() as record:
            spending = Spending(*_RECORD.unpack(record))
            yield spending
            record[:] = _RECORD.pack(spending.calls, spending.spent, spending.reserved, spending.reserved_until)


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
