"""Columns of cells, held by Arrow, so that a large file costs no Python object a cell."""

import datetime as dt
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Cells = Any  # An Arrow array, chunked or not.


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Return a key under which 'Target Direction', 'target-direction' and 'targetDirection' are the same."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", name).casefold()


def cell_text(value: Any) -> str:
    """Return a cell as a person would type it, whichever format held it."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, dt.datetime) and value.time() == dt.time():
        value = value.date()
    return str(value).replace("\r\n", "\n").replace("\r", "\n").strip()


def is_text(cells: Cells) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def is_numeric(cells: Cells) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type)


def from_values(values: Sequence[Any]) -> Cells:
    """Return Python values as a column: of numbers if they are all numbers, and otherwise of text."""
    kinds = set(map(type, values)) - {type(None)}
    try:
        if kinds <= {str} or kinds <= {int, float}:
            return pa.array(values, pa.string() if kinds <= {str} else None, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        pass
    # Half of a surrogate pair, as where a message was cut inside an emoji, becomes '?'.
    return pa.array([cell_text(value).encode(errors="replace") for value in values], pa.string())


def compact(cells: Cells) -> Cells:
    """Return the column dictionary-encoded if its text repeats much, as dates and tickers do."""
    sample = cells[:20_000]
    repeats = is_text(cells) and len(sample) > 1000 and len(sample.unique()) < len(sample) / 4
    return cells.dictionary_encode() if repeats else cells


def joined(chunks: list[Cells]) -> Cells:
    """Return the chunks as one column: of their one type, or of floats if all hold numbers, or else of text."""
    if len({chunk.type for chunk in chunks}) > 1:
        filled = [chunk for chunk in chunks if chunk.null_count < len(chunk)]
        types = {chunk.type for chunk in filled}
        if filled and all(map(is_numeric, filled)):
            with suppress(pa.ArrowInvalid):  # A whole number may be too large for a float.
                kind = types.pop() if len(types) == 1 else pa.float64()
                return pa.chunked_array([chunk.cast(kind) for chunk in chunks])
        chunks = [part for chunk in chunks for part in texts(chunk).chunks]
    return pa.chunked_array(chunks, None if chunks else pa.string())


def chunks_of(cells: Cells) -> list[Cells]:
    return cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]


def _chunk_texts(chunk: Cells) -> Cells:
    if pa.types.is_dictionary(chunk.type):
        chunk = _chunk_texts(chunk.dictionary).take(chunk.indices)
    elif is_text(chunk):
        if pc.any(pc.match_substring(chunk, "\r")).as_py():
            chunk = pc.replace_substring_regex(chunk, "\r\n?", "\n")
        chunk = pc.utf8_trim_whitespace(chunk)
    elif pa.types.is_nested(chunk.type) or pa.types.is_null(chunk.type):
        chunk = from_values(list(map(cell_text, chunk.to_pylist())))
    elif not pa.types.is_integer(chunk.type):
        coded = chunk.dictionary_encode()
        chunk = from_values(list(map(cell_text, coded.dictionary.to_pylist()))).take(coded.indices)
    return chunk.cast(pa.large_string()).fill_null("")


def texts(cells: Cells) -> Cells:
    """Return the column as text, spelled as `cell_text` spells each cell."""
    return pa.chunked_array(list(map(_chunk_texts, chunks_of(cells))), pa.large_string())


def distinct(cells: Cells) -> tuple[Cells, np.ndarray]:
    """Return the different texts of a column, and each cell's place among them."""
    values = [pa.array([""], pa.large_string())]
    codes = np.zeros(len(cells), np.int32)
    start = 0
    offset = 1
    for chunk in chunks_of(cells):
        if pa.types.is_nested(chunk.type) or pa.types.is_null(chunk.type):
            chunk = _chunk_texts(chunk)
        coded = chunk.dictionary_encode()
        values.append(_chunk_texts(coded.dictionary))
        places = pc.add(coded.indices.cast(pa.int32()), offset).fill_null(0)
        codes[start : start + len(chunk)] = places.to_numpy()
        start += len(chunk)
        offset += len(coded.dictionary)
    merged = pa.concat_arrays(values).dictionary_encode()
    return merged.dictionary, merged.indices.to_numpy()[codes]


def as_mask(condition: Cells) -> np.ndarray:
    """Return an Arrow condition as a NumPy mask, in which null is false."""
    return np.array(condition.fill_null(False), dtype=bool)


def equal_to(cells: Cells, text: str) -> np.ndarray:
    """Return a mask of the cells that are this text. '' finds the blank ones."""
    if not text and (is_numeric(cells) or pa.types.is_temporal(cells.type)):
        return as_mask(pc.is_null(cells, nan_is_null=True))
    if not text and is_text(cells):  # Line endings don't matter here, and looking for them is the slow part.
        return ~as_mask(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))
    found = [as_mask(pc.equal(_chunk_texts(chunk), text)) for chunk in chunks_of(cells)]
    return np.concatenate([np.zeros(0, bool), *found])


def concatenated(*parts: Cells | str) -> Cells:
    """Join columns and fixed texts into one text for each row."""
    large = [pa.scalar(part, pa.large_string()) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*large)
