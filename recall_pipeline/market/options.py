"""What the user says about the files, and about the rows to make of them."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

from recall_pipeline.study.layout import DateOrder


@dataclass(frozen=True)
class FileLayout:
    date_column: str | None = None
    subject_column: str | None = None
    date_order: DateOrder | None = None
    timezone: str | None = None
    encoding: str | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class PriceLayout(FileLayout):
    value_column: str | None = None
    shown_column: str | None = None
    open_column: str | None = None
    values: str | None = None
    dated: str | None = None
    decimal: str | None = None
    wide: bool = False
    keep_unchanged: bool = False
    subjects: Sequence[str] = ()


@dataclass(frozen=True)
class TextLayout(FileLayout):
    column: str | None = None
    for_all: bool = False


@dataclass(frozen=True)
class RowRecipe:
    every: str = "row"
    horizon: int = 1
    flat_band: float = 0.0
    absolute: bool = False
    history: int = 4
    max_texts: int = 5
    only_with_texts: bool = False
    max_gap: int | None = None
    start: dt.date | None = None
    benchmark: str | None = None
    calendar: str | None = None
    events: bool = False
    with_open_rows: bool = False
