"""Find damage to SQLite's index of keys that raises no error, but would make a stored reply seem to be missing.

`PRAGMA integrity_check` finds it by reading every reply, which takes minutes for a large cache on a slow disk. These
two checks read the index, which is a hundredth of the file, and two replies for each missing key. A reply can be hidden
in two ways:

- Its entry is gone, or points to another row. Then no entry has its row's number, which `check_index` finds.
- The key in its entry has changed, or another key has and sends the search the wrong way. Either way the search ends
  next to an entry whose key differs from the one in its row, which `MissingKeyCheck` finds.
"""

import sqlite3
from collections.abc import Collection

import numpy as np

from recall_pipeline.backends.cache.database import DatabaseDamaged

_ROWS_IN_INDEX = "SELECT json_group_array(rowid) FROM replies INDEXED BY sqlite_autoindex_replies_1"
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
# About this many rows can be checked in order in the time that the neighbours of one missing key take.
_ROWS_A_MISSING_KEY = 10


def check_index(db: sqlite3.Connection) -> None:
    """Raise DatabaseDamaged unless the index has one entry for each row."""
    with db:
        db.execute("BEGIN")  # Or a row that another run adds meanwhile would seem to have no entry.
        (in_index,) = db.execute(_ROWS_IN_INDEX).fetchone()
        rowids = np.sort(np.r_[0, np.fromstring(in_index.strip("[]"), np.int64, sep=","), _LAST_ROWID])
        steps = np.diff(rowids)
        # Replies that were replaced leave gaps too, but no row in them.
        gaps = (rowids[place : place + 2].tolist() for place in np.flatnonzero(steps > 1))
        if not steps.all() or any(db.execute(_ROW_BETWEEN, gap).fetchall() for gap in gaps):
            raise DatabaseDamaged("a row is missing from its index of keys")


class MissingKeyCheck:
    """Checks the keys that one fetch finds missing. Once that takes as long as checking the whole cache, it does that.

    With `only_neighbours` it never does, so that its time doesn't depend on what else the cache holds.
    """

    def __init__(self, only_neighbours: bool) -> None:
        self._only_neighbours = only_neighbours
        self._keys_checked = 0
        self._is_whole = False

    def __call__(self, db: sqlite3.Connection, keys: Collection[bytes]) -> None:
        """Raise DatabaseDamaged if an entry next to the place of one of these keys doesn't hold its own row's key."""
        if self._is_whole:
            return
        self._keys_checked += len(keys)
        (rows,) = db.execute("SELECT ifnull(max(rowid), 0) FROM replies").fetchone()
        if self._keys_checked * _ROWS_A_MISSING_KEY >= rows and not self._only_neighbours:
            self._is_whole = db.execute("PRAGMA integrity_check(replies)").fetchall() == [("ok",)]
            is_damaged = not self._is_whole
        else:
            is_damaged = any(db.execute(_CHANGED_NEIGHBOURS, (key,)).fetchall() for key in keys)
        if is_damaged:
            raise DatabaseDamaged("its index of keys doesn't match its replies")
