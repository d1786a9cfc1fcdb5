"""Find damage to SQLite's index of keys that raises no error, but would make a stored reply seem to be missing.

`PRAGMA integrity_check` finds it by reading every reply, which takes minutes for a large cache on a slow disk. These
two checks read the index, which is a hundredth of the file, and two replies for each missing key. A reply can be hidden
in three ways:

- The keys are out of order, so that a search takes a wrong turn. `check_index` finds that.
- Its entry is gone, or points to another row. Then no entry has its row's number, which `check_index` also finds.
- Its entry holds a changed key, though still in order. Then that entry lies next to where the true key would, and
  differs from the key in its row. `check_missing` finds that.
"""

import sqlite3
from collections.abc import Iterable
from itertools import pairwise

from recall_pipeline.backends.cache.database import DatabaseDamaged

_ENTRIES = "SELECT key, rowid FROM replies ORDER BY key"
_ROW_BETWEEN = "SELECT 1 FROM replies NOT INDEXED WHERE rowid > ? AND rowid < ? LIMIT 1"
_CHANGED_NEIGHBOURS = """
    SELECT 1 FROM (
        SELECT * FROM (SELECT key, rowid AS number FROM replies WHERE key < ?1 ORDER BY key DESC LIMIT 1)
        UNION ALL
        SELECT * FROM (SELECT key, rowid AS number FROM replies WHERE key > ?1 ORDER BY key LIMIT 1)
    ) AS entry
    WHERE entry.key IS NOT (SELECT key FROM replies NOT INDEXED WHERE rowid = entry.number)
"""
_LAST_ROWID = 2**63 - 1


def check_index(db: sqlite3.Connection) -> None:
    """Raise DatabaseDamaged unless the index's keys are in order, and it has an entry for every row."""
    with db:
        db.execute("BEGIN")  # Or a row that another run adds meanwhile would seem to have no entry.
        previous_key = b""
        rowids = []
        for key, rowid in db.execute(_ENTRIES):
            if not isinstance(key, bytes) or not isinstance(rowid, int) or key <= previous_key:
                raise DatabaseDamaged("its index of keys is out of order")
            previous_key = key
            rowids.append(rowid)
        # Replies that were replaced leave gaps too, but no row in them.
        for before, after in pairwise([0, *sorted(rowids), _LAST_ROWID]):
            if after == before or (after > before + 1 and db.execute(_ROW_BETWEEN, (before, after)).fetchall()):
                raise DatabaseDamaged("a row is missing from its index of keys")


def check_missing(db: sqlite3.Connection, keys: Iterable[bytes]) -> None:
    """Raise DatabaseDamaged if an entry next to the place of one of these keys doesn't hold its own row's key."""
    if any(db.execute(_CHANGED_NEIGHBOURS, (key,)).fetchall() for key in keys):
        raise DatabaseDamaged("its index of keys doesn't match its replies")
