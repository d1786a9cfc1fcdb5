"""Whether the prompts state their own outcome as a number: a percentage, a fraction or an exit price.

A number can equal the row's return by chance. So the matches are counted again for placebo returns, which the prompt
can't know: slightly different ones, and the same subject's later ones.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from recall_pipeline.metrics.panel import Panel

# A number with decimals, or a whole percentage. Other whole numbers are mostly years and counts.
_NUMBER = re.compile(r"(?<![\w.])([-+−]?)[$€£¥]?(\d{1,3}(?:,\d{3})+|\d{1,9})(?:\.(\d{1,12})(?!\.?\d)|(?=\s?%))(\s?%)?")
_PLACEBOS = 6
# Placebos are never perfect, so the row's own return must match this many times as often as they do.
_MARGIN = 1.25
# Its neighbours are a poor placebo for a whole percentage, as they are much less or more likely than it.
_WHOLE, _MARGIN_IF_WHOLE = "a whole percentage", 2.0
# The one-sided level of the test of each kind of number.
_LEVEL = 0.0005
# A ratio of two prices is compared to within these bounds. A finer one would see the grid of ticks.
_FINEST_RATIO, _COARSEST_RATIO = 1e-4, 2e-3
_FINEST_RETURN = 1e-8  # Rows store their returns to eight decimals.
_PRICE = "an exit price"


class _Reading(NamedTuple):
    """A return that a number in a prompt could state, to within `tolerance`. An unsigned one states only its size."""

    kind: str
    is_in_list: bool
    position: int
    value: float
    tolerance: float
    is_signed: bool


class _Number(NamedTuple):
    position: int
    value: float
    decimals: int
    is_signed: bool
    is_percent: bool
    is_in_list: bool

    @property
    def rounding(self) -> float:
        return 0.5 * 10.0**-self.decimals


@dataclass(frozen=True)
class StatedOutcomes:
    """The prompts of `rows` state their own return as `kind`, at `positions`. Chance explains `expected` of them."""

    kind: str
    rows: np.ndarray
    positions: np.ndarray
    expected: float


def _numbers(prompt: str) -> Iterator[_Number]:
    found = list(_NUMBER.finditer(prompt))
    neighbours = [pair for pair in pairwise(found) if pair[1].start() - pair[0].end() <= len(", ")]
    listed = {match.start() for pair in neighbours for match in pair}
    for match in found:
        sign, whole, decimals, percent = match.groups("")
        size = float(f"{whole.replace(',', '')}.{decimals}")
        value = -size if sign in ("-", "−") else size
        yield _Number(match.start(), value, len(decimals), bool(sign), bool(percent), match.start() in listed)


def _readings(prompt: str) -> Iterator[_Reading]:
    numbers = list(_numbers(prompt))
    for each in numbers:
        place = each.is_in_list, each.position
        kind = {0: _WHOLE, 1: "a rounded percentage"}.get(each.decimals, "a percentage")
        yield _Reading(kind, *place, each.value / 100, max(each.rounding / 100, _FINEST_RETURN), each.is_signed)
        if not each.is_percent and abs(each.value) < 1 and each.decimals >= 3:
            yield _Reading("a fraction", *place, each.value, max(each.rounding, _FINEST_RETURN), each.is_signed)
    # An exit price follows its entry price, or stands alone in a text above the last price.
    prices = [each for each in numbers if each.value and not each.is_percent and not each.is_signed]
    for entry, leaving in [*pairwise(prices), *((prices[-1], each) for each in prices[:-1] if not each.is_in_list)]:
        tolerance = (entry.rounding + leaving.rounding) / entry.value
        if tolerance <= _COARSEST_RATIO:
            ratio = leaving.value / entry.value - 1
            yield _Reading(_PRICE, leaving.is_in_list, leaving.position, ratio, max(tolerance, _FINEST_RATIO), True)


def _later_returns(panel: Panel) -> list[np.ndarray]:
    """Return, for each row, the returns of the same subject's next few bets. After the last come its first."""
    bets = panel.bets
    order = np.lexsort((bets.timeline.steps, bets.subjects))
    subjects = bets.subjects[order]
    starts, sizes = np.searchsorted(subjects, subjects), np.bincount(subjects)[subjects]
    # A subject with few bets borrows those of the subjects after it.
    has_enough = sizes > 2 * _PLACEBOS
    starts, sizes = np.where(has_enough, starts, 0), np.where(has_enough, sizes, len(order))
    found = []
    for ahead in range(1, _PLACEBOS + 1):
        later = np.empty(len(order))
        later[order] = bets.returns[order][starts + (np.arange(len(order)) - starts + ahead) % sizes]
        found.append(later if panel.bet_of_row is None else later[panel.bet_of_row])
    return found


def _matching(readings: pd.DataFrame, returns: np.ndarray) -> pd.DataFrame:
    """Return one reading for each bet that has any equal to its entry of `returns`. A return of 0 matches nothing."""
    tolerance = readings["tolerance"].to_numpy() * (1 + 1e-6)
    compared = np.where(readings["is_signed"], returns, np.abs(returns))
    is_equal = (np.abs(readings["value"].to_numpy() - compared) <= tolerance) & (np.abs(returns) > tolerance)
    return readings[is_equal].drop_duplicates("bet")


def _test(kind: str, readings: pd.DataFrame, returns: np.ndarray, later: list[np.ndarray]) -> StatedOutcomes | None:
    rows, step = readings["row"].to_numpy(), 2 * readings["tolerance"].to_numpy()
    own = returns[rows]
    shifts = [sign * steps for sign in (-1, 1) for steps in range(1, _PLACEBOS // 2 + 1)]
    placebo_sets = [[own + shift * step for shift in shifts], [each[rows] for each in later]]
    if kind == _PRICE:  # The opposite move lies on the same grid of ticks as the row's own.
        placebo_sets.append([-own] * _PLACEBOS)
    by_chance = max(sum(len(_matching(readings, each)) for each in placebos) for placebos in placebo_sets)
    matches = _matching(readings, own)
    margin = _MARGIN_IF_WHOLE if kind == _WHOLE else _MARGIN
    if matches.empty or bdtrc(len(matches) - 1, len(matches) + by_chance, margin / (margin + _PLACEBOS)) >= _LEVEL:
        return None
    return StatedOutcomes(kind, matches["row"].to_numpy(), matches["position"].to_numpy(), by_chance / _PLACEBOS)


def stated_outcomes(panel: Panel, rows: np.ndarray, prompts: Sequence[str]) -> StatedOutcomes | None:
    """Return the evidence that these rows' `prompts` state their own returns, or None if there is none.

    It is the exact binomial test of two counts of matches: those with the row's own return, and those with placebos.
    """
    if not panel.has_returns:
        return None
    found = [(row, *each) for row, prompt in zip(rows.tolist(), prompts, strict=True) for each in _readings(prompt)]
    if not found:
        return None
    readings = pd.DataFrame(found, columns=["row", *_Reading._fields])
    readings["bet"] = readings["row"] if panel.bet_of_row is None else panel.bet_of_row[readings["row"]]
    later = _later_returns(panel)
    # Lists of past values give most of the chance matches, which would hide a leak in a sentence.
    leaks = [_test(kind, part, panel.returns, later) for (kind, _), part in readings.groupby(["kind", "is_in_list"])]
    return max(filter(None, leaks), key=lambda leak: len(leak.rows) - leak.expected, default=None)
