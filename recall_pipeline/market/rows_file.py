"""Write the file of rows, keeping the wording of those that it holds where new prices would change only their rounding.

A vendor rounds its adjusted prices afresh after each dividend or split. A prompt that followed would be a new
question, so its stored reply would be bought again, and an answer that was sealed to it would no longer be live.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import attrgetter, itemgetter
from pathlib import Path

import msgspec

from recall_pipeline.market.read_log import abridged, counted
from recall_pipeline.market.subject_rows import Row
from recall_pipeline.store import replacing

ROUNDING = 1e-3
# The values stand on a prompt's last line, between a colon and the question.
_VALUES = re.compile(r"(?s)(.*: )(-?\d[-+\de., ]*)(\. [^\n]*)")


class _EarlierRow(msgspec.Struct, gc=False):
    id: str
    date: str
    prompt: str
    masked_prompt: str
    target_direction: int | None
    subject: str
    subject_id: str = ""


def _earlier_rows(path: Path) -> Iterator[_EarlierRow]:
    """Yield the file's rows, up to the first line that this command can't have written."""
    decoder = msgspec.json.Decoder(_EarlierRow)
    try:
        with path.open("rb") as file:
            yield from map(decoder.decode, file)
    except (OSError, ValueError):
        return


def differs_only_by_rounding(earlier: str, new: str) -> bool:
    first, second = _VALUES.fullmatch(earlier), _VALUES.fullmatch(new)
    if not first or not second or first.group(1, 3) != second.group(1, 3):
        return False
    try:
        pairs = zip(first[2].split(", "), second[2].split(", "), strict=True)
        return all(math.isclose(float(old), float(value), rel_tol=ROUNDING) for old, value in pairs)
    except ValueError:
        return False


@dataclass
class EarlierWording:
    """`kept` counts the prompts that kept their wording, and `reworded` has the ids of open rows that didn't.

    `renamed` has the new name of each subject whose permanent id had another, and `lost` the open rows that are gone.
    """

    path: Path
    kept: int = 0
    reworded: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)
    lost: list[str] = field(default_factory=list)

    def applied_to(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows, which are in order of date as the file's are, holding one date's in memory at a time."""
        earlier_dates = groupby(_earlier_rows(self.path), attrgetter("date"))
        earlier_date, earlier_rows = next(earlier_dates, (None, ()))
        for date, new_rows in groupby(rows, itemgetter("date")):
            by_id = {}
            while earlier_date is not None and earlier_date <= date:
                if earlier_date == date:
                    by_id = {each.id: each for each in earlier_rows}
                else:
                    self._note_lost(earlier_rows)
                earlier_date, earlier_rows = next(earlier_dates, (None, ()))
            yield from self._of_one_date(new_rows, by_id)
        self._note_lost(earlier_rows)
        for _, earlier_rows in earlier_dates:
            self._note_lost(earlier_rows)

    def _of_one_date(self, rows: Iterable[Row], earlier: dict[str, _EarlierRow]) -> Iterator[Row]:
        new_names = {}
        for row in rows:
            if row["id"] in earlier:
                self._keep_wording(row, earlier.pop(row["id"]))
            elif row.get("subject_id"):
                new_names[row["subject_id"]] = row["subject"]
            yield row
        for gone in earlier.values():
            name = new_names.get(gone.subject_id, gone.subject)
            if name != gone.subject:
                self.renamed[gone.subject] = name
            else:
                self._note_lost([gone])

    def _note_lost(self, gone: Iterable[_EarlierRow]) -> None:
        self.lost += [row.id for row in gone if row.target_direction is None]

    def _keep_wording(self, row: Row, earlier: _EarlierRow) -> None:
        if row["prompt"] != earlier.prompt:
            if differs_only_by_rounding(earlier.prompt, row["prompt"]):
                row["prompt"] = earlier.prompt
                self.kept += 1
            elif earlier.target_direction is None:
                self.reworded.append(earlier.id)
        masked = row["masked_prompt"]
        if masked != earlier.masked_prompt and differs_only_by_rounding(earlier.masked_prompt, masked):
            row["masked_prompt"] = earlier.masked_prompt

    def notes(self) -> Iterator[str]:
        if self.kept:
            yield (
                f"The prices of {counted(self.kept, 'prompt(s)')} were restated by under {ROUNDING:.1%}, so "
                f"{self.path} keeps their earlier wording."
            )
        if self.renamed:
            changes = abridged([f"{old} is now {new}" for old, new in self.renamed.items()], 3)
            yield f"{counted(len(self.renamed), 'subject(s)')} changed ticker and kept the same subject_id: {changes}."
        if self.lost:
            yield (
                f"{self.path} no longer has {counted(len(self.lost), 'row(s)')} that it had as open, such as "
                f"{abridged(self.lost, 3)}. An answer can't be scored without its row's outcome. If a ticker has "
                "changed, add a column of permanent ids to the prices, such as FIGI."
            )
        if self.reworded:
            yield (
                f"The prompt has changed in {counted(len(self.reworded), 'row(s)')} that {self.path} had as open, "
                f"such as {abridged(self.reworded, 3)}. The live record keeps any answer to the earlier prompt. "
                "Restated closes, a late text or another option can be the cause."
            )


def write_rows(path: Path, rows: Iterable[Row]) -> Row:
    """Write the rows as they are made, so that there may be more than memory holds. Return the last, or {}."""
    encoder, remaining = msgspec.json.Encoder(), iter(rows)
    last: Row = {}
    with replacing(path) as scratch, scratch.open("wb") as file:
        while batch := list(islice(remaining, 2000)):
            file.write(encoder.encode_lines(batch))
            last = batch[-1]
    return last
