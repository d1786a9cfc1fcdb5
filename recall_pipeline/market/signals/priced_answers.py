"""`audit --prices`: a file of answers, with its outcomes worked out from prices."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recall_pipeline.errors import InputError
from recall_pipeline.market.events import require_sessions
from recall_pipeline.market.options import RowOptions, row_options
from recall_pipeline.market.prices.price_series import read_prices
from recall_pipeline.market.read_log import ReadLog, abridged, counted
from recall_pipeline.market.series import LONGEST_DAILY_STEP, Prices, Series, is_regular, usual_spacing
from recall_pipeline.market.sessions import require_close_time
from recall_pipeline.market.signals.signal_trades import Signals, SignalTrades, neighbouring_returns, signal_trades
from recall_pipeline.market.source_files import FileOrFrame
from recall_pipeline.market.trades import has_tradable_returns
from recall_pipeline.rows.deadlines import read_deadlines
from recall_pipeline.rows.imported.answer_columns import AnswerColumns, find_columns, require_columns
from recall_pipeline.rows.imported.predictions import read_answer_table
from recall_pipeline.rows.labels import Roles, read_outcomes
from recall_pipeline.rows.times import BELLS, CLOCK_NAMES, dates_with_times
from recall_pipeline.study.layout import Layout
from recall_pipeline.tables.cells import Cells, column_key, equal_to, from_values
from recall_pipeline.tables.dates import DATE_ORDER_SETTING, NO_DAY, read_timestamps
from recall_pipeline.tables.subjects import subject_key, unify_spellings
from recall_pipeline.tables.table import InputTable
from recall_pipeline.tables.zones import in_utc

# The roles whose columns are written afresh.
REPLACED_ROLES = ("date", "outcome_date", "deadline", "return", "tradable_return", "target_direction")
# The settings that serve for the prices too.
_SHARED_SETTINGS = ("date_order", "decimal", "encoding", "sheet")
# A line's own return is one of the prices' if it is within this share of it, as a rounded or a log return is.
_SAME_RETURN, _ROUNDING = 0.1, 1e-4
_MOST_LINES = 0.8
_NOON = 12 * 3600
_BELL_CLOCKS = [pd.Timedelta(clock).total_seconds() for clock in BELLS.values()]


@dataclass(frozen=True)
class _Answers:
    """What a file's lines say before they meet the prices. `held` describes the horizon."""

    columns: AnswerColumns
    signals: Signals
    has_times: bool
    deadlines: np.ndarray
    stated_returns: np.ndarray
    held: str


def priced_answers(
    source: FileOrFrame, layout: Layout, prices: Sequence[FileOrFrame], given: Mapping[str, Any], read_log: ReadLog
) -> InputTable:
    """Return the table of answers with the prices' outcomes in place of any own, less the lines that can have none.

    `given` has the options of `rows`. `read_log` learns how the prices were read and joined.
    """
    columns = find_columns(read_answer_table(source, layout), layout)
    shared = {name: getattr(layout, name) for name in _SHARED_SETTINGS}
    shared["horizon"] = columns.period.trading_days if columns.period else layout.horizon
    if columns.period and layout.horizon and not columns.period.is_named_by(layout.horizon):
        shared["horizon"] = layout.horizon
    if "timezone" in layout.model_fields_set and not given.get("calendar"):
        shared["timezone"] = layout.timezone
    options = row_options({**shared, **given})
    answers = _read_answers(columns, options)
    found = read_prices(
        prices, options.prices, replace(options.recipe, every="day", events=answers.has_times), read_log
    )
    if answers.has_times:
        require_sessions(found, options.recipe.calendar)
    with_tradable = answers.has_times or has_tradable_returns(found, read_log)
    if not with_tradable:
        read_log.note(
            "Without opens there is no tradable_return. Each return starts at a close that was past when its signal "
            "was known, so an edge may lie in the gap overnight. Add the opens to find out."
        )
    joined = _join(answers, found, options, read_log)
    if not with_tradable:
        del joined["tradable_return"]
    return _with_outcomes(answers, joined, read_log)


def _read_answers(columns: AnswerColumns, options: RowOptions) -> _Answers:
    roles, recipe = columns.roles, options.recipe
    table, layout = roles.table, roles.layout
    require_columns(columns, needs_outcomes=False)
    if layout.horizon and roles.has("outcome_date"):
        raise InputError(f"{table.place}: {roles.names['outcome_date'][0]!r} gives the horizon. Leave the horizon out.")
    dates, names_bells = dates_with_times(roles)
    start, end = read_timestamps(
        table, [dates, roles.cells("outcome_date")], layout.date_order, DATE_ORDER_SETTING, may_be_future=True
    )
    table.note(equal_to(dates, ""), "no date. Add the day on which the question was posed.")
    stated_returns = read_outcomes(roles).returns
    deadlines = read_deadlines(roles, start, np.full(len(table), "NaT", "M8[s]"))
    table.raise_problems()
    if names_bells and not np.isin(start.clock[start.clock > 0], _BELL_CLOCKS).all():
        raise InputError(
            f'{table.place} mixes times of day with "open" or "close". Give a time on every line, or on none.'
        )
    has_times = start.has_times and not names_bells
    has_zone = "timezone" in layout.model_fields_set
    if has_times:
        _require_clocks(table, np.isfinite(start.offset[start.clock > 0]).all() or has_zone, options)
    zone = layout.timezone if has_zone else options.prices.timezone or "UTC"
    last_days = end.days
    if roles.has("outcome_date"):
        held = f"until its {roles.names['outcome_date'][0]!r}"
    elif "horizon" not in options.given and (next_days := _next_dates(start.days)) is not None:
        last_days, held = next_days, "until the next of the file's dates"
    else:
        held = f"for {counted(recipe.horizon, 'step(s)')} of the prices"
    is_at_open = names_bells & (start.clock < _NOON)[start.places]
    # As with texts, midnight may only mean that the time is unknown, so it stands for the end of its day.
    clocks = start._replace(clock=np.where(start.clock > 0, start.clock, np.nan))
    signals = Signals(start.days, in_utc(clocks, zone, has_times, latest=True), last_days, is_at_open)
    return _Answers(columns, signals, has_times, deadlines, stated_returns, held)


def _require_clocks(table: InputTable, zone_is_known: bool, options: RowOptions) -> None:
    """Raise an error unless each signal can be put before or after each bell."""
    if not options.recipe.calendar:
        raise InputError(
            f"{table.place}: the signals have times of day, so each is traded at the next bell. Give the exchange as "
            "--calendar, such as XNYS (New York), XLON or XTKS."
        )
    if not zone_is_known:
        raise InputError(
            f"{table.place}: the signals' times are in no known zone, and the trades depend on it. "
            f'Give timezone = "UTC", timezone = "{options.prices.timezone}" or another.'
        )
    require_close_time(options.recipe.calendar, options.recipe.close_time)


def _next_dates(days: np.ndarray) -> np.ndarray | None:
    """Return the date that follows each of these, if they come weekly or more seldom, and regularly."""
    dates = np.unique(days)
    spacing = usual_spacing(dates)
    if len(dates) < 3 or spacing <= LONGEST_DAILY_STEP or not is_regular(dates):
        return None
    usual = dates + int(spacing)
    following = np.r_[dates[1:], usual[-1:]]
    is_skipped = (following - dates).astype(int) > 1.5 * spacing
    return np.where(is_skipped, usual, following)[np.searchsorted(dates, days)]


def _lines_of_each_series(
    roles: Roles, days: np.ndarray, prices: Prices, read_log: ReadLog
) -> Iterator[tuple[Series, np.ndarray]]:
    """Yield each series with the lines about it: by its ticker on their day, or by its permanent id."""
    table = roles.table
    listed = [series for series in prices.series if len(series.days)]
    if not listed:
        raise InputError("No subject has a price that can be used. See what was left out.")
    if not roles.has("subject"):
        if len(listed) != 1:
            raise InputError(
                f"{table.place} has no column of subjects, and the prices have {len(listed):,}. "
                'Name it with columns.subject = "NAME", or choose one with --subject.'
            )
        yield listed[0], np.arange(len(table))
        return
    by_name, by_id = defaultdict(list), defaultdict(list)
    for series in listed:
        by_name[subject_key(series.name)].append(series)
        if series.subject_id:
            by_id[subject_key(series.subject_id)].append(series)
    subjects = unify_spellings(roles.cells("subject"))
    order = np.argsort(subjects.codes, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(subjects.codes))[:-1])
    unknown = []
    for name, lines in zip(subjects.categories, groups, strict=True):
        holders = by_name.get(subject_key(name)) or by_id.get(subject_key(name).lstrip("0"), [])
        if not holders:
            unknown.append(name or "(blank)")
        for series in holders:
            latest = (np.searchsorted(series.days, days[lines], "right") - 1).clip(0)
            yield series, lines[series.is_named()[latest]]
    if len(unknown) == len(groups):
        raise InputError(
            f"{table.place} is about {abridged(unknown, 3)}, and the prices are of "
            f"{abridged([series.name for series in listed], 3)}. Spell the subjects alike. A file of one instrument "
            "gives it its own name, unless --subject gives another."
        )
    read_log.note_count(len(unknown), "subject(s) with no prices", abridged(unknown, 3), "Their answers are left out.")


def _join(answers: _Answers, prices: Prices, options: RowOptions, read_log: ReadLog) -> dict[str, np.ndarray]:
    """Return the new columns. The date is NaT on a line that can have no outcome."""
    count = len(answers.stated_returns)
    joined = {name: np.full(count, NO_DAY) for name in ("date", "outcome_date")}
    joined |= {"at_open": np.zeros(count, bool), "bell": np.full(count, "NaT", "M8[s]")}
    joined |= {name: np.full(count, np.nan) for name in ("return", "tradable_return")}
    joined |= {name: np.full(count, None, object) for name in options.prices.keep}
    matches: Counter[str] = Counter()
    for series, lines in _lines_of_each_series(answers.columns.roles, answers.signals.days, prices, read_log):
        if answers.has_times and series.trades_elsewhere:
            continue
        trades = signal_trades(series, answers.signals.at(lines), answers.has_times, prices, options.recipe)
        is_resolved = ~np.isnan(trades.returns)
        found = {
            "date": trades.entry_days,
            "outcome_date": np.where(is_resolved, trades.exit_days, NO_DAY),
            "at_open": trades.at_open,
            "bell": trades.bells,
            "return": trades.returns,
            "tradable_return": np.where(is_resolved, trades.tradable_returns, np.nan),
            **{name: np.append(values, np.array([None]))[trades.latest] for name, values in series.kept.items()},
        }
        is_made = is_resolved | trades.is_open
        for name, values in found.items():
            joined[name][lines[is_made]] = values[is_made]
        matches += _count_matches(answers.stated_returns[lines], series, trades, prices)
    compared = int(np.count_nonzero(~np.isnan(answers.stated_returns + joined["return"])))
    if compared:
        read_log.note(_comparison(matches, compared))
    return joined


def _count_matches(stated: np.ndarray, series: Series, trades: SignalTrades, prices: Prices) -> Counter[str]:
    """Return how many of the file's own returns are the prices' at each shift."""
    is_compared = ~np.isnan(stated + trades.returns)
    if not is_compared.any():
        return Counter()
    return Counter(
        {
            shift: int((is_compared & np.isclose(stated, returns, _SAME_RETURN, _ROUNDING)).sum())
            for shift, returns in neighbouring_returns(series, trades, prices).items()
        }
    )


def _comparison(matches: Counter[str], compared: int) -> str:
    kept = "The prices' are used, and records.parquet has the file's as stated_return."
    shift, count = next(iter(matches.most_common(1)), ("", 0))
    if count < _MOST_LINES * compared:
        return (
            "The file's own returns match the prices at no shift of up to 2 steps. Check their horizon, their unit "
            f"and any benchmark. {kept}"
        )
    return f"The file's own returns match the prices on {count / compared:.0%} of the lines, as {shift}. {kept}"


def _with_outcomes(answers: _Answers, joined: dict[str, np.ndarray], read_log: ReadLog) -> InputTable:
    roles = answers.columns.roles
    table = roles.table
    is_kept = ~np.isnat(joined["date"])
    if not is_kept.any():
        raise InputError(f"{table.place}: no answer has prices at the start and the end of its trade. Check the dates.")
    example = f"{table.unit} {table.numbers[is_kept.argmin()]} of {table.place}"
    read_log.leave_out((~is_kept).sum(), "answer(s) with no price at the start or the end of the trade", example)
    read_log.note(_account(answers, joined))

    at_open, bells = joined.pop("at_open"), joined.pop("bell")
    # The tradable return starts at the bell, so no deadline may be later.
    deadlines = np.fmin(answers.deadlines, bells) if roles.has("deadline") else bells
    deadlines = np.where(np.isnat(deadlines), answers.deadlines, deadlines)
    new: dict[str, Cells] = {name: _as_cells(values) for name, values in joined.items()}
    new["deadline"] = pa.array(deadlines, pa.timestamp("s", "UTC"))
    if at_open.any():
        new["entry"] = pa.DictionaryArray.from_arrays(at_open.astype(np.int8), ["close", "open"])
    if roles.has("return"):
        new["stated_return"] = _as_cells(answers.stated_returns)
    replaced = [*new, *CLOCK_NAMES, *(name for role in REPLACED_ROLES for name in roles.names[role])]
    keys = {"", *map(column_key, replaced)}
    own = [
        (name, cells) for name, cells in zip(table.header, table.columns, strict=True) if column_key(name) not in keys
    ]
    header, cells = zip(*own, *new.items(), strict=True)
    priced = InputTable(table.place, table.unit, table.separator, [], list(header), list(cells), table.numbers)
    priced.keep_rows(is_kept)
    return priced


def _as_cells(values: np.ndarray) -> Cells:
    return from_values(values.tolist()) if values.dtype == object else pa.array(values, from_pandas=True)


def _account(answers: _Answers, joined: dict[str, np.ndarray]) -> str:
    if answers.has_times:
        return f"Each signal is traded at the first open or close after its time, and held {answers.held}."
    account = f"Each signal is known at the end of its day. Its return runs from that day's close, {answers.held}."
    if "tradable_return" in joined:
        account += " Its tradable_return starts at the next open."
    if later := int(np.count_nonzero(joined["date"] > answers.signals.days)):
        account += f" {counted(later, 'answer(s)')} of a day with no close entered at the next price instead."
    return account
