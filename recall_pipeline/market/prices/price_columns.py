"""Which columns of a price file hold what. Where neither a known name nor an option says, the file is refused."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pyarrow.compute as pc

from recall_pipeline.errors import InputError
from recall_pipeline.market.options import PriceLayout
from recall_pipeline.market.prices.column_roles import Fields, find_fields, id_columns
from recall_pipeline.market.source_files import missing_column_error, named
from recall_pipeline.tables import names
from recall_pipeline.tables.cells import as_mask, distinct, is_numeric
from recall_pipeline.tables.names import FIELDS, first_of, word
from recall_pipeline.tables.numbers import parse_numbers
from recall_pipeline.tables.table import InputTable

_EITHER = "Name its closes with --value-column, or give --wide if each column is a subject."


@dataclass(frozen=True)
class PriceColumns:
    """Where a price file keeps each subject's values.

    `columns` maps each subject of the header to the position of each role's column. A long file, or a file of one
    instrument, has the single key ''. In a long file, `subject_column` names each line's subject.
    """

    columns: dict[str, dict[str, int]]
    fields: Fields
    subject_column: str | None = None
    id_columns: tuple[str, ...] = ()


def _has_digits(table: InputTable, position: int) -> bool:
    """Return whether a column holds any digit. One that doesn't holds notes."""
    cells = table.columns[position]
    return is_numeric(cells) or any(
        as_mask(pc.match_substring_regex(distinct(part)[0], r"\d")).any() for part in (cells[:50], cells[50:])
    )


def _first_values(table: InputTable, positions: list[int]) -> np.ndarray:
    """Return the first complete lines as numbers, with an array row for each of these columns that holds any."""
    by_decimal_mark = [[parse_numbers(table.columns[place][:250], mark).values for place in positions] for mark in ".,"]
    columns = np.array(min(by_decimal_mark, key=lambda found: np.isnan(found).sum()))
    columns = columns[~np.isnan(columns).all(axis=1)]
    return columns[:, ~np.isnan(columns).any(axis=0)]


def _looks_like_bars(table: InputTable, positions: list[int]) -> bool:
    """Return whether the columns hold a high and a low around two others, or a volume beside prices."""
    if not 2 <= len(positions) <= 12:
        return False
    columns = _first_values(table, positions)
    if not len(columns) or columns.shape[1] < 3:
        return False
    for high, low in permutations(columns, 2):
        between = ((columns <= high) & (columns >= low)).all(axis=1).sum()
        if between >= 4 and np.median(high - low) < 0.15 * np.median(low):
            return True
    is_count = (columns % 1 == 0).all(axis=1) & (np.median(columns, axis=1) >= 1000)
    is_volatile = np.median(np.abs(np.diff(columns)), axis=1) > 0.1 * np.median(np.abs(columns), axis=1)
    return bool((is_count & is_volatile).any() and not is_volatile.all())


def find_price_columns(
    table: InputTable, dates: str, header_subjects: list[str] | None, layout: PriceLayout
) -> PriceColumns:
    """Decide whether a file is layered, long, of one instrument or wide, and return its columns."""
    if header_subjects:
        return _layered_columns(table, header_subjects, layout)
    positions = [
        place for place, name in enumerate(table.header) if name != dates and word(name) not in ("", *names.ROW_NUMBERS)
    ]
    offered = [table.header[place] for place in positions]
    fields = find_fields(table, layout, offered)
    subject_column = named(table, layout.subject_column, "--subject-column") or _usual_subject_column(offered)
    if layout.wide or not (fields or subject_column):
        return _wide_columns(table, positions, layout)
    if not fields:
        raise missing_column_error(table, "values", "--value-column")
    if not subject_column and not layout.value_column and _may_be_wide(table, positions, fields):
        raise InputError(f"{table.place}: {table.listed()} may be one instrument's columns. {_EITHER}")
    by_role = {role: table.position(name) for role, name in fields.items()}
    return PriceColumns({"": by_role}, fields, subject_column, id_columns(offered, subject_column))


def _usual_subject_column(offered: list[str]) -> str | None:
    usual = list(names.SUBJECTS)
    if first_of(offered, ["prevclose"]):
        usual.remove("series")  # Beside bars, India's exchange has a `series` for the class of share.
    return first_of(offered, usual)


def _may_be_wide(table: InputTable, positions: list[int], fields: Fields) -> bool:
    """Return whether the only known column has a generic name, such as `price`, among several unknown numeric ones."""
    if not all(word(name) in (*names.LEVELS, *names.RETURNS) for name in fields.values()):
        return False
    unknown = [place for place in positions if word(table.header[place]) not in FIELDS]
    return len(unknown) == len(positions) - 1 and sum(_has_digits(table, place) for place in unknown) > 1


def _layered_columns(table: InputTable, header_subjects: list[str], layout: PriceLayout) -> PriceColumns:
    fields = find_fields(table, layout, table.header)
    if not fields:
        raise missing_column_error(table, "closes", "--value-column")
    by_subject: dict[str, dict[str, int]] = defaultdict(dict)
    for position, (subject, name) in enumerate(zip(header_subjects, table.header, strict=True)):
        for role, field in fields.items():
            if field != name:
                continue
            if role in by_subject[subject]:
                raise InputError(f"{table.place}: two columns hold {name!r} of {subject!r}. Keep one.")
            by_subject[subject][role] = position
    return PriceColumns(dict(by_subject), fields)


def _wide_columns(table: InputTable, positions: list[int], layout: PriceLayout) -> PriceColumns:
    """Take each numeric column for a subject, unless they look like the fields of one instrument."""
    numeric = [place for place in positions if _has_digits(table, place)]
    if not numeric:
        raise missing_column_error(table, "values", "--value-column")
    subjects = [table.header[place] for place in numeric]
    # LOW and OPEN are tickers too, but few among many.
    named_like_fields = len(subjects) > 1 and 3 * sum(word(name) in FIELDS for name in subjects) >= len(subjects)
    user_said_wide = layout.wide or table.find(layout.subjects)
    if not user_said_wide and (named_like_fields or _looks_like_bars(table, numeric)):
        raise InputError(f"{table.place}: {table.listed()} look like one instrument's columns. {_EITHER}")
    role = "return" if layout.values in ("returns", "percent") else "close"
    return PriceColumns({name: {role: table.position(name)} for name in subjects}, {})
