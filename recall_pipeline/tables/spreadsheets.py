"""Lines of cells under a header: CSV, TSV and a workbook's sheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recall_pipeline.errors import InputError
from recall_pipeline.tables.cells import Cells, cell_text, column_key, compact, from_values, joined
from recall_pipeline.tables.table import InputTable, ReadOptions, blank_column, count_lines
from recall_pipeline.text import open_bytes

HEADER_SEARCH_LINES = 50
SEPARATORS = ",;\t|"
BLOCK_BYTES = 2**23
BATCH_CELLS = 200_000
_FENCE = "```"

NumberedLines = Iterator[tuple[int, list[Any]]]


class _Header(NamedTuple):
    rank: tuple[int, int]
    position: int


def _best_header(lines: Iterable[list[Any]], read_options: ReadOptions) -> _Header:
    """Return the line that looks most like the header. The first wins a tie."""
    best = _Header((0, 0), 0)
    top = ([cell_text(cell) for cell in cells] for cells in islice(lines, HEADER_SEARCH_LINES))
    for position, (cells, following) in enumerate(pairwise([*top, []])):
        score = read_options.header_score(cells, following)
        filled = len([cell for cell in cells if cell])
        # With no known name anywhere, the first line of several cells serves for the error message.
        rank = (score, filled if score else min(filled, 2))
        if rank > best.rank:
            best = _Header(rank, position)
    return best


def _take_header(table: InputTable, lines: NumberedLines, position: int) -> None:
    top = [[cell_text(cell) for cell in cells] for _, cells in islice(lines, position + 1)]
    table.above = top[:-1]
    header = top[-1] if top else []
    table.rename(header)


def _fill(table: InputTable, chunks: list[list[Cells]], read_options: ReadOptions) -> None:
    table.columns = [
        joined(parts) if read_options.keeps(name) else blank_column(len(table))
        for name, parts in zip(table.header, chunks, strict=True)
    ]
    table.drop_rows_like(table.header)
    if len(table.header) == 1:  # Here the end of a code fence is as wide as a row.
        table.drop_rows_like([_FENCE])


def _even_lines(table: InputTable, lines: NumberedLines) -> NumberedLines:
    """Yield each line padded or cut to the header's width, and note those that have too many values."""
    width = len(table.header)
    for number, cells in lines:
        if len(cells) == width:
            yield number, cells
        elif any(map(cell_text, cells[width:])):
            remedy = f"Put quotes around a cell that holds {table.separator!r}."
            table.note_line(number, f"{len(cells)} cells under {width} headers. {remedy}")
        elif cells not in ([], [_FENCE]):
            yield number, (cells + [None] * width)[:width]


def _add_lines(table: InputTable, lines: NumberedLines, read_options: ReadOptions) -> None:
    chunks: list[list[Cells]] = [[] for _ in table.header]
    numbers = [table.numbers]
    even = _even_lines(table, lines)
    while batch := list(islice(even, 1 + BATCH_CELLS // (1 + len(chunks)))):
        numbers.append(np.array([number for number, _ in batch], np.int32))
        read_options.check_length(
            table.place, sum(map(len, numbers)) // 2
        )  # Some may be blank, so only at twice the limit.
        columns = zip(*(cells for _, cells in batch), strict=True)
        for name, parts, values in zip(table.header, chunks, columns, strict=True):
            if read_options.keeps(name):
                # A workbook's empty cells must not turn a column of numbers into text.
                values = values if table.separator else tuple(None if value == "" else value for value in values)
                parts.append(compact(from_values(values)))
    table.numbers = np.concatenate(numbers)
    _fill(table, chunks, read_options)


def read_workbook(path: Path, read_options: ReadOptions) -> InputTable:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        names = [name for name in book.sheet_names if column_key(read_options.sheet or name) == column_key(name)]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise InputError(f"{path} is not a workbook ({error}). Save it again as .xlsx.") from None
    headers = {
        name: _best_header(sheet.to_python(skip_empty_area=False, nrows=HEADER_SEARCH_LINES), read_options)
        for name, sheet in sheets.items()
    }
    top = max((header.rank[0] for header in headers.values()), default=0)
    chosen = [name for name, header in headers.items() if header.rank[0] == top]
    if not chosen or (top and len(chosen) > 1):
        choices = ", ".join(map(repr, chosen or book.sheet_names))
        raise InputError(f"{path}: say which sheet to read, with the setting `sheet`: {choices}.")
    sheet, position = sheets[chosen[0]], headers[chosen[0]].position
    read_options.check_length(path, sheet.height - position - 1)
    table = InputTable(path, "row")
    lines = enumerate(sheet.to_python(skip_empty_area=False), 1)
    _take_header(table, lines, position)
    _add_lines(table, lines, read_options)
    return table


def _separated_lines(table: InputTable, content: bytes, separator: str) -> NumberedLines:
    csv.field_size_limit(2**30)
    source = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    taken: list[str] = []
    again: list[str] = []

    def next_line() -> str:
        taken.append(again.pop() if again else source.readline())
        return taken[-1]

    number = 1
    while True:
        try:
            # Lenient, an unclosed quote would swallow the rows after it.
            for cells in csv.reader(iter(next_line, ""), delimiter=separator, skipinitialspace=True, strict=True):
                yield number, cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            table.note_line(number, f'broken quotes ({error}). Quote the whole cell, and double each " in it.')
            yield number, []
            number += 1
            again.extend(filter(None, reversed(taken[1:])))
            taken.clear()


def _open_separated(path: Path, content: bytes, read_options: ReadOptions) -> tuple[InputTable, NumberedLines]:
    headers = {
        separator: _best_header(
            (cells for _, cells in _separated_lines(InputTable(path), content, separator)), read_options
        )
        for separator in SEPARATORS
    }
    separator = max(headers, key=lambda separator: headers[separator].rank)
    table = InputTable(path, separator=separator)
    lines = _separated_lines(table, content, separator)
    _take_header(table, lines, headers[separator].position)
    return table, lines


def read_separated(path: Path, content: bytes, read_options: ReadOptions) -> InputTable:
    """Read any CSV from its text in UTF-8."""
    table, lines = _open_separated(path, content.rstrip(b"\x1a"), read_options)
    _add_lines(table, lines, read_options)
    return table


def read_regular(path: Path, read_options: ReadOptions) -> InputTable | None:
    """Read a CSV that has one whole row on each line, and return None for any other.

    This is ten times as fast as `read_separated`. Arrow counts no lines and forgives broken quotes, so it is given
    only blocks where neither matters.
    """
    with open_bytes(path) as file:
        top = list(islice(file, HEADER_SEARCH_LINES))
        try:
            table, _ = _open_separated(path, b"".join(top), read_options)
            if len(table.bad_numbers()) or b"\r" in b"".join(top).replace(b"\r\n", b""):
                return None
            before = top[: len(table.above) + 1]
            if any(line.count(b'"') % 2 for line in before):
                return None
            file.seek(sum(map(len, before)))
            chunks: list[list[Cells]] = [[] for _ in table.header]
            count = 0
            while block := file.read(BLOCK_BYTES) + file.readline():
                part = _regular_block(block, table)
                if part is None:
                    return None
                count += part.num_rows
                for name, parts, cells in zip(table.header, chunks, part.columns, strict=True):
                    if read_options.keeps(name):
                        parts.append(_encoded_like(cells.combine_chunks(), parts))
        except (pa.ArrowInvalid, UnicodeError):
            return None
    table.numbers = np.arange(len(before) + 1, len(before) + 1 + count, dtype=np.int32)
    _fill(table, chunks, read_options)
    return table


def _encoded_like(cells: Cells, earlier: list[Cells]) -> Cells:
    """Return a block of a column, dictionary-encoded if its first block is."""
    if not earlier:
        return compact(cells)
    return cells.dictionary_encode() if pa.types.is_dictionary(earlier[0].type) else cells


def _regular_block(block: bytes, table: InputTable) -> Any:
    """Parse a block with Arrow. Returns None unless its quotes are sound and each line is one row."""
    if b'"' in block:
        mark = re.escape(table.separator or "").replace("\\\t", "\t")
        cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n{mark}]*)'
        well_quoted = rf"\A(?:{cell}(?:{mark}|\r?\n))*{cell}\z"
        if not pc.match_substring_regex(pa.scalar(block), well_quoted).as_py():
            return None
    names = [str(position) for position in range(len(table.header))]
    part = pyarrow.csv.read_csv(
        pa.BufferReader(block),
        pyarrow.csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=table.separator, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return part if names and part.num_rows == count_lines(block) else None
