"""Headers that give each column both a field, such as Close, and a subject, such as ACME.

The two may share one name, as in `ACME.Close`, or stand on two lines, as yfinance and Bloomberg write them.
"""

import re

import numpy as np

from recall_pipeline.errors import InputError
from recall_pipeline.tables.cells import texts
from recall_pipeline.tables.names import CURRENCIES, FIELDS, word
from recall_pipeline.tables.table import InputTable

_TICKER = re.compile(r"\^?[A-Z][\w.=-]*$")
# A line of the header holds the fields if more than this share of its cells are known fields.
_SHARE_OF_FIELDS = 0.6
_LINES_ABOVE_HEADER = 3


def split_header(table: InputTable) -> list[str] | None:
    """Return each column's subject, and leave only the fields in the table's header.

    Returns None for a header that doesn't give both.
    """
    if [word(name) for name in table.header].count("date") > 1:
        raise InputError(f"{table.place} has several columns of dates. Save a file for each subject, in one folder.")
    # pandas writes the index of a flattened header as ('Date', '').
    table.rename([re.sub(r"^\('(.*)', ''\)$", r"\1", name) for name in table.header])
    return _split_joined_names(table) or _split_header_lines(table)


def _field_and_subject(name: str) -> tuple[str, str]:
    """Split 'ACME.Close', 'Close_ACME' or "('Close', 'ACME')". Any other name is returned with a blank subject."""
    name = re.sub(r"^\('(.*)', '(.*)'\)$", r"\1 \2", name)
    if word(name) in FIELDS:
        return name, ""
    candidates = []
    for separator in re.finditer(r"[._ :]+", name):
        left, right = name[: separator.start()], name[separator.end() :]
        for field, subject in ((left, right), (right, left)):
            if subject and word(field) in FIELDS:
                candidates.append((field, subject))
    # The longest field wins, so that 'ACME Adj Close' is not the close of 'ACME Adj'.
    return max(candidates, key=lambda pair: len(pair[0]), default=(name, ""))


def _split_joined_names(table: InputTable) -> list[str] | None:
    """Split a header in which all but two names at most join a field and a subject, and the fields differ."""
    pairs = [_field_and_subject(name) for name in table.header]
    joined_fields = [field for field, subject in pairs if subject]
    if len(joined_fields) < len(pairs) - 2 or len(set(joined_fields)) < 2:
        return None
    table.rename([field for field, _ in pairs])
    return [subject for _, subject in pairs]


def _tickers_under_header(table: InputTable) -> list[str] | None:
    """Return the first row if it has no date and a ticker in every other column. A row of currencies gives units."""
    first_row = [texts(cells[:1])[0].as_py() for cells in table.columns]
    if first_row[0] or first_row[1] in CURRENCIES:
        return None
    return first_row if all(_TICKER.match(cell) for cell in first_row[1:]) else None


def _is_line_of_fields(line: list[str]) -> bool:
    is_field = [word(cell) in FIELDS for cell in line[1:]]
    return len(is_field) > 0 and bool(np.mean(is_field) > _SHARE_OF_FIELDS)


def _split_header_lines(table: InputTable) -> list[str] | None:
    """Split a header that has the fields on one line and the subjects on another, above or below it."""
    known_fields = [word(name) for name in table.header[1:] if word(name) in FIELDS]
    tickers = _tickers_under_header(table) if known_fields else None
    if known_fields and len(set(known_fields)) == len(known_fields) and not tickers:
        return None  # Each field occurs once, as in any file of one instrument.

    width = len(table.header)
    lines = [*table.above[-_LINES_ABOVE_HEADER:], table.header]
    if tickers:
        lines.append(tickers)
    lines = [(line + [""] * width)[:width] for line in lines]
    field_lines = [line for line in lines if _is_line_of_fields(line)]
    subject_lines = [line for line in lines if not _is_line_of_fields(line) and width > 1 and line[1]]
    if not field_lines or not subject_lines:
        return None

    table.rename([table.header[0], *field_lines[-1][1:]])
    if tickers:
        table.keep_rows(np.arange(len(table)) > 0)
    subjects = [""]
    for cell in subject_lines[-1][1:]:
        subjects.append(cell or subjects[-1])  # A workbook writes a subject once, over its first column.
    return subjects
