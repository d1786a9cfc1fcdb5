"""One file of prices or returns, as a line for each subject and day."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recall_pipeline.errors import InputError
from recall_pipeline.market.options import PriceLayout, RowRecipe
from recall_pipeline.market.prices.bar_dates import closing_days, quoted_before_the_close
from recall_pipeline.market.prices.column_roles import MARK_ROLES, VALUE_ROLES
from recall_pipeline.market.prices.describing import describe, note_unused_columns, record_applied_options
from recall_pipeline.market.prices.header_layers import split_header
from recall_pipeline.market.prices.intraday import has_column_of_times, is_intraday, last_bars, local_moments
from recall_pipeline.market.prices.kept_columns import KEPT, KeptValues
from recall_pipeline.market.prices.price_columns import PriceColumns, find_price_columns
from recall_pipeline.market.prices.stated_returns import with_stated_returns
from recall_pipeline.market.read_log import ReadLog, abridged, span
from recall_pipeline.market.series import usual_spacing
from recall_pipeline.market.source_files import FileOrFrame, date_column, drop_notes, open_table, read_times
from recall_pipeline.rows.labels import look_like_percentages, too_large_for
from recall_pipeline.tables import names
from recall_pipeline.tables.cells import Cells, distinct
from recall_pipeline.tables.numbers import Numbers, parse_numbers, read_numbers
from recall_pipeline.tables.subjects import subject_key, unify_spellings
from recall_pipeline.tables.table import InputTable

_NO_RETURN_LETTERS = dict.fromkeys("abcdepst", np.nan)  # CRSP's.
_NO_RETURN = (-66, -77, -88, -99, -99.99, -999)  # CRSP's and Kenneth French's.
_NO_DELISTING_RETURN = -55
_NO_LEVEL = (-99.99, -999, -9999, -99999)
_NO_ID = ("0", "NA", "N/A", "#N/A", "NAN", "NULL", "NONE", ".", "-")
_NOT_DELISTED = dict.fromkeys(("n", "no", "f", "false", "active"), 0.0)
_YES_OR_NO = {
    **dict.fromkeys(("y", "yes", "t", "true", "是"), 1.0),
    **dict.fromkeys(("n", "no", "f", "false", "否"), 0.0),
}
_HALT_WORDS = ("halted", "suspended", "paused", "停牌", "停牌一天")
_RETURN_ROLES = ("return", "delisting_return")
_CHECKED_ROLES = (*VALUE_ROLES, "delisting_return", "multiplier")


@dataclass(frozen=True)
class _Selection:
    """The subjects that a file has, and the lines and columns of those that were asked for."""

    offered: list[str]
    chosen: list[str]
    columns: list[dict[str, int]]  # The position of each role's column: once for a long file, else for each subject.
    subjects: pd.Categorical  # For each line of the file, once for each of `columns`.
    in_use: np.ndarray
    series_ids: np.ndarray  # Lines of the file are of one series if they have the same subject and permanent id.


def _select(
    table: InputTable, price_columns: PriceColumns, ids: pd.Categorical | None, layout: PriceLayout, only_name: str
) -> _Selection:
    wanted = set(map(subject_key, layout.subjects))
    columns = list(price_columns.columns.values())
    if price_columns.subject_column:
        subjects = unify_spellings(table.column(price_columns.subject_column))
        offered = list(subjects.categories)
        in_use = _in_use(table, subjects, ids, wanted)
        series_ids = subjects.codes.astype(np.int32)
    else:
        offered = [name or only_name for name in price_columns.columns]
        if offered == [""]:
            raise InputError(f"{table.place} holds one instrument, and doesn't name it. Give its name as --subject.")
        places = [place for place, name in enumerate(offered) if not wanted or subject_key(name) in wanted]
        columns = [columns[place] for place in places]
        subjects = pd.Categorical([offered[place] for place in places]).repeat(len(table))
        in_use = np.ones(len(table), bool)
        series_ids = np.zeros(len(table), np.int32)
    if ids is not None:
        series_ids = pd.factorize(series_ids.astype(np.int64) * len(ids.categories) + ids.codes)[0].astype(np.int32)
    chosen = [name for name in offered if name and (not wanted or subject_key(name) in wanted)]
    return _Selection(offered, chosen, columns, subjects, in_use, series_ids)


def _long_table(
    selection: _Selection, ids: pd.Categorical | None, days: np.ndarray, values: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Return a line for each selected subject and dated line of the file. `row` is that line's place in the file."""
    rows = np.tile(np.arange(len(days), dtype=np.int32), len(selection.columns))
    columns = {"subject": selection.subjects, "day": days.astype("M8[s]")[rows], "row": rows, **values}
    lines = pd.DataFrame(columns, copy=False)
    if ids is None:
        lines["series_id"] = selection.subjects.codes
    else:
        lines["series_id"] = selection.series_ids[rows]
        lines["id"] = ids[rows]
    return lines[(selection.in_use & ~np.isnat(days))[rows]]


def read_price_file(
    source: FileOrFrame, layout: PriceLayout, recipe: RowRecipe, only_name: str, kept: KeptValues, read_log: ReadLog
) -> pd.DataFrame:
    """Return a table of `subject`, `day`, any permanent `id`, and a column for each role, with NaN where missing.

    `only_name` is the subject of a file that holds one instrument.
    """
    table = open_table(source, layout, "--", read_log)
    header_subjects = split_header(table)
    dates = date_column(table, layout, "--")
    drop_notes(table, dates, read_log)
    price_columns = find_price_columns(table, dates, header_subjects, layout)
    ids = _ids(table, price_columns.id_columns)
    selection = _select(table, price_columns, ids, layout, only_name)

    with_clock = has_column_of_times(table, dates, selection.series_ids)
    stamps, date_columns = read_times(table, dates, layout, "--", with_clock)
    intraday = is_intraday(stamps, selection.series_ids)
    if intraday:
        days = local_moments(table, stamps, layout, read_log)
    else:
        days = closing_days(table, stamps, selection.series_ids, layout, read_log)

    values = _values(table, price_columns, selection.columns, selection.in_use, layout, kept, days)
    lines = _long_table(selection, ids, days, values)
    if intraday:
        lines = last_bars(table, lines, layout, recipe, read_log)
    elif (is_early := quoted_before_the_close(stamps, layout, recipe)).any():
        lines["unfinished"] = np.where(is_early[lines["row"]], 1, lines.get("unfinished", np.nan))
    if "unfinished" in lines:
        read_log.leave_out((lines["unfinished"] == 1).sum(), "value(s) of a period that is not over")
        lines = lines[lines["unfinished"] != 1]
    lines = _one_a_day(table, lines, read_log)
    read_log.raise_or_skip_bad_lines(table, layout.encoding)

    fields = with_stated_returns(table, lines, price_columns.fields, read_log)
    fields = {role: name for role, name in fields.items() if role in lines or role == "previous"}
    columns_used = replace(price_columns, fields=fields)
    found = f"{_some_subjects(selection.chosen)}, {span(days.astype('M8[D]'))}"
    describe(table, columns_used, date_columns, found, "return" in values, read_log)
    if price_columns.fields:
        used = [*date_columns, price_columns.subject_column, *price_columns.id_columns, *price_columns.fields.values()]
        note_unused_columns(table, columns_used, used, layout, read_log)
    record_applied_options(price_columns, header_subjects is not None, read_log)
    del lines["series_id"]
    lines.attrs["offered"] = selection.offered
    return lines


def _some_subjects(subjects: list[str]) -> str:
    if len(subjects) > 6:
        return f"{len(subjects):,} subjects ({abridged(subjects, 3)})"
    return abridged(subjects) or "no subject that was asked for"


def _ids(table: InputTable, columns: tuple[str, ...]) -> pd.Categorical | None:
    """Return each line's permanent id, or '', spelled alike however a spreadsheet has treated its zeros."""
    if not columns:
        return None
    places, spellings = np.zeros(len(table), np.int64), [""]
    for column in columns:
        values, own = distinct(table.column(column))
        words = [re.sub(r"^0+(?=\d+(\.0)?$)|\.0$", "", value.upper()) for value in values.to_pylist()]
        words = ["" if word in _NO_ID else word for word in words]
        places, pairs = pd.factorize(places * len(words) + own)
        spellings = [f"{spellings[pair // len(words)]} {words[pair % len(words)]}".strip() for pair in pairs]
    return pd.Categorical(spellings)[places] if any(spellings) else None


def _in_use(table: InputTable, subjects: pd.Categorical, ids: pd.Categorical | None, wanted: set[str]) -> np.ndarray:
    """Return which lines are of a subject that was asked for. A line with no subject goes with its id."""
    asked = [bool(name) and (not wanted or subject_key(name) in wanted) for name in subjects.categories]
    in_use, nameless = np.array(asked)[subjects.codes], np.asarray(subjects == "")
    if ids is not None:
        by_id = nameless & np.asarray(ids != "")
        nameless = nameless & ~by_id
        if wanted:
            by_id &= np.isin(ids.codes, ids.codes[in_use])
        in_use |= by_id
    table.note(nameless, "no subject. Fill it in.")
    return in_use


def _values(
    table: InputTable,
    price_columns: PriceColumns,
    columns: list[dict[str, int]],
    in_use: np.ndarray,
    layout: PriceLayout,
    kept: KeptValues,
    days: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return the numbers of each role, with the subjects of a wide or layered file one after another."""
    places = [(role, place) for each in columns for role, place in each.items()]
    numeric = [(role, place) for role, place in places if role not in MARK_ROLES and not role.startswith(KEPT)]
    letters = _NO_RETURN_LETTERS if any(role in _RETURN_ROLES for role, _ in places) else None
    cells = [table.columns[place] for _, place in numeric]
    remedy = "Correct it" if price_columns.fields else "Correct it, or choose the columns with --subject"
    found = {(role, place): _marks(role, table.columns[place]) for role, place in places if role in MARK_ROLES}
    for role, place in places:
        if role.startswith(KEPT):
            found[role, place] = kept.places(table, table.columns[place], layout.decimal)
    read = read_numbers(table, cells, layout.decimal, "--decimal {}", letters)
    for (role, place), numbers in zip(numeric, read, strict=True):
        if role in _CHECKED_ROLES:
            table.note_cells(numbers.bad & in_use, table.columns[place], f"{{}} is not a number. {remedy}.")
        if role in _RETURN_ROLES:
            _as_fractions(table, place, numbers, layout, days)
        elif role == "change":
            numbers.values[np.isin(numbers.values, _NO_RETURN)] = np.nan
        else:
            _blank_missing_codes(numbers.values, names.word(table.header[place]) if price_columns.fields else "", role)
        found[role, place] = numbers.values
    nothing = np.full(len(table), np.nan)
    values = {}
    for role in dict.fromkeys(role for role, _ in places):
        parts = [found[role, each[role]] if role in each else nothing for each in columns]
        values[role] = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return values


def _marks(role: str, cells: Cells) -> np.ndarray:
    """Return 1 on each line that is what its role says, such as `halted`, and else NaN. A line with a volume has 0."""
    if role == "no_volume":
        volumes = parse_numbers(cells)
        return np.select([volumes.values == 0, volumes.bad | (volumes.values > 0)], [1, 0], np.nan)
    if role == "halted":
        is_marked = parse_numbers(cells, words=_YES_OR_NO | dict.fromkeys(_HALT_WORDS, 1.0)).values == 1
    elif role in ("not_trading", "unfinished"):
        is_marked = parse_numbers(cells, words=_YES_OR_NO | dict.fromkeys(_HALT_WORDS, 0.0)).values == 0
    else:
        # Any word but a denial marks a delisting. CRSP's codes below 200 mean that it trades on.
        found = parse_numbers(cells, words=_NOT_DELISTED)
        is_marked = found.bad | (found.values == 1) | (found.values >= 200)
    return np.where(is_marked, 1, np.nan)


def _blank_missing_codes(values: np.ndarray, name: str, role: str) -> None:
    """Replace with NaN, in place, the numbers that vendors write for a missing level."""
    marks = np.isin(values, _NO_LEVEL)
    if not (values[~marks] < -50).any():
        values[marks] = np.nan
    if name in names.CRSP_PRICES:
        np.abs(values, out=values)  # A minus marks the midpoint of bid and ask.
    if role != "close" or name in (*names.CLOSES, *names.UNADJUSTED):
        values[values == 0] = np.nan


def _are_percentages(returns: Numbers, days: np.ndarray) -> bool:
    spacing = usual_spacing(np.unique(days[~np.isnat(days)].astype("M8[D]")))
    return look_like_percentages(returns) or too_large_for(returns.values[~returns.percent], spacing)


def _as_fractions(table: InputTable, place: int, found: Numbers, layout: PriceLayout, days: np.ndarray) -> None:
    """Turn a column of returns into fractions, in place, with NaN for vendors' missing codes."""
    values, name = found.values, table.header[place]
    values[np.isin(values, _NO_RETURN) & ~found.percent] = np.nan
    if names.word(name) in names.DELISTING_RETURNS:
        values[(values == _NO_DELISTING_RETURN) & ~found.percent] = np.nan
    elif not layout.values and names.word(name) not in names.CRSP_RETURNS and _are_percentages(found, days):
        raise table.refuse(
            0, f"{name!r} looks like returns in percent. Give --values percent, or --values returns for fractions."
        )
    values[found.percent | (layout.values == "percent")] /= 100
    problem = "the return {} is a loss of more than everything. Correct it, or give --values percent."
    table.note_cells(values < -1, table.columns[place], problem)
    values[values < -1] = np.nan


def _one_a_day(table: InputTable, lines: pd.DataFrame, read_log: ReadLog) -> pd.DataFrame:
    """Return one line for each series and day. Lines that disagree are noted as problems, and all left out."""
    keys = lines["series_id"].to_numpy(np.int64) * 2**20 + lines["day"].to_numpy("M8[D]").astype(np.int64)
    ordered = np.sort(keys)
    repeated_keys = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated_keys):
        return lines.drop(columns="row")
    repeated = np.isin(keys, repeated_keys)
    roles = [role for role in VALUE_ROLES if role in lines]
    # Of lines that agree, the one with the fewest blanks is kept, such as the one with a delisting.
    fullest = lines[repeated].isna().sum(axis=1).sort_values(kind="stable").index
    versions = lines.loc[fullest].dropna(subset=roles, how="all").drop_duplicates(["series_id", "day", *roles])
    versions = versions.sort_index()
    second = versions[versions.duplicated(["series_id", "day"])].drop_duplicates("row").set_index("row")
    if len(second) > max(2, len(table) / 3):
        raise table.refuse(
            second.index.min(),
            f"one of {len(second):,} lines with a second value for the same subject and day. If a column among "
            f"{table.listed()} tells them apart, give it as --subject-column. "
            "Intraday bars need a time beside each date.",
        )
    table.note(
        np.isin(np.arange(len(table)), second.index),
        lambda row: (
            f"a second value for {second['subject'][row]} on {second['day'][row]:%Y-%m-%d}. Keep one value a day."
        ),
    )
    agreed = versions.drop_duplicates(["series_id", "day"], keep=False)
    read_log.leave_out(repeated.sum() - len(agreed), "repeated value(s)")
    return pd.concat([lines[~repeated], agreed]).drop(columns="row")
