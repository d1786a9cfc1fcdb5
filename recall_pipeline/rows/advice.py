"""What is worth knowing about the rows before any money is spent on them. None of it stops a run."""

import numpy as np
import pandas as pd

from recall_pipeline.tables import names
from recall_pipeline.tables.numbering import group_numbers

LOPSIDED_SHARE = 0.7
FEW_DATES = 50
# Each year, about 1 stock in 20 leaves an index. That none does in 100 subject-years has a chance below 1%.
_WIDE_PANEL, _YEARS, _SUBJECT_YEARS = 20, 2, 100
# A return is absurd if it loses more than everything, or gains over 100% and this many typical moves.
_TYPICAL_MOVES = 50
# So many returns in a row come back only by copying. A share of such runs above this is pointed out.
_RUN, _MOST_RUNS_REPEATED = 8, 0.05


def advise_on_rows(rows: pd.DataFrame) -> list[str]:
    advice = []
    asked = rows[rows["prompt"] != ""]
    if repeats := int(asked["prompt"].duplicated().sum()):
        conflicts = int((asked.groupby("prompt")["target_direction"].nunique() > 1).sum())
        advice.append(
            f"Duplicate prompts: {repeats} rows repeat an earlier one, and {conflicts} prompts have more than "
            "one direction. A model gives a prompt one answer, so remove the repeats or add what differs."
        )
    shares = rows["target_direction"].value_counts(normalize=True)
    if shares.iloc[0] >= LOPSIDED_SHARE:
        is_yes_no = "yes_no" in rows and rows["yes_no"].any()
        words = {1: "yes", 0: "flat", -1: "no"} if is_yes_no else {1: "up", 0: "flat", -1: "down"}
        word = words[shares.index[0]]
        advice.append(
            f"Lopsided classes: {shares.iloc[0]:.0%} of the rows are '{word}', so accuracy rewards always saying that."
        )
    dates = rows["date"].nunique()
    if rows["date"].notna().all() and dates < FEW_DATES:
        advice.append(f"Few dates: the rows cover only {dates}, so every interval will be wide.")
    if undated := int(rows["date"].isna().sum()):
        advice.append(f"{undated} rows have no date, so the intervals treat them as independent.")
    return advice


def on_an_unused_subject(rows: pd.DataFrame, unused_columns: list[str]) -> list[str]:
    """Point out a column such as `ticker`. It isn't taken unasked, since a subject adds paid questions of recall."""
    column = names.first_of(unused_columns, names.SUBJECTS)
    if column is None or (rows["subject"] != "").any():
        return []
    return [
        f"No subject: the column {column!r} is not used, so no model can be asked what it recalls. If it names the "
        f'subject, add subject = "{column}" under [columns].'
    ]


def on_survivors(subjects: pd.Series | np.ndarray, dates: np.ndarray) -> list[str]:
    """Return a warning of survivorship bias if many subjects have rows for years, and none of them leaves.

    A subject has left if its rows end further from the panel's end than twice its longest pause before.
    """
    is_dated = ~np.isnat(dates)
    if not is_dated.any():
        return []
    numbers, days = group_numbers(subjects)[is_dated], dates[is_dated].astype("M8[D]").astype(int)
    order = np.lexsort((days, numbers))
    numbers, days = numbers[order], days[order]
    firsts = np.flatnonzero(np.r_[True, np.diff(numbers) != 0])
    first_days, last_days = days[firsts], days[np.r_[firsts[1:], len(days)] - 1]
    pauses = np.diff(days, prepend=days[0])
    pauses[firsts] = 0
    has_left = days.max() - last_days > 2 * np.maximum.reduceat(pauses, firsts)
    years, subject_years = np.ptp(days) / 365, (last_days - first_days).sum() / 365
    if has_left.any() or len(firsts) < _WIDE_PANEL or years < _YEARS or subject_years < _SUBJECT_YEARS:
        return []
    return [
        f"Survivors only: none of the {len(firsts):,} subjects leaves in {years:.0f} years. If they were picked from "
        "today's list, those that failed are missing, and buying whatever has fallen will seem to pay. Use each "
        "day's own list, with the delisted."
    ]


def on_open_rows(rows: pd.DataFrame) -> list[str]:
    dates = rows.loc[rows["is_open"], "date"]
    if dates.empty:
        return []
    first, last = dates.min(), dates.max()
    if pd.isna(first):
        when = ""
    elif first == last:
        when = f", dated {first.date()}"
    else:
        when = f", {first.date()} to {last.date()}"
    return [
        f"Open rows are left out of the scores until their outcome is filled in: {len(dates):,} of {len(rows):,}{when}."
    ]


def on_absurd_returns(rows: pd.DataFrame) -> list[str]:
    returns = rows["return"].to_numpy()
    sizes = np.abs(returns[np.abs(returns) > 0])
    if not len(sizes):
        return []
    absurd = np.flatnonzero((returns < -1) | (returns > max(1, _TYPICAL_MOVES * np.median(sizes))))
    if not len(absurd):
        return []
    worst = rows.iloc[absurd[np.abs(returns[absurd]).argmax()]]
    return [
        f"Absurd returns: {len(absurd):,}, such as {worst['return']:+,.0%} in the row {worst['row_id']!r}, where a "
        f"typical move is {np.median(sizes):.2%}. One can decide a Sharpe ratio. Check for a split, a wrong unit, or a "
        "code that stands for a missing value."
    ]


def on_copied_returns(rows: pd.DataFrame) -> list[str]:
    """Return a warning if runs of one subject's returns recur at other dates, found by a rolling hash."""
    rows = rows.loc[rows["return"].fillna(0) != 0, ["subject", "entry_time", "return"]]
    subjects = group_numbers(rows["subject"])
    entries = rows["entry_time"].to_numpy()
    returns = rows["return"].to_numpy()
    order = np.lexsort((entries.view(int), subjects))
    values = pd.util.hash_array(returns[order]) + subjects[order].astype(np.uint64)
    values = values[np.diff(values, prepend=0) != 0]  # Several rows may share one outcome.
    # With only a few distinct returns, runs come back by chance.
    if len(values) < 2 * _RUN or len(pd.unique(returns)) < 2 * _RUN:
        return []
    runs = np.zeros(len(values) - _RUN + 1, np.uint64)
    for lag in range(_RUN):
        runs = runs * np.uint64(1_000_003) + values[lag : lag + len(runs)]
    repeated = pd.Index(runs).duplicated().mean()
    if repeated <= _MOST_RUNS_REPEATED:
        return []
    return [
        f"The file repeats itself: about {repeated:.0%} of the returns copy an earlier run of the same subject. "
        "Copies count as new evidence, so remove them."
    ]


def on_repeated_lines(name: str, lines: pd.DataFrame, row: np.ndarray, rows: pd.DataFrame) -> list[str]:
    """Return a warning if many lines repeat an earlier one. `row` has each line's place among the rows."""
    alike = group_numbers(
        rows["subject"], rows["entry_time"], rows["exit_time"], rows["return"], rows["target_direction"]
    )
    # Rows with no subject and no return are alike by chance.
    is_anonymous = (rows["subject"] == "").all() and rows["return"].isna().all()
    if alike.max() + 1 == len(rows) or is_anonymous:
        return []
    repeated = pd.Index(group_numbers(alike[row], lines["model"], lines["arm"], lines["signal"])).duplicated()
    if repeated.mean() <= _MOST_RUNS_REPEATED:
        return []
    return [
        f"{name} repeats itself: {repeated.sum():,} of {len(lines):,} lines are the same as an earlier one, first on "
        f"line {lines['line'].iloc[repeated.argmax()]}. Remove them if they are copies."
    ]
