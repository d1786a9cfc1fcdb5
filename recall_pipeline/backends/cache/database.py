"""A reply cache's SQLite file: its tables, the processes that share it, and its repair."""

import errno
import logging
import os
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any, TypeVar

import zstandard

from recall_pipeline.backends.cache import salvage
from recall_pipeline.backends.locks import RequestLock
from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.store import replacing

log = logging.getLogger(__name__)
T = TypeVar("T")
CACHE_FORMAT = 1
_REPLIES = "(key BLOB PRIMARY KEY, body BLOB NOT NULL, status INTEGER NOT NULL, seconds REAL NOT NULL)"
# The index is derived from `replies`, and is made again whole if a table is missing. `survey_2` holds its progress.
_INDEX_TABLES = {
    "notes": "(key BLOB PRIMARY KEY, note TEXT NOT NULL) WITHOUT ROWID",
    "digests": "(key BLOB PRIMARY KEY, body BLOB NOT NULL, checksum INTEGER NOT NULL, seconds REAL NOT NULL)",
    "survey_2": "(last_row INTEGER NOT NULL, usual TEXT)",
}


class DatabaseDamaged(Exception):
    """Raised when SQLite gives no error but returns something that can't be right."""


class Database:
    """A connection to one cache file. If a query meets damage, the file is repaired and the query runs again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._opened_as: tuple[int, int | None] | None = None
        self.read(lambda db: None)

    def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return self._with_repair(lambda: work(self.connection))

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self.read(lambda db: db.execute(statement, parameters).fetchall())

    def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` as one transaction, and return its result."""

        def locked() -> T:
            with self._write_lock(), self.connection as db:
                db.execute("BEGIN IMMEDIATE")
                return work(db)

        return self._with_repair(locked)

    @property
    def connection(self) -> sqlite3.Connection:
        """The open connection. It is reopened after a fork, and after another process has repaired the file."""
        process = os.getpid()
        inode = self._inode()
        if self._connection is None or self._opened_as != (process, inode):
            self._close()
            connection = sqlite3.connect(self.path, timeout=600, check_same_thread=False)
            self._opened_as = (process, inode or self._inode())
            try:
                self._prepare(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _inode(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            return None

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _prepare(self, db: sqlite3.Connection) -> None:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > CACHE_FORMAT:
            raise InputError(f"{self.path} has format {version}, from a later release. Upgrade recall-pipeline.")
        # Not WAL: that needs shared memory, which workers on several machines don't have.
        db.execute("PRAGMA journal_mode = PERSIST")
        db.execute("PRAGMA cache_size = -16000")  # KiB: keys are hashes, so all of the index is in use.
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        if not version or not tables >= {"replies", *_INDEX_TABLES}:
            _create_tables(db)

    def _write_lock(self) -> AbstractContextManager[Any]:
        """Take a lock on a separate file, since SQLite's own lock is on the file that a repair replaces."""
        return RequestLock(self._beside(".write-lock")).held()

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(self.path.name + suffix)

    def _with_repair(self, work: Callable[[], T]) -> T:
        try:
            with self._lock:
                try:
                    return work()
                except (sqlite3.Error, UnicodeDecodeError, DatabaseDamaged) as error:
                    if not _is_damage(error):
                        raise
                    self._repair(error)
                return work()
        except (sqlite3.Error, DatabaseDamaged) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path)) from None
            raise ModelError(
                f"The reply cache {self.path} can't be used ({error}). Check the disk, or restore the file."
            ) from None

    def _repair(self, cause: Exception) -> None:
        """Replace the file with one that holds every reply that can still be read."""
        self._close()
        with self._write_lock():
            if self._opened_as != (os.getpid(), self._inode()):
                return  # Another process has just done it.
            with replacing(self.path) as scratch, closing(sqlite3.connect(scratch)) as new:
                kept = _copy_replies(new, self.path)
                if not kept and not salvage.has_header(self.path):
                    raise DatabaseDamaged(f"{cause}, and no reply is found in it")
                shutil.copyfile(self.path, self._beside(".damaged"))
                self._beside("-journal").unlink(missing_ok=True)
        log.warning(
            "%s was damaged, and has been rebuilt with the %d replies that could be read. Any others will be asked "
            "for again. The old file is %s, which you may delete.",
            self.path,
            kept,
            self._beside(".damaged").name,
        )


def _is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", None)
    if code is None:
        # Text that isn't UTF-8 is found by Python, and so has no code.
        return isinstance(error, DatabaseDamaged | UnicodeDecodeError | sqlite3.OperationalError)
    # Our statements are fixed, so a plain error means that the schema is not ours any more.
    return code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def _create_tables(db: sqlite3.Connection) -> None:
    # `survey` is the progress table of an earlier index, which is replaced.
    statements = [f"CREATE TABLE IF NOT EXISTS replies {_REPLIES}", "DROP TABLE IF EXISTS survey"]
    for name, columns in _INDEX_TABLES.items():
        statements += [f"DROP TABLE IF EXISTS {name}", f"CREATE TABLE {name} {columns}"]
    db.executescript(f"BEGIN IMMEDIATE; {'; '.join(statements)}; PRAGMA user_version = {CACHE_FORMAT}; COMMIT;")


def _copy_replies(new: sqlite3.Connection, damaged: Path) -> int:
    """Copy a damaged file's replies into an empty database, and return how many there were."""
    new.execute("PRAGMA journal_mode = MEMORY")
    _create_tables(new)
    # A free page may still hold a reply that was since replaced. The later one has the higher rowid.
    latest: dict[bytes, int] = {}
    with new:
        for rowid, values in _surviving_replies(damaged):
            if rowid > latest.get(values[0], 0):
                latest[values[0]] = rowid
                new.execute("INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?)", values)
    return len(latest)


def _surviving_replies(damaged: Path) -> Iterator[tuple[int, list[Any]]]:
    """Yield the rowid and values of each intact reply in a damaged file.

    A page doesn't name its table, so a reply is recognised by having four values, of which the second is compressed.
    """
    unpack = zstandard.ZstdDecompressor().decompress
    for rowid, values in salvage.surviving_rows(damaged):
        match values:
            case [bytes(), bytes() as body, int(), int() | float()]:
                try:
                    unpack(body)
                except (zstandard.ZstdError, MemoryError):
                    continue
                yield rowid, values
