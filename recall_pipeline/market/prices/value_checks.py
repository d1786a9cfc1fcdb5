"""Checks for values that are no real prices: a repeated last close, an unadjusted split, a price below zero."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from recall_pipeline.errors import InputError
from recall_pipeline.market.read_log import ReadLog, abridged
from recall_pipeline.market.series import Series

# The fewest repeats of a value that count as padding: at a series' end, and within it, where holidays are padded too.
_REPEATS_AT_THE_END, _REPEATS_WITHIN = 5, 10
_CHANCE_OF_REPEATS = 1e-3
# In logarithms. A bonus of one share for five is a fall of 0.18, and a close that halves or doubles moves by 0.69.
_SMALL_SPLIT, _LARGE_SPLIT = 0.15, 0.6
_USUAL_MOVES_IN_A_SPLIT = 10
# No stock opens this far outside both of its neighbouring closes, on one side, for so many days running.
_OFF_SCALE, _DAYS_OFF_SCALE = 0.02, 10
# Even a market that never shuts seldom opens at exactly its last close this often.
_COPIED_OPENS, _DAYS_TO_SHOW_COPIES = 0.99, 50


def without_padding(series: Series, read_log: ReadLog) -> Series:
    """Return the series without long runs of one repeated close.

    Datastream, Bloomberg and `ffill` repeat the last close of a stock that is dead or halted.
    """
    starts = np.flatnonzero(np.r_[True, np.diff(series.levels) != 0])
    repeats = np.diff(np.r_[starts, len(series.levels)]) - 1
    # How often its other values repeat at all, by Laplace's rule of succession. A policy rate's always do.
    chance = np.count_nonzero(repeats) / (len(repeats) + 1)
    fewest = np.r_[np.full(len(repeats) - 1, _REPEATS_WITHIN), _REPEATS_AT_THE_END]
    is_padded = (repeats >= fewest) & (chance**repeats < _CHANCE_OF_REPEATS)
    if chance >= 0.5 or not is_padded.any():
        return series
    padding = np.repeat(is_padded, repeats + 1)
    padding[starts] = False
    example = f"{series.name} after {series.days[starts[is_padded][0]]}"
    read_log.leave_out(padding.sum(), "value(s) that only repeat a last trade (--keep-unchanged)", example)
    return series.at(~padding)


def note_splits(series: Series, is_adjusted: bool, read_log: ReadLog) -> None:
    """Note the moves that are as large as a split. A crash looks the same, so their labels stay.

    In levels that are adjusted already, only a larger fall is noted.
    """
    if series.kind == "returns" or len(series.levels) < 2 or not (series.levels > 0).all():
        return
    moves = np.diff(np.log(series.levels))
    suspect = np.abs(moves) > _LARGE_SPLIT
    if not is_adjusted:
        suspect |= moves < -_SMALL_SPLIT
    suspect &= np.abs(moves) > _USUAL_MOVES_IN_A_SPLIT * np.quantile(np.abs(moves), 0.5, method="lower")
    at = np.where(suspect, np.abs(moves), 0).argmax()
    read_log.note_count(
        suspect.sum(),
        "move(s) as large as a split or a bonus issue",
        f"{series.name} from {series.shown[at]:g} to {series.shown[at + 1]:g} on {series.days[at + 1]}",
        "If it is one, its label is wrong: add closes that are adjusted for it.",
    )


def with_sign_checked(series: Series, read_log: ReadLog) -> Series:
    """Return the series, marked if it goes below zero, since its rows can then have no return.

    A spread, a yield, or a price from which dividends were subtracted, has no true zero to measure a return from.
    """
    below = series.levels < 0
    if not below.any():
        return series
    read_log.note_count(
        1,
        "subject(s) with values below zero",
        f"{series.name} on {series.days[below.argmax()]}",
        "Their rows have a direction and no return. For a stock, give closes that are unadjusted or adjusted by ratio.",
    )
    return replace(series, goes_below_zero=True)


def with_opens_checked(series: Series, read_log: ReadLog) -> Series:
    """Return the series without its opens if they only repeat its closes, or are on another scale than those."""
    if series.opens is None or len(series.days) <= _DAYS_OFF_SCALE or series.goes_below_zero:
        return series
    opens, closes, previous = series.opens[1:], series.levels[1:], series.levels[:-1]
    above = opens > np.maximum(closes, previous) * (1 + _OFF_SCALE)
    below = opens < np.minimum(closes, previous) * (1 - _OFF_SCALE)
    for side in (above, below):
        in_a_row = sliding_window_view(side, _DAYS_OFF_SCALE).all(axis=1)
        if in_a_row.any():
            read_log.note_count(
                1,
                "subject(s) whose opens are on another scale than their closes",
                f"{series.name} on {series.days[in_a_row.argmax() + 1]}",
                "Their opens are not used. Give opens and closes that are both unadjusted, or both adjusted.",
            )
            return replace(series, opens=None)
    if len(opens) >= _DAYS_TO_SHOW_COPIES and (opens == previous).mean() > _COPIED_OPENS:
        read_log.note_count(
            1,
            "subject(s) whose opens only repeat the last close",
            series.name,
            "Their opens are not used, since they may hide a gap that could not be traded.",
        )
        return replace(series, opens=None)
    return series


def refuse_returns_as_levels(series: Series) -> None:
    """Raise an error if the levels often change sign and move by much of their size."""
    values = series.levels
    if 0.1 < (values < 0).mean() < 0.9 and np.abs(np.diff(values)).mean() > 0.6 * np.abs(values).mean():
        examples = abridged([f"{value:g}" for value in values[:5]])
        raise InputError(
            f"The values of {series.name} look like returns, not levels: {examples}. Give "
            "--values percent (1.2 is 1.2%), --values returns (0.012 is 1.2%) or --values levels."
        )
