"""Which of a series' closes could be traded, by the file's own flags and by the exchange's calendar.

A close that couldn't stays in the series, so that prompts keep their wording. No trade starts or ends at it.
"""

import datetime as dt
from dataclasses import replace

import numpy as np

from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.series import Lines, Series, weekdays_of
from recall_pipeline.market.sessions import Sessions

# The hours ahead of UTC, in winter, of the exchanges that Yahoo's and Reuters' suffixes name, as in 7203.T.
_SUFFIXES_BY_OFFSET = {
    -5: "N O OQ TO",
    -3: "SA",
    0: "L LS IR",
    1: "DE PA AS BR MI MC SW ST CO OL VI WA",
    2: "HE TA JO",
    5.5: "NS BO",
    7: "BK JK",
    8: "HK SS SH SZ TW SI KL",
    9: "T KS KQ",
    10: "AX",
    12: "NZ",
}
_OFFSET_OF_SUFFIX = {suffix: hours for hours, suffixes in _SUFFIXES_BY_OFFSET.items() for suffix in suffixes.split()}
# Exchanges whose clocks are no further apart than this keep much the same hours, as London and Paris do.
_SAME_HOURS = 2


def _with_untraded(series: Series, untraded: np.ndarray) -> Series:
    if series.delisted:
        untraded[-1] = False  # A holder bears the last return, whether or not it could be traded.
    if not untraded.any():
        return series
    opens = None if series.opens is None else np.where(untraded, np.nan, series.opens)
    return replace(series, untraded=untraded | ~series.is_traded(), opens=opens)


def with_halts(series: Series, lines: Lines, keep_unchanged: bool) -> Series:
    """Return the series, marked on the days that its file flags as halted, or that repeat a close with no volume."""
    places = np.searchsorted(lines.days, series.days)
    halted = (lines.column("halted")[places] == 1) | (lines.column("not_trading")[places] == 1)
    no_volume = lines.column("no_volume")[places]
    # An index or a currency may never have a volume.
    if not keep_unchanged and (no_volume == 0).any():
        halted[1:] |= (no_volume[1:] == 1) & (np.diff(series.shown) == 0)
    return _with_untraded(series, halted)


def _is_named_for_another_exchange(name: str, sessions: Sessions) -> bool:
    ticker, _, suffix = name.upper().rpartition(".")
    if not ticker or suffix not in _OFFSET_OF_SUFFIX or sessions.zone == "UTC":
        return False
    return abs(_OFFSET_OF_SUFFIX[suffix] - sessions.hours_ahead_of_utc) > _SAME_HOURS


def _moves_when_shut(series: Series, sessions: Sessions) -> bool:
    """Return whether the series moved on half of the exchange's holidays, of its Saturdays or of its Sundays."""
    shut = sessions.shut_days[(sessions.shut_days > series.days[0]) & (sessions.shut_days <= series.days[-1])]
    places = series.places_of(shut)
    moved = (places > 0) & (series.shown[places] != series.shown[places - 1])
    kinds = np.maximum(weekdays_of(shut), 4)  # Monday to Friday are one kind.
    return any(moved[kinds == kind].mean() >= 0.5 for kind in np.unique(kinds))


def on_calendar(series: Series, sessions: Sessions, read_log: ReadLog) -> Series:
    """Return the series without a close that is still to be struck, and marked on the days when the exchange was shut.

    A series that plainly trades somewhere else is marked as such instead.
    """
    now = np.datetime64(dt.datetime.now(dt.UTC).replace(tzinfo=None), "s")
    if len(series.days) and sessions.closes_of(series.days[-1:])[0] > now:
        read_log.leave_out(1, "value(s) of a day that has not closed", f"{series.name} on {series.days[-1]}")
        series = series.at(np.arange(len(series.days) - 1))
    if not len(series.days):
        return series
    if _is_named_for_another_exchange(series.name, sessions) or (
        series.is_daily and _moves_when_shut(series, sessions)
    ):
        read_log.note_count(
            1,
            f"subject(s) whose ticker or trading days are not those of {sessions.name}",
            series.name,
            "They get no deadline and no events. Make a file of rows for them with their own --calendar.",
        )
        return replace(series, trades_elsewhere=True)
    return _with_untraded(series, np.isin(series.days, sessions.shut_days)) if series.is_daily else series
