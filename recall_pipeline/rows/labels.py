"""What rows and imported answers share: their columns' names and their outcomes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from recall_pipeline.errors import InputError
from recall_pipeline.study.layout import Layout
from recall_pipeline.tables.cells import Cells, column_key, equal_to, texts
from recall_pipeline.tables.numbers import Numbers, parse_numbers, read_numbers
from recall_pipeline.tables.table import HeaderScore, InputTable, quoted

DIRECTIONS = {"up": 1, "down": -1, "flat": 0}
YES_NO = {"yes": 1, "no": -1, "true": 1, "false": -1}
DECIMAL_SETTING = 'decimal = "{}"'
_NOT_THE_OUTCOME = 'If this column is not the outcome, set columns.{} = "".'
# Few markets typically move by this much in a day, and moves grow with the root of time. Most coins move by 3%.
_LARGEST_DAILY_MOVE = 0.1
_RETURNS_TO_SHOW_A_UNIT = 20
_PER_WHOLE = {"fraction": 1, "percent": 100, "bps": 10_000}

Names = Mapping[str, Sequence[str]]


def header_scorer(wanted: Iterable[str]) -> HeaderScore:
    """Return a function that scores a line by how many of these column names it holds."""
    keys = set(map(column_key, wanted))
    return lambda cells, _: len(keys.intersection(map(column_key, cells)))


@dataclass
class Roles:
    """A table's columns by what they are for. `names` has the names that each role may go by."""

    table: InputTable
    layout: Layout
    names: Names

    def has(self, role: str) -> bool:
        return self.table.find(self.names[role]) is not None

    def cells(self, role: str) -> Cells:
        """Return a role's column. Where it has several, each row takes the first that is filled."""
        found = [name for name in self.names[role] if self.table.find([name])]
        cells = self.table.column(found[0] if found else None)
        for name in found[1:]:
            cells = pc.if_else(equal_to(cells, ""), texts(self.table.column(name)), texts(cells))
        return cells

    def missing(self, names: Sequence[str], hint: str = "") -> InputError:
        return InputError(
            f"{self.table.place}: no column {', '.join(map(repr, names))}; it has {self.table.listed()}. "
            f"Add the column, or give its name in the study's [columns] table.{hint}"
        )


class Outcomes(NamedTuple):
    """An open row has no outcome yet. Its direction is 0 and means nothing."""

    directions: np.ndarray
    returns: np.ndarray
    tradable_returns: np.ndarray
    is_open: np.ndarray
    yes_no: bool
    with_signs: list[str]  # The columns of returns that are written with % signs.


def only_zero_and_one(found: Numbers) -> bool:
    zeros, ones = found.values == 0, found.values == 1
    return bool(zeros.any() and ones.any() and not found.worded.any() and (zeros | ones | np.isnan(found.values)).all())


def ambiguous_zero_error(table: InputTable, column: str) -> InputError:
    return InputError(
        f'{table.place}: {column} holds only 0 and 1, so 0 may be down or flat. Set zero_means = "down" or '
        'zero_means = "flat", or zero_means = "no" if the questions ask yes or no.'
    )


def look_like_percentages(returns: Numbers) -> bool:
    """Return whether the returns are too large to be fractions.

    No price loses more than all of itself, and few typically move by a third.
    """
    bare = returns.values[~returns.percent & (np.abs(returns.values) > 0)]
    return len(bare) > 0 and bool((bare < -1).mean() > 0.01 or (np.abs(bare) > 0.35).mean() > 0.5)


def too_large_for(returns: np.ndarray, days: float) -> bool:
    """Return whether the median move is too large to be a fraction over so many days, as a calm 0.2% would be."""
    sizes = np.abs(returns[np.abs(returns) > 0])
    return len(sizes) >= _RETURNS_TO_SHOW_A_UNIT and bool(np.median(sizes) > _LARGEST_DAILY_MOVE * max(days, 1) ** 0.5)


def require_believable_unit(roles: Roles, outcomes: Outcomes, days: float) -> None:
    """Raise an error if returns of about so many days are too large for their unit, and the user hasn't vouched."""
    unit = roles.layout.return_unit
    for role, returns in (("return", outcomes.returns), ("tradable_return", outcomes.tradable_returns)):
        if unit in (None, "percent") and role not in outcomes.with_signs and too_large_for(returns, days):
            typical = np.median(np.abs(returns[np.abs(returns) > 0]))
            span = f"{days:.0f} days" if days >= 1.5 else "a day"
            remedy = 'Set return_unit = "percent", or return_unit = "fraction" if that is right.'
            if unit:
                remedy = 'Set return_unit = "bps", or write them with a % sign if percent is right.'
            raise InputError(
                f"{roles.table.place}: the {role}s look like {'basis points' if unit else 'percentages'}: as they "
                f"are read, a typical move is {typical:.0%} in about {span}. {remedy}"
            )


def _returns(roles: Roles, role: str) -> Numbers:
    """Return the column `return` or `tradable_return` as fractions."""
    table = roles.table
    cells = roles.cells(role)
    unit = roles.layout.return_unit
    [found] = read_numbers(table, [cells], roles.layout.decimal, DECIMAL_SETTING)
    remedy = f" {_NOT_THE_OUTCOME.format(role)}" if roles.has("target_direction") else ""
    table.note_cells(found.bad, cells, f"the {role} {{}} is not a number. Write it like 0.012 or 1.2%.{remedy}")
    found.values[:] /= np.where(found.percent, 100, _PER_WHOLE[unit or "fraction"])
    if unit in (None, "percent") and look_like_percentages(found):
        row = int(np.nanargmax(np.where(found.percent, 0, np.abs(found.values))))
        example = f"{quoted(cells, row)} is {found.values[row]:+,.0%}"
        if unit == "percent":
            doubt = f'the {role}s look like basis points: in percent, {example}. Set return_unit = "bps"'
            raise table.refuse(row, f"{doubt}, or write them with a % sign if percent is right.")
        if look_like_percentages(found._replace(values=found.values / 100)):
            doubt = f'the {role}s look like basis points: as a fraction, {example}. Set return_unit = "bps"'
        else:
            doubt = (
                f"the {role}s look like percentages: as a fraction, {example}. "
                'Set return_unit = "percent", or return_unit = "bps" for basis points'
            )
        raise table.refuse(row, f'{doubt}, or return_unit = "fraction" if that is right.{remedy}')
    return found


def _labels(roles: Roles, returns: np.ndarray) -> tuple[Numbers, bool]:
    """Return each row's stated direction, and whether the questions ask yes or no."""
    table = roles.table
    cells = roles.cells("target_direction")
    zero_means = roles.layout.zero_means
    # Yes and no are read as 2 and -2 at first, to tell them from up and down.
    words = DIRECTIONS | {word: 2 * sign for word, sign in YES_NO.items()}
    found = parse_numbers(cells, ".", words)
    if found.bad.any():
        with_comma = parse_numbers(cells, ",", words)
        if not with_comma.bad.any():
            found = with_comma
    answers = found.worded & (np.abs(found.values) == 2)
    found.bad[found.percent | ~(answers | np.isnan(found.values) | np.isin(found.values, (1, 0, -1)))] = True
    table.note_cells(found.bad, cells, "the target_direction {} must be 1, 0, -1, up, flat, down, yes or no.")
    found.values[found.bad] = np.nan
    if answers.any():
        others = ~answers & ~np.isnan(found.values)
        table.note_cells(others, cells, "the target_direction {} stands among yes and no. Use one kind of label.")
        return found._replace(values=np.sign(found.values)), True
    zeros = found.values == 0
    if zero_means in ("down", "no") and not (found.values < 0).any():
        found.values[zeros & ~found.worded] = -1
    # A 0 that stood for down would never sit beside a gain.
    shown_flat = (returns[zeros] > 0).any() or (returns[zeros] == 0).all()
    if not zero_means and not shown_flat and only_zero_and_one(found):
        raise ambiguous_zero_error(table, "target_direction")
    return found, zero_means == "no"


def read_outcomes(roles: Roles) -> Outcomes:
    """Read each row's return and direction. With no label, the direction is the sign of the return."""
    table = roles.table
    returns = _returns(roles, "return")
    tradable = _returns(roles, "tradable_return")
    labels, yes_no = _labels(roles, returns.values)
    opposed = labels.values * returns.values < 0
    # A faulty line, such as a total, is better named by its own problem.
    if opposed.any() and not getattr(roles.layout.columns, "return") and not len(table.bad_numbers()):
        row = int(opposed.argmax())
        name = roles.names["return"][0]
        raise table.refuse(
            row,
            f"the return {quoted(roles.cells('return'), row)} goes against the target_direction, as on "
            f"{opposed.sum():,} of {len(table):,} rows. {_NOT_THE_OUTCOME.format('return')} "
            f'If it is, set columns.return = "{name}".',
        )
    directions = np.where(np.isnan(labels.values), np.sign(returns.values), labels.values)
    unknown = np.isnan(directions)
    directions[unknown] = 0
    is_open = unknown & ~labels.bad & ~returns.bad
    with_signs = [role for role, found in (("return", returns), ("tradable_return", tradable)) if found.percent.any()]
    return Outcomes(directions.astype(np.int8), returns.values, tradable.values, is_open, yes_no, with_signs)
