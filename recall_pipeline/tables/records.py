"""Readers for formats in which each row names its columns: JSON, JSONL, Parquet and a DataFrame."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recall_pipeline.errors import InputError
from recall_pipeline.store import parquet_files
from recall_pipeline.tables.cells import Cells, column_key, compact, equal_to, from_values, joined, texts
from recall_pipeline.tables.table import InputTable, ReadOptions, blank_column, count_lines
from recall_pipeline.text import open_bytes

BATCH_ROWS = 20_000
MAX_NESTED_COLUMNS = 300
# The keys under which exports and services wrap their list of rows.
_WRAPPERS = ("rows", "data", "records", "results", "articles", "feed", "historical", "news", "values", "items")
_BETWEEN_ROWS = re.compile(r'(?:[\s,\[\]\ufeff\x1a]+|```\w*|\{\s*"(?:rows|data|records)"\s*:\s*\[)*(?:\}\s*\Z)?')
_JSON_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}

Record = dict[str, Any]


def _from_columns(table: InputTable, columns: dict[str, Cells]) -> InputTable:
    """Fill the table, merging two spellings of a name unless a row has a different value under each."""
    header: list[str] = []
    keys: dict[str, int] = {}
    for name, cells in columns.items():
        position = keys.setdefault(column_key(name), len(header))
        if position < len(header):
            first, second = texts(table.columns[position]), texts(cells)
            merged = pc.if_else(equal_to(first, ""), second, first)
            if merged.equals(pc.if_else(equal_to(second, ""), first, second)):
                table.columns[position] = merged
                continue
        header.append(name.strip())
        table.columns.append(cells)
    table.rename(header)
    return table


def _from_arrow(table: InputTable, columns: Any) -> InputTable:
    while any(pa.types.is_struct(kind) for kind in columns.schema.types):
        columns = columns.flatten()
    names = list(columns.column_names)
    if len(set(names)) < len(names):
        table.columns = list(columns.columns)
        table.rename(names)
    else:
        _from_columns(table, dict(zip(names, columns.columns, strict=True)))
    table.numbers = np.arange(1, columns.num_rows + 1, dtype=np.int32)
    # pandas' name for an index that has none.
    index = table.find(["__index_level_0__"])
    if index and not table.find(["date"]) and pa.types.is_temporal(table.column(index).type):
        table.rename(["date" if name == index else name for name in table.header])
    return table


def read_parquet(path: Path, read_options: ReadOptions) -> InputTable:
    """Read a Parquet file, or a folder of them. Folders named like `date=2024-01-02` give a column."""
    import pyarrow.dataset as ds

    files = [str(file) for file in parquet_files(path)] if path.is_dir() else [str(path)]
    if not files:
        raise InputError(f"{path} is a folder with no Parquet file in it. Name a file, or a folder of .parquet files.")
    options = {"format": "parquet", "partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
    try:
        dataset = ds.dataset(files, **options)
        read_options.check_length(path, dataset.count_rows())
        if len(files) > 1:  # Left to itself, Arrow reads only the columns of the first file.
            schemas = [dataset.schema, *(part.physical_schema for part in dataset.get_fragments())]
            dataset = ds.dataset(files, pa.unify_schemas(schemas, promote_options="permissive"), **options)
        kept = [
            field.name
            for field in dataset.schema
            if read_options.keeps(field.name) or field.name.startswith("__") or pa.types.is_struct(field.type)
        ]
        chunks: dict[str, list[Cells]] = {name: [] for name in dataset.schema.names}
        for batch in dataset.to_batches(columns=kept, batch_readahead=0, fragment_readahead=0, use_threads=False):
            for name, parts in chunks.items():
                parts.append(compact(batch[name]) if name in kept else blank_column(len(batch)).chunk(0))
    except pa.ArrowException as error:
        kind = "a folder of Parquet files with the same columns" if path.is_dir() else "a Parquet file"
        raise InputError(f"{path} is not {kind} ({error}). Export it again.") from None
    return _from_arrow(InputTable(path, "row"), pa.table({name: joined(parts) for name, parts in chunks.items()}))


def read_frame(frame: pd.DataFrame, read_options: ReadOptions) -> InputTable:
    place = "The DataFrame"
    read_options.check_length(place, len(frame))
    named = [(str(name), values) for name, values in frame.items()]
    taken = {column_key(name) for name, _ in named}
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is None and values.inferred_type in ("datetime64", "datetime", "date"):
            name = "date"
        if name is not None and column_key(str(name)) not in taken:
            named.append((str(name), values))
    columns = []
    for _, values in named:
        try:
            if isinstance(values.dtype, pd.PeriodDtype):
                values = values.astype(str)
            columns.append(pa.array(values, from_pandas=True))
        except (pa.ArrowException, OverflowError, UnicodeError):
            columns.append(from_values(values.astype(object).where(values.notna(), None).tolist()))
    return _from_arrow(InputTable(place, "row"), pa.table(columns, names=[name for name, _ in named]))


def _jsonl_schema(lines: Iterator[bytes]) -> pa.Schema:
    """Return the first line's keys, each with the type of its first value that isn't null, as an open row's are.

    Raises KeyError for a nested value.
    """
    first = json.loads(next(lines))
    known = {name: value for name, value in first.items() if value is not None}
    for line in islice(lines, BATCH_ROWS):
        if known.keys() >= first.keys():
            break
        known = {name: value for name, value in json.loads(line).items() if value is not None} | known
    return pa.schema([(name, _JSON_TYPES[type(known.get(name, ""))]) for name in first])


def read_regular_jsonl(path: Path) -> InputTable | None:
    """Read JSONL whose every line is like its first, several times as fast. Returns None for any other.

    The last lines may have more keys, as open rows may have a deadline.
    """
    import pyarrow.json

    with open_bytes(path) as file:
        try:
            # Left to itself, Arrow would turn timestamps into UTC and lose the day that was written.
            schema = _jsonl_schema(iter(partial(file.readline, 2**20), b""))
            chunks: list[list[Cells]] = [[] for _ in schema]
            file.seek(0)
            while block := file.read(2**23) + file.readline():
                for field in _jsonl_schema(iter(block.rstrip().rsplit(b"\n", 1)[-1:])):
                    if field.name not in schema.names:
                        schema = schema.append(field)
                        chunks.append([pa.nulls(len(cells), field.type) for cells in chunks[0]])
                options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
                whole = pyarrow.json.ReadOptions(block_size=len(block) + 1, use_threads=False)
                part = pyarrow.json.read_json(pa.BufferReader(block), whole, options)
                part.validate(full=True)
                if part.num_rows != count_lines(block):
                    return None
                for parts, cells in zip(chunks, part.columns, strict=True):
                    parts.append(compact(cells.combine_chunks()))
        except (ValueError, KeyError, AttributeError, RecursionError):
            return None
    return _from_arrow(InputTable(path), pa.table(list(map(joined, chunks)), names=schema.names))


def _flat_cells(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat_cells(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _objects(table: InputTable, text: str) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value with its line, whether the text is JSONL, an array or pretty-printed objects."""
    decoder = json.JSONDecoder(strict=False)
    position, line, depth = 0, 1, 0
    while True:
        between = _BETWEEN_ROWS.match(text, position)[0]  # type: ignore[index]
        depth += between.count("[") - between.count("]")
        start = position + len(between)
        if start >= len(text):
            break
        line += between.count("\n")
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            problem = f"not valid JSON ({getattr(error, 'msg', 'too large')}). Write one object a row."
            if depth or text[start : start + 2] in ("{\n", "{\r"):
                # Inside a document there is no telling where the next row begins.
                raise InputError(f"{table.place}: line {getattr(error, 'lineno', line)}: {problem}") from None
            table.note_line(line, problem)
            line_end = text.find("\n", start)
            position = line_end if line_end >= 0 else len(text)
        else:
            wrapped = _wrapped_rows(value) if start == 0 else []
            if wrapped and not text[position:].strip():
                table.unit = "record"
                yield from enumerate(wrapped, 1)
            else:
                yield line, value
        line += text.count("\n", start, position)
    if depth > 0:
        raise InputError(f"{table.place}: line {line}: the file ends before its list does. Export it again, whole.")


def _wrapped_rows(value: Any) -> list[Any]:
    if not isinstance(value, dict) or "prompt" in value:
        return []
    lists = (value.get(name) for name in _WRAPPERS)
    return next((rows for rows in lists if isinstance(rows, list) and rows and isinstance(rows[0], dict)), [])


def read_json(path: Path, text: str, read_options: ReadOptions) -> InputTable:
    table = InputTable(path)
    numbers: list[int] = []
    chunks: dict[str, list[Cells]] = {}
    objects = _objects(table, text)
    while batch := list(islice(objects, BATCH_ROWS)):
        records = []
        before = len(numbers)
        for number, value in batch:
            if isinstance(value, dict):
                records.append(dict(_flat_cells(value)) if dict in map(type, value.values()) else value)
                numbers.append(number)
            else:
                table.note_line(number, 'not a JSON object. Write each row as {"prompt": ...}.')
        read_options.check_length(path, len(numbers))
        for name in dict.fromkeys(name for record in records for name in record):
            # Where nested keys differ from row to row, a column for each would grow with the square of the file.
            if "." in name and len(chunks) > MAX_NESTED_COLUMNS and not read_options.header_score([name], []):
                continue
            chunks.setdefault(name, [pa.nulls(before, pa.string())] if before else [])
        for name, parts in chunks.items():
            parts.append(from_values([record.get(name) for record in records]))
    table.numbers = np.array(numbers, np.int32)
    return _from_columns(table, {name: joined(parts) for name, parts in chunks.items()})
