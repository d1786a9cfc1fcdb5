"""The ledger: an append-only hash chain of the answers to open rows.

Each line is one JSON object. It begins `{"hash":"H","previous":"P",` where H is the SHA-256 of the rest of the line
after `{"hash":"H",` and P is the hash of the line before. The last line's hash is the seal.
"""

import datetime as dt
import hashlib
import io
import logging
import os
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recall_pipeline.errors import BrokenLedger, InputError
from recall_pipeline.store import FORMAT_VERSION, Store, file_digest, require_known_format

log = logging.getLogger(__name__)
# The `previous` of the first line.
NO_LINE = "0" * 64
_TIME = pa.timestamp("s")
# Times are in UTC, and `question` is a hash. The last three fields came with format 4.
SCHEMA = pa.schema(
    {
        "hash": pa.string(),
        "format_version": pa.int64(),
        "answered_at": _TIME,
        "model": pa.string(),
        "answered_as": pa.string(),
        "revision": pa.string(),
        "row_id": pa.string(),
        "date": _TIME,
        "subject": pa.string(),
        "deadline": _TIME,
        "question": pa.string(),
        "signal": pa.float64(),
        "direction": pa.float64(),
        "probability": pa.float64(),
        "code": pa.string(),
        "wording": pa.string(),
        "sees_present": pa.bool_(),
    }
)
# What `append` is given of each answer.
ANSWER_COLUMNS = SCHEMA.names[3:]
# A model's answer to one question about one row. Ids are left out, since by default they are positions in a file.
ANSWER_KEY = ["model", "answered_as", "revision", "date", "subject", "question"]
_HASH = slice(len('{"hash":"'), len('{"hash":"') + 64)
_HASHED_FROM = _HASH.stop + len('",')
_LINES_AT_ONCE = 50_000


def checked_seal(text: str) -> str:
    """Return a seal that the user gave, in lower case and with no spaces."""
    seal = "".join(text.split()).lower()
    if not re.fullmatch(r"[0-9a-f]{64}", seal):
        raise InputError("--seal takes the 64 hexadecimal digits that `forecast` printed. Give all of them.")
    return seal


def _link(previous: bytes) -> bytes:
    return b'"previous":"' + previous + b'",'


def _hash_of(hashed: bytes) -> bytes:
    return hashlib.sha256(hashed).hexdigest().encode()


def _line(hashed: bytes) -> bytes:
    return b'{"hash":"' + _hash_of(hashed) + b'",' + hashed


def _is_torn(raw: bytes) -> bool:
    """Whether this is the start of a line whose writer was killed, or ran out of space. Nobody was given its seal."""
    if raw.endswith(b"\n"):
        return False
    try:
        msgspec.json.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return True
    return False


def _json_values(answers: pd.DataFrame) -> list[dict[str, Any]]:
    written = answers[ANSWER_COLUMNS].assign(
        date=answers["date"].dt.strftime("%Y-%m-%d"), deadline=answers["deadline"].dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    )
    return pa.Table.from_pandas(written, preserve_index=False).to_pylist()


def _is_repeat(answers: pd.DataFrame, known: pd.DataFrame) -> np.ndarray:
    """Return which answers add nothing to the known lines. A signal is new if only a blank came before it."""
    lines = pd.concat([each[ANSWER_KEY].assign(is_blank=each["signal"].isna()) for each in (known, answers)])
    is_repeat = lines.duplicated() | (lines["is_blank"] & lines.duplicated(ANSWER_KEY))
    return is_repeat.to_numpy()[len(known) :]


@dataclass
class Ledger:
    """The lines of one output folder's ledger that have been read and checked so far. Open it with `of`."""

    store: Store
    seal: str = NO_LINE
    length: int = 0
    # The bytes that hold those lines.
    _size: int = 0
    _tables: list[pa.Table] = field(default_factory=lambda: [SCHEMA.empty_table()])

    @classmethod
    def of(cls, store: Store) -> "Ledger":
        """Read the folder's ledger, or raise BrokenLedger. A folder with none has an empty one."""
        if not store.ledger.exists():
            return cls(store)
        known = _read_whole(store, file_digest(store.ledger))
        return replace(known, _tables=list(known._tables))

    @property
    def path(self) -> Path:
        return self.store.ledger

    def lines(self, model_id: str | None = None, dates: pd.Series | None = None) -> pd.DataFrame:
        """Return the lines in their order. They can be limited to one model's, and to those on some dates."""
        table = pa.concat_tables(self._tables)
        if dates is not None:
            table = table.filter(pc.is_in(table["date"], pa.array(dates.drop_duplicates(), _TIME)))
        if model_id is not None:
            table = table.filter(pc.field("model") == model_id)
        return table.to_pandas().fillna({"code": "", "wording": ""})

    def columns(self, names: list[str]) -> pd.DataFrame:
        return pa.concat_tables(self._tables).select(names).to_pandas()

    @property
    def models(self) -> list[str]:
        return pc.unique(pa.concat_tables(self._tables)["model"]).to_pylist()

    def has_seen_the_present(self, model_id: str) -> bool:
        """Return whether some answer of this model may have drawn on more than its prompt."""
        table = pa.concat_tables(self._tables).select(["model", "sees_present"])
        return table.filter((pc.field("model") == model_id) & pc.field("sees_present")).num_rows > 0

    def last_seal(self) -> tuple[str | None, int]:
        """Return the seal, or None for an empty ledger, and how many lines it covers."""
        with self.store.lock("ledger"):
            return self.seal if self.length else None, self.length

    def require_seal(self, seal: str) -> int:
        """Return how many lines an earlier seal covers, or raise InputError if the ledger doesn't hold it."""
        place = pc.index(pa.concat_tables(self._tables)["hash"], checked_seal(seal)).as_py()
        if place < 0:
            raise InputError(
                f"No line of {self.path} has that seal. The ledger was lost, rewritten or cut short since the seal was "
                "taken, or the seal is another ledger's. Restore its folder from a copy, or check --out."
            )
        return place + 1

    def _read_on(self) -> None:
        """Check and take in the lines after those that are known."""
        size = self.path.stat().st_size if self.path.exists() else 0
        if size < self._size:
            raise BrokenLedger(self.path, "it was cut short while this command ran")
        if not size:
            return
        previous, chunk = self.seal.encode(), []
        with self.path.open("rb") as file:
            file.seek(self._size)
            for raw in file:
                if _is_torn(raw):
                    break
                self._size += len(raw)
                line = raw.strip()  # A line may have lost its newline, or Git may have added a carriage return.
                if not line:
                    continue
                self.length += 1
                self._check(line, previous)
                previous = line[_HASH]
                chunk.append(line)
                if len(chunk) == _LINES_AT_ONCE:
                    self._take_in(chunk)
        self._take_in(chunk)
        self.seal = previous.decode()

    def _check(self, line: bytes, previous: bytes) -> None:
        hashed = line[_HASHED_FROM:]
        if line != _line(hashed):
            raise BrokenLedger(self.path, f"line {self.length} was changed")
        if not hashed.startswith(_link(previous)):
            raise BrokenLedger(
                self.path, f"line {self.length} is out of place, so a line was removed, added or moved there"
            )

    def _take_in(self, chunk: list[bytes]) -> None:
        """Add these lines to the table, and empty the list."""
        if not chunk:
            return
        require_known_format(self.path, self._format_of(chunk[-1]))
        text = b"\n".join(chunk)
        try:
            table = pyarrow.json.read_json(
                io.BytesIO(text),
                pyarrow.json.ReadOptions(block_size=max(2**22, 2 * max(map(len, chunk)))),
                pyarrow.json.ParseOptions(SCHEMA, unexpected_field_behavior="ignore"),
            )
        except pa.ArrowInvalid as error:
            raise BrokenLedger(self.path, f"it was rewritten with lines that can't be read ({error})") from None
        self._tables.append(table)
        chunk.clear()

    def _format_of(self, line: bytes) -> int:
        try:
            return int(msgspec.json.decode(line)["format_version"])
        except (msgspec.DecodeError, KeyError, TypeError, ValueError):
            raise BrokenLedger(self.path, "it was rewritten with lines that can't be read") from None

    def append(self, answers: pd.DataFrame) -> None:
        """Record, with the present time, those of one model's answers that the ledger doesn't hold yet."""
        if answers.empty:
            return
        with self.store.lock("ledger"):
            self._read_on()  # Another process may have written since.
            is_repeat = _is_repeat(answers, self.lines(answers["model"].iloc[0], answers["date"]))
            if not is_repeat.all():
                if not self.length:
                    log.warning("Starting a new ledger, as %s has no earlier answer. Keep its folder.", self.path)
                self._write(self._chained(answers[~is_repeat]))
                self._read_on()

    def _chained(self, answers: pd.DataFrame) -> bytes:
        now = dt.datetime.now(dt.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        previous, lines = self.seal.encode(), []
        for answer in _json_values(answers):
            fields = msgspec.json.encode({"format_version": FORMAT_VERSION, "answered_at": now, **answer})
            lines.append(_line(_link(previous) + fields.removeprefix(b"{")) + b"\n")
            previous = lines[-1][_HASH]
        return b"".join(lines)

    def _write(self, text: bytes) -> None:
        """Append whole lines. If that fails halfway, the whole ones stand, and the next write drops the torn one."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab+") as file:
            file.truncate(self._size)
            file.seek(max(self._size - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                text = b"\n" + text
            file.write(text)
            file.flush()
            os.fsync(file.fileno())


@lru_cache(maxsize=1)
def _read_whole(store: Store, file_hash: str) -> Ledger:
    """Three parts of a run read the ledger, and hashing the file takes a tenth as long as checking its lines."""
    ledger = Ledger(store)
    ledger._read_on()
    return ledger
