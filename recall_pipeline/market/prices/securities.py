"""Which lines are one security's. A ticker may pass to another company, and a company may change its ticker."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.market.prices.column_roles import VALUE_ROLES
from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.series import Lines, Series


def securities(
    subjects: pd.Categorical,
    ids: pd.Categorical | None,
    days: np.ndarray,
    columns: dict[str, np.ndarray],
    read_log: ReadLog,
) -> Iterator[Lines]:
    """Yield each security's lines, one a day: by the permanent id if there is one, and else by the subject."""
    permanent_ids: dict[int, str] = {}
    if ids is None:
        id_codes, codes, names = subjects.codes, subjects.codes, np.array(subjects.categories, object)
    else:
        has_value = np.zeros(len(days), bool)
        for role in columns.keys() & VALUE_ROLES:
            has_value |= ~np.isnan(columns[role])
        id_codes, codes, names, permanent_ids = _by_id(subjects, ids, days, has_value, read_log)
    order = np.lexsort((days, id_codes))
    everything = Lines("", days, columns)
    for places in np.split(order, np.flatnonzero(np.diff(id_codes[order])) + 1):
        own = codes[places]
        renamed = None if (own == own[0]).all() else names[own]
        subject_id = permanent_ids.get(id_codes[places[0]], "")
        yield _one_a_day(replace(everything.at(places), name=names[own[0]], names=renamed, subject_id=subject_id))


def _by_id(
    subjects: pd.Categorical, ids: pd.Categorical, days: np.ndarray, has_value: np.ndarray, read_log: ReadLog
) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[int, str]]:
    """Return a number for each line's security, each line's place among the names, the names, and each number's id."""
    names, labels = list(subjects.categories), list(ids.categories)
    codes, id_codes = subjects.codes.astype(np.int64), ids.codes.astype(np.int64)
    no_id, no_name = np.asarray(ids == ""), np.asarray(subjects == "")
    if no_id.any():
        id_codes = _filled(id_codes, no_id, codes, days, backwards_too=True)
        id_codes = np.where(id_codes < 0, len(labels) + codes, id_codes)
        labels += ["no id"] * len(names)
    if no_name.any():
        # CRSP leaves the ticker blank on a delisting's line, and in its early years.
        codes = _filled(codes, no_name, id_codes, days, backwards_too=False)
        codes = np.where(codes < 0, len(names) + id_codes, codes)
        names += labels
    lines = pd.DataFrame({"id_code": id_codes, "code": codes, "day": days.astype(np.int64)})[has_value]
    # An id that has two tickers on one day is a company's, and each ticker is one of its securities.
    of_company = np.isin(id_codes, _clashing(lines, "id_code", "code")["id_code"])
    security = id_codes * (len(names) + 1) + np.where(of_company, codes + 1, 0)
    permanent_ids = {
        security[line]: f"{labels[id_codes[line]]} {names[codes[line]]}" if of_company[line] else labels[id_codes[line]]
        for line in np.unique(security, return_index=True)[1]
        if id_codes[line] < len(ids.categories)
    }
    # On the day that a ticker is handed over, its last holder gets no row.
    lines["security"] = security[has_value]
    lines = lines[lines["day"] < lines.groupby("security")["day"].transform("max")]
    for code, id_code in _clashing(lines, "code", "id_code").itertuples(index=False):
        names.append(f"{names[code]} ({labels[id_code]})")
        codes[(codes == code) & (id_codes == id_code)] = len(names) - 1
        advice = "Each is named with its id. A text goes to it only under that whole name."
        read_log.note_count(1, "subject(s) whose ticker another has at the same time", names[-1], advice)
    return security, codes, np.array(names, object), permanent_ids


def _filled(
    values: np.ndarray, blank: np.ndarray, groups: np.ndarray, days: np.ndarray, backwards_too: bool
) -> np.ndarray:
    """Fill each blank with the latest value of its group, or with -1 if there is none."""
    order = np.argsort(days, kind="stable")
    filled = pd.Series(np.where(blank, np.nan, values)[order], order).groupby(groups[order]).ffill()
    if backwards_too:
        filled = filled.groupby(groups[order]).bfill()
    return filled.fillna(-1).sort_index().to_numpy(np.int64)


def _clashing(lines: pd.DataFrame, shared: str, differing: str) -> pd.DataFrame:
    """Return the pairs of the two columns where, on some day, one `shared` has several of `differing`."""
    several = lines.groupby(shared)[differing].transform("nunique") > 1
    lines = lines.loc[several, [shared, differing, "day"]].drop_duplicates()
    return lines.loc[lines.duplicated([shared, "day"], keep=False), [shared, differing]].drop_duplicates()


def _one_a_day(lines: Lines) -> Lines:
    """Return one line a day. Files may overlap, and an error is raised if they then disagree."""
    if (lines.days[1:] > lines.days[:-1]).all():
        return lines
    has_value = lines.has_value()
    days, values = lines.days[has_value], lines.column(lines.value_roles[-1])[has_value]
    differs = (days[1:] == days[:-1]) & (np.diff(values) != 0)
    if differs.any():
        day = days[1:][differs][0]
        raise InputError(f"Two files have different values for {lines.name} on {day}. Keep one value a day.")
    order = np.lexsort((~has_value, lines.days))
    return lines.at(order[np.r_[True, lines.days[order][1:] > lines.days[order][:-1]]])


def under_each_name(found: list[Series], read_log: ReadLog) -> list[Series]:
    """Return a series for each name that a security had, with its name on each day where that matters."""
    named = [
        replace(series, name=name)
        for series in found
        for name in ([series.name] if series.names is None else dict.fromkeys(series.names))
    ]
    holders = Counter(series.name for series in named)
    for name in (name for name, count in holders.items() if count > 1):
        advice = "No label or prompt joins them."
        read_log.note_count(1, "ticker(s) that passed from one security to another", name, advice)
    for place, series in enumerate(named):
        if holders[series.name] > 1 and series.names is None:
            named[place] = replace(series, names=np.full(len(series.days), series.name, object))
    return sorted(named, key=lambda series: series.name)


def join_successive(parts: list[Series]) -> Series:
    """Join the successive holders of a benchmark's ticker, with an unknown return between them."""
    if len(parts) == 1:
        return parts[0]
    parts = sorted((part.at(part.is_named()) for part in parts), key=lambda part: part.days[0])
    unknown_returns = np.cumsum(np.concatenate([np.r_[1, np.diff(part.unknown_returns)] for part in parts]))
    days = np.concatenate([part.days for part in parts])
    levels = np.concatenate([part.levels for part in parts])
    opens = np.concatenate([np.full(len(part.days), np.nan) if part.opens is None else part.opens for part in parts])
    below_zero = any(part.goes_below_zero for part in parts)
    joined = Series(
        parts[0].name, parts[0].kind, days, levels, levels, opens, unknown_returns, goes_below_zero=below_zero
    )
    return joined.at(np.unique(days, return_index=True)[1])
