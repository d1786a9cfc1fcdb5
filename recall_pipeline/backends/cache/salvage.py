"""Read the rows of a damaged SQLite file page by page, following https://www.sqlite.org/fileformat2.html.

SQL reaches a row only through the pages above it, so one bad page can hide them all. Python's sqlite3 doesn't
include SQLite's own recovery extension.
"""

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_MAGIC = b"SQLite format 3\0"
_DEFAULT_PAGE_SIZE = 4096
_TABLE_LEAF = 0x0D
_LEAF_HEADER_BYTES = 8
# By serial type. Types 8 and 9 are the integers 0 and 1, and those from 12 on are blobs and texts.
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_NULL = 0
_FLOAT = 7
_ZERO = 8
_ONE = 9
_FIRST_BLOB = 12


def has_header(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def surviving_rows(path: Path) -> Iterator[tuple[int, list[Any]]]:
    """Yield the rowid and values of every row that can be parsed, from any table and including deleted rows."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        size = _page_size(data[:18])
        # The first page holds only the schema.
        for start in range(size, len(data), size):
            page = data[start : start + size]
            if page[0] != _TABLE_LEAF:
                continue
            cells = min(int.from_bytes(page[3:5]), (size - _LEAF_HEADER_BYTES) // 2)
            for cell in range(cells):
                try:
                    (offset,) = struct.unpack_from(">H", page, _LEAF_HEADER_BYTES + 2 * cell)
                    rowid, record = _cell(data, size, page, offset)
                    yield rowid, _values(record)
                except (ValueError, IndexError, struct.error):
                    continue


def _page_size(header: bytes) -> int:
    stated = int.from_bytes(header[16:18])
    if header.startswith(_MAGIC) and stated in (512, 1024, 2048, 4096, 8192, 16384, 32768):
        return stated
    return _DEFAULT_PAGE_SIZE


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the variable-length integer at `offset`, and the offset after it."""
    value = 0
    for place in range(offset, offset + 8):
        value = value << 7 | data[place] & 0x7F
        if data[place] < 0x80:
            return value, place + 1
    raise ValueError("no length or rowid is so large")


def _cell(data: mmap.mmap, size: int, page: bytes, offset: int) -> tuple[int, bytes]:
    """Return a cell's rowid and record, including the part of the record that is on overflow pages."""
    length, offset = _varint(page, offset)
    rowid, offset = _varint(page, offset)
    if length > len(data):
        raise ValueError("the record is longer than the file")
    most_local = size - 35
    least_local = (size - 12) * 32 // 255 - 23
    if length <= most_local:
        return rowid, page[offset : offset + length]
    local = least_local + (length - least_local) % (size - 4)
    if local > most_local:
        local = least_local
    record = bytearray(page[offset : offset + local])
    (next_page,) = struct.unpack_from(">I", page, offset + local)
    while len(record) < length:
        if next_page < 2:
            raise ValueError("the overflow pages end too soon")
        overflow = data[(next_page - 1) * size : next_page * size]
        (next_page,) = struct.unpack_from(">I", overflow)
        record += overflow[4:]
    if next_page:
        raise ValueError("the overflow pages belong to another record")
    return rowid, bytes(record[:length])


def _values(record: bytes) -> list[Any]:
    """Return a record's values, with texts left as bytes."""
    header_end, offset = _varint(record, 0)
    values: list[Any] = []
    start = header_end
    while offset < header_end:
        kind, offset = _varint(record, offset)
        width = 0
        if kind >= _FIRST_BLOB:
            width = (kind - _FIRST_BLOB) // 2
            values.append(record[start : start + width])
        elif kind in _INTEGER_BYTES:
            width = _INTEGER_BYTES[kind]
            values.append(int.from_bytes(record[start : start + width], signed=True))
        elif kind == _FLOAT:
            width = 8
            values.append(struct.unpack_from(">d", record, start)[0])
        elif kind in (_ZERO, _ONE):
            values.append(kind - _ZERO)
        elif kind == _NULL:
            values.append(None)
        else:
            raise ValueError("a reserved serial type")
        start += width
    if start != len(record):
        raise ValueError("the values don't fill the record")
    return values
