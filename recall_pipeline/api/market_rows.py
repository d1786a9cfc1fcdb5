"""The command `rows`, from and to DataFrames."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.garbage import collecting_less_often
from recall_pipeline.leaks.new_rows import hindsight_warnings
from recall_pipeline.market.building import build_rows
from recall_pipeline.market.options import OPTION_NAMES, row_options
from recall_pipeline.market.read_log import ReadLog, counted
from recall_pipeline.market.source_files import FileOrFrame
from recall_pipeline.text import printable

log = logging.getLogger(__name__)
Tables: TypeAlias = pd.DataFrame | pd.Series | Path | str | Sequence[Any]


def as_sources(tables: Tables | None) -> list[FileOrFrame]:
    """Return one table or several as a list of DataFrames and paths."""
    if tables is None:
        return []
    if isinstance(tables, pd.DataFrame):
        return [tables]
    if isinstance(tables, pd.Series):
        return [tables.to_frame(tables.name or "close")]
    if isinstance(tables, str | os.PathLike):
        return [Path(tables)]
    if not isinstance(tables, list | tuple):
        raise InputError(f"Give a DataFrame, a path or a list of them, not a {type(tables).__name__}.")
    return [source for table in tables for source in as_sources(table)]


def with_keywords(message: str) -> str:
    """Return a message with the command's options, such as --value-column, rewritten as Python's keywords."""

    def keyword(option: re.Match[str]) -> str:
        name = option[1].replace("-", "_")
        return f"`{name}`" if name in (*OPTION_NAMES, "texts", "prices") else option[0]

    return re.sub(r"(?<![\w-])--([a-z][a-z-]*)", keyword, message)


def log_reading(read_log: ReadLog, notes: Sequence[str]) -> None:
    """Log how the files were read, and warn of each note and each line that was skipped."""
    for line in read_log.lines():
        log.info("%s", line)
    if read_log.skipped:
        first = read_log.skipped[0]
        notes = [
            f"Skipped {counted(len(read_log.skipped), 'line(s)')}, first in {first['file']}: {first['reason']}",
            *notes,
        ]
    for note in notes:
        log.warning("Note: %s", note)


@collecting_less_often()
def make_rows(prices: Tables, texts: Tables | None = None, **options: Any) -> pd.DataFrame:
    """Return the rows that `recall-pipeline rows` would write from these prices and dated texts.

    Each is a DataFrame, a path or a list of them. `options` are the command's, as in `every="week", open=True`.
    """
    text_sources = as_sources(texts)
    try:
        checked = row_options(options, bool(text_sources))
        read_log = ReadLog(checked.prices.skip_bad)
        built = build_rows(as_sources(prices), text_sources, checked, read_log)
        rows = pd.DataFrame(list(built))
        log_reading(read_log, [with_keywords(note) for note in built.notes()])
        for line in hindsight_warnings(built):
            log.warning("%s", printable(line))
        built.require_some()
    except InputError as error:
        raise InputError(with_keywords(str(error))) from None
    return rows.astype({"target_direction": "Int8", "return": float})
