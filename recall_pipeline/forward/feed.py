"""Whether the study's open rows are today's, and all of them."""

import datetime as dt
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recall_pipeline.forward.matching import StudyRows, is_restored
from recall_pipeline.metrics.panel import SUBJECTS_FOR_A_CROSS_SECTION

# A book is the rows that are entered together. Some subjects do delist, so it is whole with this share of them,
# or with all but one.
_WHOLE = 0.85
# A universe is fixed if this share of the last so many books are within 2% of one size.
_MOST, _RECENT_BOOKS, _SAME_SIZE = 0.7, 10, 0.02
_RECENT_DEADLINES = 30
_DAY, _WEEK, _CLOCK_CHANGE = pd.Timedelta(days=1), pd.Timedelta(days=7), pd.Timedelta(hours=1)
_NOTICE = pd.Timedelta(hours=1)


@dataclass(frozen=True)
class Feed:
    """The `date` and the `deadline` of today's rows. Times are in UTC, and are None where the rows give none.

    `partial` says why those rows are not whole. `quiet_from` is shortly before the next deadline that is expected.
    """

    date: dt.date | None = None
    deadline: dt.datetime | None = None
    is_past: bool = False
    partial: str | None = None
    quiet_from: dt.datetime | None = None


def is_todays(rows: pd.DataFrame, open_rows: pd.DataFrame, now: pd.Timestamp) -> pd.Series:
    """Return which `rows` are in a book that can still be traded. If no book can, they are those of the last one."""
    deadlines = open_rows["deadline"]
    if deadlines.isna().all():
        return pd.Series(True, rows.index)
    return rows["entry_time"].isin(open_rows.loc[deadlines >= min(now, deadlines.max()), "entry_time"].unique())


def _subjects(rows: pd.DataFrame) -> pd.Series:
    return rows["subject_id"].where(rows["subject_id"] != "", rows["subject"])


def _sizes(rows: pd.DataFrame) -> pd.Series:
    """Return the number of subjects in each book, by its entry."""
    return _subjects(rows).groupby(rows["entry_time"]).nunique()


def _are_too_many(missing: float, of: float) -> bool:
    return missing > max(1, (1 - _WHOLE) * of)


def _expected_size(own: pd.Series, asked: pd.Series) -> float:
    """Return how many subjects a book should have if the universe is fixed, and otherwise 0.

    Of the earlier books, `own` has the sizes that the study has now, and `asked` those on their own mornings. Books
    before the last one that was asked don't count, so a universe that shrinks is refused on one morning only.
    """
    sizes = (own if len(own) else asked).tail(_RECENT_BOOKS)
    usual = sizes.quantile(0.5, interpolation="higher")
    if sizes.empty or ((sizes - usual).abs() <= _SAME_SIZE * usual).mean() < _MOST:
        return 0
    if asked.empty:
        return usual
    return max([asked.iloc[-1], *own[own.index >= asked.index[-1]]])


def _why_frozen(resolved: pd.DataFrame) -> str | None:
    """Return a reason if at most half as many prices moved in the last book as usually do."""
    if resolved.empty:
        return None
    moved = (resolved["return"] != 0).groupby(resolved["entry_time"]).agg(["sum", "size", "mean"])
    last, usual = moved.iloc[-1], moved["mean"].median()
    if last["size"] < SUBJECTS_FOR_A_CROSS_SECTION or last["mean"] > usual / 2:
        return None
    repeated = f"{last['size'] - last['sum']:,.0f} of the {last['size']:,.0f} latest prices"
    return f"{repeated} repeat the ones before, so the feed may be frozen."


def _why_partial(study: StudyRows, today: pd.DataFrame, asked: pd.DataFrame | None) -> str | None:
    """Return why today's rows are not whole: they are too few, or the last outcomes are lacking or mostly zero."""
    entry = today["entry_time"].min()
    entries = study.table["entry_time"]
    earlier = study.table[entries.isin(np.sort(entries[entries < entry].unique())[-2 * _RECENT_BOOKS :])]
    earlier = earlier[~is_restored(earlier)]
    asked = earlier.head(0) if asked is None else asked[asked["entry_time"] < entry]
    sizes, expected = _sizes(today), _expected_size(_sizes(earlier), _sizes(asked))
    if _are_too_many(expected - sizes.min(), expected):
        day = today.loc[today["entry_time"] == sizes.idxmin(), "date"].min().date()
        return f"The rows of {day} have only {sizes.min():,} of the usual {expected:,.0f} subjects."
    is_resolved = earlier["target_direction"].notna()
    last_entry = earlier.loc[is_resolved, "entry_time"].max()
    is_last = earlier["entry_time"] == last_entry
    if frozen := _why_frozen(earlier[is_resolved]):
        return frozen
    last = set(_subjects(earlier[is_last]))
    left_before = set(_subjects(earlier[~is_resolved & (earlier["entry_time"] < last_entry)]))
    waiting = last - set(_subjects(earlier[is_last & is_resolved])) - set(_subjects(today)) - left_before
    if len(last) >= SUBJECTS_FOR_A_CROSS_SECTION and _are_too_many(len(waiting), len(last)):
        day = today["date"].min().date()
        return f"{len(waiting):,} of {len(last):,} subjects have neither their last outcome nor a row of {day}."
    return None


def _quiet_from(deadlines: pd.Series) -> pd.Timestamp:
    """Return when new rows are overdue, which is while there is still time to write them.

    Daily rows are expected at the deadlines of the last weeks, and others after the longest gap.
    """
    recent = pd.Series(np.sort(deadlines.dropna().unique())[-_RECENT_DEADLINES:])
    last, gaps = recent.iloc[-1], recent.diff().dropna()
    expected = last + max([_DAY, *gaps])
    if len(gaps) and gaps.median() <= _DAY + _CLOCK_CHANGE:
        repeats = pd.concat([recent + _WEEK, recent + 2 * _WEEK])
        expected = min([expected, *repeats[repeats > last + _CLOCK_CHANGE]])
    return expected - _NOTICE


def feed_of(study: StudyRows, now: pd.Timestamp, asked: pd.DataFrame | None = None) -> Feed:
    """Return the state of the study's rows at this moment, which is in UTC.

    `asked` has the rows of the last mornings as they were then, since a download may lose a subject's history too.
    """
    open_rows, deadlines = study.open_rows, study.table["deadline"]
    quiet_from = _quiet_from(deadlines).to_pydatetime() if deadlines.notna().any() else None
    if open_rows["deadline"].isna().all():
        return Feed(is_past=True, quiet_from=quiet_from)
    today = open_rows[is_todays(open_rows, open_rows, now)]
    ahead = today[today["deadline"] >= min(now, today["deadline"].max())]
    first = ahead.loc[ahead["deadline"].idxmin()]
    return Feed(
        date=first["date"].date(),
        deadline=first["deadline"].to_pydatetime(),
        is_past=bool(first["deadline"] < now),
        partial=None if study.yes_no else _why_partial(study, today, asked),
        quiet_from=quiet_from,
    )
