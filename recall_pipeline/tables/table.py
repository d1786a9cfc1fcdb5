"""A file's columns under their names, with the line of each row and the problems found on them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from heapq import merge
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from recall_pipeline.errors import MAX_PROBLEMS_SHOWN, InputError
from recall_pipeline.tables.cells import Cells, column_key, equal_to, texts

MAX_ROWS = 1_000_000
MAX_PANEL_ROWS = 10_000_000

# How much a line looks like the header, given its cells and those of the next line. 0 is not at all.
HeaderScore = Callable[[list[str], list[str]], int]


@dataclass(frozen=True)
class ReadOptions:
    """What a caller wants of a file. `keeps` says of a column's name whether the caller will use it."""

    header_score: HeaderScore
    sheet: str | None = None
    encoding: str | None = None
    max_rows: int = MAX_ROWS
    keeps: Callable[[str], bool] = field(default=lambda name: True)

    def check_length(self, place: object, rows: int) -> None:
        if rows > self.max_rows:
            raise InputError(f"{place} is over the limit of {self.max_rows:,} rows. Use a sample of them.")


@dataclass
class InputTable:
    place: Path | str
    unit: str = "line"
    separator: str | None = None
    above: list[list[str]] = field(default_factory=list)  # The lines before the header.
    header: list[str] = field(default_factory=list)
    columns: list[Cells] = field(default_factory=list)
    numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    _problems: list[tuple[np.ndarray, np.ndarray, Callable[[int], str]]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.header):
            positions.setdefault(column_key(name), []).append(position)
        return positions

    def rename(self, header: list[str]) -> None:
        self.header = header
        self.__dict__.pop("_positions", None)

    def find(self, names: Iterable[str]) -> str | None:
        """Return the first of these columns that the table has, as the table spells it."""
        keys = (key for key in map(column_key, names) if key and key in self._positions)
        return next((self.header[self._positions[key][0]] for key in keys), None)

    def column(self, name: str | None) -> Cells:
        """Return a column by any spelling of its name. None gives a blank one."""
        return blank_column(len(self)) if name is None else self.columns[self.position(name)]

    def position(self, name: str) -> int:
        first, *others = self._positions[column_key(name)]
        if others:
            raise InputError(f"{self.place}: two columns are named {name!r}. Rename one.")
        return first

    def listed(self) -> str:
        names = [repr(name[:40]) for name in self.header if name]
        return ", ".join([*names[:20], "..."] if len(names) > 20 else names)

    def keep_rows(self, kept: np.ndarray) -> None:
        if not kept.all():
            mask = pa.array(kept)
            self.numbers = self.numbers[kept]
            for position, cells in enumerate(self.columns):
                self.columns[position] = cells.filter(mask)

    def drop_rows_like(self, line: list[str]) -> None:
        """Drop the rows that equal this line, such as blank ones or a repeated header."""
        filled = [(cells, text) for cells, text in zip(self.columns, line, strict=True) if cells.null_count < len(self)]
        # Where no column was kept, the rows stay, so that the error is about the columns.
        alike = np.arange(len(self) if filled or not self.columns else 0)
        for cells, text in filled:
            if len(alike):
                alike = alike[equal_to(cells if len(alike) == len(self) else cells.take(alike), text)]
        kept = np.ones(len(self), bool)
        kept[alike] = False
        self.keep_rows(kept)

    def note_line(self, number: int, problem: str) -> None:
        self._problems.append((np.array([number]), np.zeros(1, int), lambda _: problem))

    def note(self, rows: np.ndarray, problem: str | Callable[[int], str]) -> None:
        """Record a problem of the rows that a mask marks. A callable is called only for the rows that are shown."""
        found = np.flatnonzero(rows)
        if len(found):
            self._problems.append((self.numbers[found], found, problem if callable(problem) else lambda _: problem))

    def note_cells(self, rows: np.ndarray, cells: Cells, problem: str) -> None:
        """Record a problem as `note` does, with each row's cell in place of {} in `problem`."""
        self.note(rows, lambda row: problem.replace("{}", quoted(cells, row), 1))

    def refuse(self, row: int, problem: str) -> InputError:
        """Return the error for a problem of the whole file, which leaving out this row would not solve."""
        return InputError(f"{self.place}: {self.unit} {self.numbers[row]}: {problem}")

    def bad_numbers(self) -> np.ndarray:
        """Return the numbers of the lines that have a problem."""
        return np.unique(np.concatenate([np.zeros(0, int), *(numbers for numbers, _, _ in self._problems)]))

    def problems(self) -> Iterator[tuple[int, str]]:
        each = (zip(map(int, numbers), map(say, map(int, rows)), strict=True) for numbers, rows, say in self._problems)
        return merge(*each, key=lambda problem: problem[0])

    def raise_problems(self) -> None:
        count = sum(len(numbers) for numbers, _, _ in self._problems)
        if count:
            shown = [f"{self.unit} {number}: {text}" for number, text in islice(self.problems(), MAX_PROBLEMS_SHOWN)]
            raise InputError.listing(self.place, shown + [""] * (count - len(shown)))


def count_lines(block: bytes) -> int:
    newlines = block.count(b"\n")
    return newlines if block.endswith(b"\n") else newlines + 1


def blank_column(length: int) -> Cells:
    return pa.chunked_array([pa.nulls(length, pa.dictionary(pa.int8(), pa.string()))])


def quoted(cells: Cells, row: int) -> str:
    return repr(texts(cells[row : row + 1])[0].as_py()[:40])
