"""What prices and texts share: finding their files, their header and their dates."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from recall_pipeline.errors import InputError
from recall_pipeline.market.options import FileLayout, TextLayout
from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.tables import names
from recall_pipeline.tables.cells import Cells, as_mask, concatenated, distinct, equal_to, texts
from recall_pipeline.tables.dates import Timestamps, read_timestamps
from recall_pipeline.tables.file_formats import SUFFIXES, read_table, unpacked_name
from recall_pipeline.tables.table import MAX_PANEL_ROWS, InputTable, ReadOptions

DATE_LIKE = (
    r"(?i)\d[-/.年] ?\d\d?[-/.月] ?\d|^'?\d{5,}(\.\d+)?$|^-\d{3,}00$|^\d{8}[T ]|^\d{4}[-/M]\d\d$"
    r"|[a-z]{3}[-.,\d ]+\d\d\b"
)
_KNOWN = names.FIELDS | {*names.SUBJECTS, *names.TEXTS}
_SUMMARY = r"(?i)^(total|sum|average|mean|count|highest|lowest|source|copyright|note)"


FileOrFrame: TypeAlias = Path | pd.DataFrame


def files_in(sources: Sequence[FileOrFrame]) -> list[FileOrFrame]:
    """Return the DataFrames, and then each file once, with the files of a folder in its place."""
    files: list[Path] = []
    for path in (source for source in sources if isinstance(source, Path)):
        found = [path]
        if path.is_dir():
            visible = (file for file in path.iterdir() if not file.name.startswith((".", "~$")))
            found = sorted(file for file in visible if unpacked_name(file).suffix.lower() in SUFFIXES)
            if not found:
                raise InputError(
                    f"{path} holds no file that ends in {', '.join(SUFFIXES)}. Name the files' own folder."
                )
        files += found
    return [*(source for source in sources if isinstance(source, pd.DataFrame)), *dict.fromkeys(files)]


def _header_score(date_names: set[str], cells: list[str], following: list[str]) -> int:
    """Score a line as a header: by a name for dates, a date on the next line, and other known names."""
    if len(cells) < 2:
        return 0
    words = set(map(names.word, cells[:30]))
    dated = next((place for place, cell in enumerate(following[:4]) if re.search(DATE_LIKE, cell)), len(cells))
    heads_dates = dated < len(cells) and any(cells) and not re.search(DATE_LIKE, cells[dated])
    score = min(len(words & _KNOWN), 2)
    if words & date_names:
        score += 3
    if heads_dates:
        score += 2
    return score


def open_table(source: FileOrFrame, layout: FileLayout, prefix: str, read_log: ReadLog) -> InputTable:
    if isinstance(source, Path) and source.suffix.lower() == ".xlsx":
        read_log.applied.add(f"{prefix}sheet")
    elif isinstance(source, Path) and source.suffix.lower() != ".parquet":
        read_log.applied.add(f"{prefix}encoding")
    date_names = {names.word(layout.date_column or "date"), *names.DATES}
    read_options = ReadOptions(partial(_header_score, date_names), layout.sheet, layout.encoding, MAX_PANEL_ROWS)
    table = read_table(source, read_options)
    if isinstance(source, pd.DataFrame):
        table.place = "The DataFrame of texts" if isinstance(layout, TextLayout) else "The DataFrame of prices"
    return table


def subject_in_name(source: FileOrFrame) -> str:
    """Return the subject that a file is named for. A DataFrame has none."""
    return unpacked_name(source).stem if isinstance(source, Path) else ""


def named(table: InputTable, name: str | None, option: str) -> str | None:
    """Return the column that an option names, as the table spells it. Raises an error if there is no such column."""
    if not name:
        return None
    found = table.find([name]) or names.first_of(table.header, [names.word(name)])
    if not found:
        raise InputError(f"{table.place}: no column {name!r}, which {option} names. It has {table.listed()}.")
    return found


def missing_column_error(table: InputTable, holding: str, option: str) -> InputError:
    return InputError(f"{table.place}: no column of {holding} among {table.listed()}. Name it with {option}.")


def has_dates(cells: Cells) -> bool:
    return bool(as_mask(pc.match_substring_regex(distinct(cells)[0], DATE_LIKE)).any())


def date_column(table: InputTable, layout: FileLayout, prefix: str) -> str:
    found = named(table, layout.date_column, f"{prefix}date-column") or names.first_of(table.header, names.DATES)
    if found:
        return found
    # pandas leaves its index unnamed, or writes the name of a header's layer above it.
    is_index = names.word(table.header[0]) in ("", "ticker", "price", *names.ROW_NUMBERS)
    if is_index and as_mask(pc.match_substring_regex(texts(table.columns[0][:5]), DATE_LIKE)).mean() > 0.5:
        table.rename(["(the first column)", *table.header[1:]])
        return table.header[0]
    if any(len(cell) < 36 and re.search(DATE_LIKE, cell) for cell in table.header[:4]):
        raise InputError(
            f"{table.place} has no header line: it begins with {table.header[0][:40]!r}, {table.header[-1][:40]!r} and "
            "other values. Add a first line that names each column, such as date,open,high,low,close,volume."
        )
    raise missing_column_error(table, "dates", f"{prefix}date-column")


def drop_notes(table: InputTable, dates: str, read_log: ReadLog) -> None:
    """Drop a line of units under the header, and a total or a line of words after the last date, with the rest."""
    values, places = distinct(table.column(dates))
    is_dated = as_mask(pc.match_substring_regex(values, DATE_LIKE))
    is_summary = as_mask(pc.match_substring_regex(values, _SUMMARY))
    dated = np.flatnonzero((is_dated & ~is_summary)[places])
    if not len(dated):
        return
    others = [cells for name, cells in zip(table.header, table.columns, strict=True) if name != dates]

    def cells_of(row: int) -> str:
        return "".join(texts(cells[row : row + 1])[0].as_py() for cells in others[:30])

    def is_total(row: int) -> bool:
        """Return whether the row has no date, and 'total' or 'sum' in its first column."""
        first = texts(table.columns[0][row : row + 1])[0].as_py()
        return not values[places[row]].as_py() and first.casefold().rstrip("s:") in ("total", "sum")

    kept = np.ones(len(table), bool)
    end = dated[-1] + 1
    if end < len(table) and (is_summary[places[end]] or not cells_of(end) or is_total(end)):
        kept[end:] = False
    if dated[0] == 1 and not re.search(r"\d", values[places[0]].as_py() + cells_of(0)):
        kept[0] = False
    if not kept.all():
        example = f"{table.place}, {table.unit} {table.numbers[kept.argmin()]}"
        read_log.leave_out((~kept).sum(), "line(s) of notes", example)
        table.keep_rows(kept)


def read_times(
    table: InputTable, dates: str, layout: FileLayout, prefix: str, with_clock: bool
) -> tuple[Timestamps, list[str]]:
    """Return each line's date, and the columns that gave it. Without `with_clock`, a month is a date too."""
    cells = table.column(dates)
    used = [dates]
    table.note(equal_to(cells, ""), "no date. Fill it in or delete the row.")
    clock = table.find(["time"])
    if with_clock and clock and clock != dates:
        times = texts(table.column(clock))
        has_time = as_mask(pc.match_substring_regex(times, r"^\d\d?:\d\d"))
        is_bare_day = ~as_mask(pc.match_substring(texts(cells), ":")) & ~equal_to(cells, "")
        if (has_time & is_bare_day).any():
            cells = pc.if_else(has_time & is_bare_day, concatenated(texts(cells), " ", times), texts(cells))
            used.append(clock)
    [stamps] = read_timestamps(table, [cells], layout.date_order, f"{prefix}date-order {{}}", months=not with_clock)
    return stamps, used


def written_moments(stamps: Timestamps) -> np.ndarray:
    """Return each day and time as it is written, in no zone."""
    return stamps.day.astype("M8[s]") + np.nan_to_num(stamps.clock).astype("m8[s]")


def in_zone(moments: np.ndarray, zone: str) -> np.ndarray:
    """Return the local day and time of each moment, which is given in UTC."""
    return pd.DatetimeIndex(moments, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy("M8[s]")


def days_in_zone(moments: np.ndarray, zone: str) -> np.ndarray:
    return in_zone(moments, zone).astype("M8[D]")
