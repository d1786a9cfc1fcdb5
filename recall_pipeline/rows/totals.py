"""The line of totals that a spreadsheet has below its rows."""

import logging
import re

import numpy as np
import pyarrow as pa

from recall_pipeline.tables.cells import Cells, equal_to, texts
from recall_pipeline.tables.numbers import parse_numbers
from recall_pipeline.tables.table import InputTable

log = logging.getLogger(__name__)
_TOTAL = re.compile(r"(?i)(grand )?totals?:?")


def drop_total(table: InputTable, dates: Cells) -> None:
    """Drop a last line that has 'Total' in its first column, no date, and otherwise only numbers."""
    if len(table) < 2:
        return
    label, *others = (texts(cells[-1:])[0].as_py() for cells in table.columns)
    if not _TOTAL.fullmatch(label) or texts(dates[-1:])[0].as_py() not in ("", label):
        return
    has_words = all(parse_numbers(pa.array(others, pa.string()), mark).bad.any() for mark in ".,")
    # Total is also a company, and its line that lacks a date is a faulty one.
    if not has_words and equal_to(table.columns[0], label).sum() == 1:
        log.warning("%s: the last %s has no date, and is left out as a line of totals.", table.place, table.unit)
        table.keep_rows(np.arange(len(table)) < len(table) - 1)
