"""Numbers as people and vendors write them, under the one decimal mark that a whole table fits."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recall_pipeline.tables.cells import Cells, as_mask, chunks_of, is_numeric, is_text, texts
from recall_pipeline.tables.table import InputTable, quoted

# In lower case, without spaces. Spreadsheets' errors and Bloomberg's '#N/A Field Not Applicable' begin with '#'.
_MISSING = r"^(|n\.?[/.]?[ad]\.?|-?nan|null|none|nil|<na>|\\n|#[a-z].*|\.+|[-–—]+|:)$"
_NUMBER = {
    ".": r"^[-+]?(([1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3}|\d+)(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?$",
    ",": r"^[-+]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)(e[-+]?\d{1,3})?$",
}


class Numbers(NamedTuple):
    """`values` is NaN where a cell is missing or `bad`."""

    values: np.ndarray
    bad: np.ndarray
    percent: np.ndarray  # Written with a % sign, which `values` leaves out.
    worded: np.ndarray


def _finite(values: np.ndarray) -> Numbers:
    # Far beyond any price, and so large that arithmetic on it would overflow.
    bad = np.abs(values) > 1e100
    none = np.zeros(len(values), bool)
    return Numbers(np.where(bad, np.nan, values), bad, none, none)


def _parse(chunk: Cells, mark: str, words: Mapping[str, float]) -> Numbers:
    if pa.types.is_dictionary(chunk.type):
        values = pa.concat_arrays([chunk.dictionary, pa.nulls(1, chunk.dictionary.type)])
        places = chunk.indices.cast(pa.int32()).fill_null(len(values) - 1).to_numpy()
        return Numbers(*(part[places] for part in _parse(values, mark, words)))
    if chunk.type == pa.float32():
        chunk, mark = chunk.cast(pa.string()), "."  # By its shortest spelling, 0.1 stays 0.1.
    if is_numeric(chunk) or (mark == "." and is_text(chunk)):
        with suppress(pa.ArrowInvalid):
            plain = chunk if is_numeric(chunk) else pc.if_else(pc.equal(chunk, ""), None, chunk)
            return _finite(plain.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    text = texts(chunk).chunk(0)
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    text = pc.utf8_lower(text)
    percent = as_mask(pc.match_substring(text, "%"))
    text = pc.replace_substring_regex(text, r"[\s'’$€£¥₹%]", "")
    text = pc.replace_substring_regex(text, r"^(?:\((.*\d.*)\)|(.*\d)-|–(\d.*))$", r"-\1\2\3")
    is_number = pc.match_substring_regex(text, _NUMBER[mark])
    digits = pc.replace_substring(pc.if_else(is_number, text, None), "," if mark == "." else ".", "")
    found = _finite(pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False))
    word = pc.index_in(text, pa.array(list(words), text.type)).fill_null(-1).to_numpy()
    found.values[word >= 0] = np.array(list(words.values()))[word[word >= 0]]
    unread = ~as_mask(is_number) & (word < 0) & ~as_mask(pc.match_substring_regex(text, _MISSING))
    return Numbers(found.values, found.bad | unread, percent, word >= 0)


def parse_numbers(cells: Cells, mark: str = ".", words: Mapping[str, float] | None = None) -> Numbers:
    """Parse a column under one decimal mark. `words` gives the number that each word stands for."""
    whole = Numbers(np.empty(len(cells)), *(np.zeros(len(cells), bool) for _ in range(3)))
    start = 0
    for chunk in chunks_of(cells):
        for column, part in zip(whole, _parse(chunk, mark, words or {}), strict=True):
            column[start : start + len(chunk)] = part
        start += len(chunk)
    return whole


def _has_comma(cells: Cells) -> bool:
    chunks = (getattr(chunk, "dictionary", chunk) for chunk in chunks_of(cells))
    return any(is_text(chunk) and pc.any(pc.match_substring(chunk, ",")).as_py() for chunk in chunks)


def read_numbers(
    table: InputTable,
    columns: Sequence[Cells],
    decimal: str | None,
    setting: str,
    words: Mapping[str, float] | None = None,
) -> list[Numbers]:
    """Parse the columns under the decimal mark that fits them best, or raise an error if both fit.

    `setting` is how the user gives the mark, with {} for it.
    """
    in_doubt = table.separator == ";" or any(map(_has_comma, columns))
    marks = decimal or (".," if in_doubt else ".")
    options = {mark: [parse_numbers(cells, mark, words) for cells in columns] for mark in marks}
    faults = {mark: sum(int(column.bad.sum()) for column in found) for mark, found in options.items()}
    if len(options) == 2 and faults["."] == faults[","]:
        for cells, point, comma in zip(columns, options["."], options[","], strict=True):
            differs = np.abs(point.values - comma.values) > 0
            if differs.any():
                row = int(differs.argmax())
                meanings = f"{point.values[row]:g} or {comma.values[row]:g}"
                choices = " or ".join(setting.format(mark) for mark in options)
                raise table.refuse(row, f"{quoted(cells, row)} may be {meanings}. Give {choices}")
    return options[min(faults, key=faults.__getitem__)]
