"""One reader for JSONL, JSON, CSV, TSV, Parquet, xlsx and DataFrames. Text may be gzipped, and Parquet a folder."""

import re
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.tables.records import read_frame, read_json, read_parquet, read_regular_jsonl
from recall_pipeline.tables.spreadsheets import read_regular, read_separated, read_workbook
from recall_pipeline.tables.table import InputTable, ReadOptions
from recall_pipeline.text import open_bytes, read_text

MAX_FILE_BYTES = 2**30
LARGE_FILE_BYTES = 2**16
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet", ".xlsx")
# As a path, "https://host" has lost a slash. One letter before the colon is a drive.
_URL = re.compile(r"(?i)(^|/)[a-z][a-z\d+]+:/")


def read_table(source: Path | pd.DataFrame, read_options: ReadOptions) -> InputTable:
    try:
        table = (
            read_frame(source, read_options) if isinstance(source, pd.DataFrame) else _read_file(source, read_options)
        )
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{source} cannot be read ({error}). Check the file and its permissions.") from None
    except UnicodeError as error:
        raise InputError(f"{source} is not text in that encoding ({error}). Correct the setting `encoding`.") from None
    table.drop_rows_like([""] * len(table.header))
    read_options.check_length(table.place, len(table))
    if not len(table):
        table.raise_problems()
        raise InputError(f"{table.place} has no rows. Add a header and at least one row.")
    return table


def unpacked_name(path: Path) -> Path:
    """Return the path without the `.gz` of a gzipped file."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _read_file(path: Path, read_options: ReadOptions) -> InputTable:
    if _URL.search(path.as_posix()) and not path.exists():
        raise InputError(f"{path.name} is given as a URL, which isn't supported. Download it, and name the file.")
    if path.is_dir():
        return read_parquet(path, read_options)
    is_packed = unpacked_name(path) != path
    suffix = unpacked_name(path).suffix.lower()
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path; in a study it is relative to the study file.")
    if suffix not in SUFFIXES or (is_packed and suffix in (".parquet", ".xlsx")):
        raise InputError(f"{path}: unknown kind of file. Save it as one of {', '.join(SUFFIXES)}.")
    size = _unpacked_size(path) if is_packed else path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MiB. Use fewer rows.")
    if suffix == ".parquet":
        return read_parquet(path, read_options)
    if suffix == ".xlsx":
        return read_workbook(path, read_options)
    return _read_text_file(path, size, "json" in suffix, read_options)


def _read_text_file(path: Path, size: int, is_json: bool, read_options: ReadOptions) -> InputTable:
    """Read JSON or CSV. A large file is first tried with Arrow's readers, which are faster and stricter."""
    if size > LARGE_FILE_BYTES:
        read_options.check_length(path, _count_rows(path, size, is_json, read_options.max_rows))
        if not read_options.encoding:
            table = read_regular_jsonl(path) if is_json else read_regular(path, read_options)
            if table:
                return table
    if is_json:
        return read_json(path, read_text(path, read_options.encoding), read_options)
    return read_separated(path, read_text(path, read_options.encoding).encode(), read_options)


def _blocks(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as file:
        yield from iter(partial(file.read, 2**22), b"")


def _unpacked_size(path: Path) -> int:
    """Return the unpacked size, counted only up to the limit, since a small file can unpack to any size."""
    size = 0
    for block in _blocks(path):
        size += len(block)
        if size > MAX_FILE_BYTES:
            break
    return size


def _count_rows(path: Path, size: int, is_json: bool, limit: int) -> int:
    """Count the rows without holding them, so as to refuse a long file early. Returns 0 where no count is needed."""
    array = re.match(rb'[^\[{]*\[\s*\{\s*("[^"]*")', next(_blocks(path))) if is_json else None
    if array:
        # Objects inside the rows may be counted too, so a file that is cheap to read is left to its reader.
        if size <= 2**27:
            return 0
        next_row = re.compile(rb"\}\s*,\s*\{\s*" + re.escape(array[1]))
        return 1 + sum(len(next_row.findall(block)) for block in _blocks(path))
    if sum(block.count(b"\n") for block in _blocks(path)) < limit:
        return 0
    rows = 0 if is_json else -1  # A header is no row.
    in_quotes = False
    with open_bytes(path) as file:
        for line in file:
            if is_json:
                is_row = line.startswith(b"{")
            else:
                if line.count(b'"') % 2:
                    in_quotes = not in_quotes
                is_row = not in_quotes and bool(line.strip(b" ,;\t\r\n\0"))
            if is_row:
                rows += 1
            if rows > limit:
                break
    return rows
