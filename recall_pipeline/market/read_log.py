"""How each file was read, and what was left out and why."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from recall_pipeline.errors import InputError
from recall_pipeline.tables.cells import texts
from recall_pipeline.tables.table import InputTable
from recall_pipeline.text import read_text

FILES_SHOWN = 5


def abridged(names: Sequence[str], most: int = 6) -> str:
    """Return the first few names as text, with the number of the others."""
    shown = ", ".join(name[:40] for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def span(days: np.ndarray) -> str:
    known = days[~np.isnat(days)]
    return f"{known.min()} to {known.max()}" if len(known) else "no dates"


@dataclass
class ReadLog:
    """A log for the user of how each file was read, what was left out, and what may be wrong."""

    skip_bad: bool = False
    skipped: list[dict[str, Any]] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)
    applied: set[str] = field(default_factory=set)  # The options that some file had a use for.
    _files: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    _left_out: Counter[str] = field(default_factory=Counter)
    _counted: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, str] = field(default_factory=dict)

    def read(self, table: InputTable, found: str, how: list[str], used: Sequence[str | None]) -> None:
        unused = [repr(name) for name in dict.fromkeys(table.header) if name and name not in used]
        if unused:
            how = [*how, f"not used: {abridged(unused, 12)}"]
        self._files["; ".join(how)].append(f"{table.place}: {found}")

    def leave_out(self, count: Any, why: str, example: str = "") -> None:
        if count:
            self._left_out[why] += int(count)
            self._examples.setdefault(why, f", such as {example}" if example else "")

    def note(self, text: str, example: str = "") -> None:
        self.notes.setdefault(text, text + example)

    def note_count(self, count: Any, what: str, example: str, advice: str) -> None:
        """Add to a note that all the subjects share, which gives their total and the first example."""
        if count:
            self._counted[what] += int(count)
            example = self._examples.setdefault(what, example)
            self.notes[what] = f"Found {counted(self._counted[what], what)}, such as {example}. {advice}"

    def raise_or_skip_bad_lines(self, table: InputTable, encoding: str | None) -> None:
        """Stop at a file's problems, or with `skip_bad` keep them for the user to read."""
        bad = table.bad_numbers()
        if not len(bad):
            return
        mostly_bad = np.isin(table.numbers, bad).mean() > 0.5
        if mostly_bad or not self.skip_bad:
            try:
                table.raise_problems()
            except InputError as error:
                if not mostly_bad:
                    raise InputError(f"{error}\n--skip-bad goes on without such lines.") from None
                if self.skip_bad:
                    raise InputError(f"{error}\nThat is most of the file.") from None
                raise InputError(str(error)) from None
        contents = _contents(table, set(bad.tolist()), encoding)
        self.skipped += [
            {"file": str(table.place), table.unit: number, "reason": reason, "content": contents.get(number, "")}
            for number, reason in table.problems()
        ]

    def lines(self) -> Iterator[str]:
        for how, files in self._files.items():
            yield from (f"Read {file}." for file in files[:FILES_SHOWN])
            if len(files) > FILES_SHOWN:
                yield f"Read {len(files) - FILES_SHOWN:,} more files in the same way."
            yield f"  {how[0].upper()}{how[1:]}."
        for why, count in self._left_out.items():
            yield f"Left out {counted(count, why)}{self._examples[why]}."


def counted(count: int, what: str) -> str:
    """Return the count and what is counted, in which '(s)' marks the plural."""
    return f"{count:,} {what.replace('(s)', '' if count == 1 else 's')}"


def _contents(table: InputTable, numbers: set[int], encoding: str | None) -> dict[int, str]:
    """Return the text of each of these lines or rows, by its number."""
    if table.unit == "line":
        lines = io.TextIOWrapper(io.BytesIO(read_text(Path(table.place), encoding).encode()), "utf-8")
        return {number: line.rstrip("\n") for number, line in enumerate(lines, 1) if number in numbers}
    rows = np.flatnonzero(np.isin(table.numbers, list(numbers)))
    columns = [texts(cells.take(rows)).to_pylist() for cells in table.columns]
    return dict(zip(table.numbers[rows].tolist(), map(",".join, zip(*columns, strict=True)), strict=True))
