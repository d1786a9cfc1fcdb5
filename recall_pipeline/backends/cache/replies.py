"""The reply cache, which keeps one SQLite file for each model and commits each reply as it arrives."""

import hashlib
import logging
import sqlite3
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import zstandard

from recall_pipeline.backends.cache import lost_keys
from recall_pipeline.backends.cache.database import Database, DatabaseDamaged
from recall_pipeline.backends.waiting import SECONDS_IN_SILENCE, Waiter
from recall_pipeline.store import digest, file_lock

log = logging.getLogger(__name__)
T = TypeVar("T")
_KEYS_PER_QUERY = 500
_MAX_KEYS_TO_VERIFY = 10_000
_ROWS_PER_INDEX_STEP = 2000


class Reply(NamedTuple):
    body: bytes
    status: int = 200
    seconds: float = 0.0


@dataclass
class _Write:
    """The rows of one `put`, on their way to the file."""

    rows: list[tuple[bytes, bytes, int, float]]
    replace: bool
    is_committed: bool = False


# Returns what the index keeps for a reply: a note, of two fields with a space between them, and optionally a
# compact copy that is quicker to read.
Describe = Callable[[Reply], tuple[str, bytes | None]]


def key_maker(*parameters: Any) -> Callable[[str], bytes]:
    """Return a function that gives a prompt's cache key under these request parameters."""
    prefix = digest(*parameters).encode()
    return lambda prompt: hashlib.sha256(prefix + prompt.encode()).digest()


class ReplyCache:
    """The stored replies of one model. Every reply passes through `redact` before it is written."""

    def __init__(self, folder: Path, *identity: Any, redact: Callable[[Reply], Reply] = lambda reply: reply) -> None:
        self._redact = redact
        self.path = folder / "replies" / f"{digest(*identity)[:32]}.sqlite"
        self._database = Database(self.path)
        self._is_index_checked = False
        # There is none until a reply may be bought.
        self._check_missing: lost_keys.MissingKeyCheck | None = None
        self._unwritten: deque[_Write] = deque()
        self._commit_lock = threading.Lock()
        # Neither of these two may be used by two threads at once.
        self._codec_lock = threading.Lock()
        self._compress = zstandard.ZstdCompressor(write_checksum=True).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def fetch_lock(
        self, cancelled: Callable[[], bool] = lambda: False, urgent: bool = False
    ) -> AbstractContextManager[None]:
        """Return the lock to hold while calling the model, so that a second run doesn't pay for the same replies.

        Look the keys up again while holding it: from now on, a key is missing only once damage is ruled out.
        Urgent work has a lock of its own, since a run may hold the other for a day. It also skips the check of the
        whole index, which only protects old replies from being bought again.
        """
        self._check_missing = lost_keys.MissingKeyCheck(only_neighbours=urgent)
        if urgent:
            lock = file_lock(self.path.with_name(f"{self.path.name}.urgent-lock"))
            return Waiter(cancelled).holding(lock, f"another forecast, which is adding replies to {self.path}")
        if not self._is_index_checked:
            self._database.read(lost_keys.check_index)
            self._is_index_checked = True
        lock = file_lock(self.path.with_name(f"{self.path.name}.lock"))
        return Waiter(cancelled).holding(lock, f"another run, which is adding replies to {self.path}")

    def put(self, entries: Iterable[tuple[bytes, Reply]], replace: bool = False) -> None:
        """Store replies by key. An entry that is already there is kept unless `replace` is set."""
        redacted = [(key, self._redact(reply)) for key, reply in entries]
        with self._codec_lock:
            packed = [(key, self._compress(reply.body), reply.status, reply.seconds) for key, reply in redacted]
        own = _Write(packed, replace)
        self._unwritten.append(own)
        # A group commit: syncing the disk is the slow part, so one thread also writes for those that queue behind it.
        with self._commit_lock:
            if own.is_committed:
                return
            group = [self._unwritten.popleft() for _ in range(len(self._unwritten))]
            # It is missing if another thread took it and failed.
            if not any(write is own for write in group):
                group.append(own)
            self._database.write(partial(_insert, writes=group))
            for write in group:
                write.is_committed = True

    def _decompress_rows(self, rows: Iterable[Sequence[Any]]) -> tuple[dict[bytes, Reply], list[bytes]]:
        """Return the rows' replies by key, and the keys of the rows that are damaged."""
        replies = {}
        damaged = []
        with self._codec_lock:
            for key, body, status, seconds in rows:
                try:
                    replies[key] = Reply(self._decompress(body), int(status), float(seconds))
                except (zstandard.ZstdError, TypeError, ValueError, MemoryError):
                    log.warning("A reply in %s is damaged, and will be asked for again.", self.path)
                    damaged.append(key)
        return replies, damaged

    def _select(
        self, columns: str, keys: Sequence[bytes], table: str = "replies"
    ) -> Iterator[tuple[Sequence[bytes], list[Any]]]:
        """Yield the keys a chunk at a time, with the rows that the table has for them. `columns` begins with `key`."""

        def rows_of(chunk: Sequence[bytes], db: sqlite3.Connection) -> list[Any]:
            rows = db.execute(f"SELECT {columns} FROM {table} WHERE {_has_one_of(chunk)}", chunk).fetchall()
            if self._check_missing and table == "replies" and len(rows) < len(chunk):
                self._check_missing(db, set(chunk).difference(row[0] for row in rows))
            return rows

        for chunk in _chunks(keys):
            yield chunk, self._database.read(partial(rows_of, chunk))

    def absent(self, keys: Iterable[bytes]) -> set[bytes]:
        """Return the keys that have no stored reply.

        A damaged entry counts as absent, unless there are too many keys to decompress every entry. It is then found
        when it is read.
        """
        ordered = sorted(keys)
        if len(ordered) <= _MAX_KEYS_TO_VERIFY:
            return {key for key, reply in zip(ordered, self.replies(ordered), strict=True) if not reply}
        # Counting is far quicker than fetching the keys, and most chunks are whole.
        in_doubt = [key for chunk in _chunks(ordered) if self._count(chunk) != len(chunk) for key in chunk]
        absent: set[bytes] = set()
        for chunk, found in self._select("key", in_doubt):
            absent |= set(chunk) - {key for (key,) in found}
        return absent

    def _count(self, keys: Sequence[bytes]) -> int:
        return self._database.query(f"SELECT count(*) FROM replies WHERE {_has_one_of(keys)}", keys)[0][0]

    def missing(self, prompts: Iterable[str], key_of: Callable[[str], bytes]) -> dict[bytes, str]:
        """Return the prompts that have no stored reply, by key."""
        wanted = {key_of(prompt): prompt for prompt in prompts}
        absent = self.absent(wanted)
        return {key: prompt for key, prompt in wanted.items() if key in absent}

    def replies(self, keys: Sequence[bytes]) -> Iterator[Reply | None]:
        """Yield each key's reply, or None where there is none. Damaged entries are deleted."""
        for chunk, found in self._select("key, body, status, seconds", keys):
            by_key, damaged = self._decompress_rows(found)
            if damaged:
                self._database.write(partial(_delete, keys=damaged))
            yield from map(by_key.get, chunk)

    def get(self, key: bytes) -> Reply | None:
        return next(self.replies([key]))

    def recent_seconds(self) -> float | None:
        """Return the mean time that the latest replies took, or None if there is no reply."""
        return self._database.query("SELECT avg(seconds) FROM (SELECT * FROM replies ORDER BY rowid DESC LIMIT 200)")[
            0
        ][0]

    def compact_replies(self, keys: Sequence[bytes]) -> Iterator[Reply | None]:
        """Yield each key's reply, with its compact copy as the body where the index holds one."""
        for chunk, found in self._select("key, CAST(body AS BLOB), checksum, seconds", keys, "digests"):
            by_key: dict[bytes, Reply | None] = {
                key: Reply(body, 200, seconds)
                for key, body, checksum, seconds in found
                if body and zlib.crc32(body) == checksum
            }
            rest = [key for key in chunk if key not in by_key]
            by_key.update(zip(rest, self.replies(rest), strict=True))
            yield from map(by_key.get, chunk)

    def index(
        self, describe: Describe, is_usual: Callable[[str], bool], waiter: Waiter
    ) -> tuple[str, dict[bytes, str]]:
        """Bring the index up to date, and return the note that most entries share and the other entries' notes.

        The index lets a run see which replies are unusable without decoding them all. Each entry is described only
        once.
        """
        started = time.monotonic()
        while (finished := self._database.read(_finished_index)) is None:
            # Under the write lock, or another run might replace an entry between its reading and its note.
            self._database.write(lambda db: self._index_next_rows(db, describe, is_usual))
            waiter.check()
            if time.monotonic() - started > SECONDS_IN_SILENCE:
                waiter.say(f"an index of {self.path}, which is made once")
        return finished

    def _index_next_rows(self, db: sqlite3.Connection, describe: Describe, is_usual: Callable[[str], bool]) -> None:
        last_row, usual = _index_progress(db)
        query = "SELECT rowid, * FROM replies WHERE rowid > ? ORDER BY rowid LIMIT ?"
        notes = []
        copies = []
        for row_number, *row in db.execute(query, (last_row, _ROWS_PER_INDEX_STEP)).fetchall():
            if row_number <= last_row:
                raise DatabaseDamaged("its rows are out of order")
            replies, damaged = self._decompress_rows([row])
            if damaged and not _delete(db, damaged):
                raise DatabaseDamaged("a row is missing from its index of keys")
            for key, reply in replies.items():
                note, copy = describe(reply)
                last_row = row_number
                if usual is None and is_usual(note):
                    usual = note
                if note != usual:
                    notes.append((key, note))
                if copy:
                    copies.append((key, copy, zlib.crc32(copy), reply.seconds))
        db.executemany("INSERT OR REPLACE INTO notes VALUES (?, ?)", notes)
        db.executemany("INSERT OR REPLACE INTO digests VALUES (?, ?, ?, ?)", copies)
        db.execute("DELETE FROM survey_2")
        db.execute("INSERT INTO survey_2 VALUES (?, ?)", (last_row, usual))


def _chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _KEYS_PER_QUERY] for start in range(0, len(items), _KEYS_PER_QUERY))


def _has_one_of(keys: Sequence[bytes]) -> str:
    return f"key IN ({','.join('?' * len(keys))})"


def _insert(db: sqlite3.Connection, writes: Sequence[_Write]) -> None:
    replacing = {row[0]: row for write in writes if write.replace for row in write.rows}
    others = [row for write in writes if not write.replace for row in write.rows]
    # Many rows to a statement, since the thread waits for Python's interpreter again after each statement.
    for keys in _chunks(list(replacing)):
        _delete(db, keys)
    for rows in _chunks([*replacing.values(), *others]):
        values = ",".join(["(?, ?, ?, ?)"] * len(rows))
        db.execute(f"INSERT OR IGNORE INTO replies VALUES {values}", list(chain.from_iterable(rows)))


def _delete(db: sqlite3.Connection, keys: Sequence[bytes]) -> int:
    """Delete these entries, and return how many of them existed."""
    for table in ("notes", "digests"):
        db.execute(f"DELETE FROM {table} WHERE {_has_one_of(keys)}", keys)
    count = db.execute(f"DELETE FROM replies WHERE {_has_one_of(keys)}", keys).rowcount
    # SQLite gives the last row's number out again.
    db.execute("UPDATE survey_2 SET last_row = min(last_row, (SELECT ifnull(max(rowid), 0) FROM replies))")
    return count


def _index_progress(db: sqlite3.Connection) -> tuple[int, str | None]:
    """Return the rowid of the last entry that was indexed, and the usual note."""
    match db.execute("SELECT * FROM survey_2").fetchall():
        case []:
            return 0, None
        case [(int() as last_row, str() | None as usual)]:
            return last_row, usual
    raise DatabaseDamaged("its survey can't be read")


def _finished_index(db: sqlite3.Connection) -> tuple[str, dict[bytes, str]] | None:
    """Return the usual note and the other notes by key, or None if some entries are not yet indexed."""
    last_row, usual = _index_progress(db)
    if db.execute("SELECT 1 FROM replies WHERE rowid > ? LIMIT 1", (last_row,)).fetchall():
        return None
    notes = dict(db.execute("SELECT * FROM notes"))
    if not all(isinstance(note, str) and " " in note for note in notes.values()):
        raise DatabaseDamaged("its notes can't be read")
    return usual or "", notes
