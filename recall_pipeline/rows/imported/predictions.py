"""Answers that someone already has: a line for each model, arm and question."""

import datetime as dt
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from recall_pipeline.errors import InputError
from recall_pipeline.rows.deadlines import read_answer_times
from recall_pipeline.rows.imported.answer_columns import (
    HALF_STEP,
    SIGNAL_WORDS,
    AnswerColumns,
    find_columns,
    is_known,
    require_columns,
    with_model_columns,
)
from recall_pipeline.rows.imported.line_keys import (
    ids_name_questions,
    ids_name_subjects,
    repeating_keys,
    require_no_unnamed_key,
)
from recall_pipeline.rows.labels import (
    DECIMAL_SETTING,
    Roles,
    ambiguous_zero_error,
    only_zero_and_one,
    read_outcomes,
    require_believable_unit,
)
from recall_pipeline.rows.other_columns import OtherColumns, read_other_columns
from recall_pipeline.rows.times import read_times, usual_days_held, with_holding_period
from recall_pipeline.study.entries import LIVE
from recall_pipeline.study.layout import Layout
from recall_pipeline.study.validators import last_day
from recall_pipeline.tables.cells import Cells, distinct, equal_to, texts
from recall_pipeline.tables.date_forms import days_by_order, month_end, spelled_out
from recall_pipeline.tables.file_formats import read_table
from recall_pipeline.tables.numbers import Numbers, read_numbers
from recall_pipeline.tables.subjects import subject_key, unify_spellings
from recall_pipeline.tables.table import MAX_PANEL_ROWS, InputTable, ReadOptions, blank_column

ARMS = ("forecast", "masked", "recall")
# A cutoff of `live` is read as the last day of all, since the model may know any row.
LIVE_CUTOFF = dt.date.max
# Fewer signals than this may all be positive by chance.
_SIGNALS_TO_SHOW_A_SCALE = 10


@dataclass(frozen=True)
class AnswerFile:
    """`used` has each role's column, and `model_columns` those that each hold one model's signals.

    `lines` has `answered_at` only if the file has. With `model_columns`, it goes through the file once for each.
    """

    lines: pd.DataFrame
    used: dict[str, str]
    model_columns: list[str]
    unused: list[str]
    others: OtherColumns


def read_predictions(source: Path | pd.DataFrame, layout: Layout) -> pd.DataFrame:
    return read_answer_file(source, layout).lines


def read_answer_table(source: Path | pd.DataFrame | InputTable, layout: Layout) -> InputTable:
    """Return a file's table, or a copy of one that is read already. Parsing a table empties it."""
    if isinstance(source, InputTable):
        return replace(source, columns=list(source.columns), _problems=[])
    return read_table(source, _read_options(layout))


def _read_options(layout: Layout) -> ReadOptions:
    def header_score(cells: list[str], _: list[str]) -> int:
        return sum(is_known(name, layout) for name in set(cells))

    return ReadOptions(header_score, layout.sheet, layout.encoding, MAX_PANEL_ROWS)


def read_answer_file(source: Path | pd.DataFrame | InputTable, layout: Layout) -> AnswerFile:
    """Read and check a file of answers, and say which of its columns gave what."""
    columns = find_columns(read_answer_table(source, layout), layout)
    table = columns.roles.table
    if columns.roles.has("date") and _may_have_model_columns(columns):
        columns = with_model_columns(columns)
        _read_options(layout).check_length(table.place, len(table) * len(columns.models))
    require_columns(columns)
    used, unused = columns.used, columns.unused
    exposures = [name for name in columns.exposures if name not in used.values()]
    others = read_other_columns(columns.roles, [*unused, *exposures])
    lines = _lines(columns)
    if columns.period:
        used.setdefault("outcome_date", used["return"])
        if layout.horizon and not columns.period.is_named_by(layout.horizon):
            raise InputError(
                f"{table.place}: {used['return']!r} spans {columns.period}, and no "
                f"column fits horizon = {layout.horizon}. Give one that does."
            )
    if "id" in used and not ids_name_questions(lines):
        id_column = used.pop("id")
        if "subject" not in used and layout.columns.subject != "" and ids_name_subjects(lines):
            lines["subject"] = lines["id"].astype("category")
            used["subject"] = id_column
        else:
            unused.append(id_column)
            ids = pa.array(lines["id"][: len(others.numbers)])
            others = replace(others, carried=pa.table({id_column: ids} | _by_name(others.carried)))
        lines["id"] = unify_spellings(blank_column(len(lines)))
    lacking = [role for role in ("model", "subject") if role not in used and getattr(layout.columns, role) != ""]
    keys = repeating_keys(lines, lacking) if unused and not columns.models else {}
    if keys:
        table = read_answer_table(source, layout)
        table.keep_rows(np.isin(table.numbers, lines["line"]))
        require_no_unnamed_key(table, unused, keys)
    return AnswerFile(lines, used, columns.models, unused, others)


def _by_name(table: pa.Table) -> dict[str, Cells]:
    return dict(zip(table.column_names, table.columns, strict=True))


def _may_have_model_columns(columns: AnswerColumns) -> bool:
    return not any(map(columns.roles.has, ("signal", "probability", "model")))


def _lines(columns: AnswerColumns) -> pd.DataFrame:
    """Return a checked line for each model, arm and question."""
    roles, table = columns.roles, columns.roles.table
    answer_times = read_answer_times(roles) if roles.has("answered_at") else None
    _free_column(roles, "answered_at")
    arms = _arms(roles)
    is_forecast = np.asarray(arms != "recall")
    signals = {name: _signals(roles, name, is_forecast) for name in columns.models}
    probabilities = _probabilities(roles)
    # Beside a signal, a blank one stays no answer: the probability there may be a confidence.
    signal = _signals(roles, roles.names["signal"][0], is_forecast) if roles.has("signal") else 2 * probabilities - 1
    _free_column(roles, "signal")
    outcomes = read_outcomes(roles)
    _free_column(roles, "return")
    _free_column(roles, "tradable_return")
    times = read_times(roles, outcomes.is_open)
    if columns.period and not roles.has("outcome_date"):
        times = with_holding_period(times, columns.period)
    table.note(equal_to(roles.cells("date"), ""), "no date. Add the day on which the question was posed.")
    models = _models(roles)
    ids = roles.cells("id")
    values = {
        "model": models,
        "arm": arms,
        "id": texts(ids).to_pandas() if roles.has("id") else unify_spellings(ids),
        **times._asdict(),
        "horizon": np.full(len(table), roles.layout.horizon or 0, np.int16),
        "subject": unify_spellings(roles.cells("subject")),
        "signal": signal,
        "probability": probabilities,
        "return": outcomes.returns,
        "tradable_return": outcomes.tradable_returns,
        "target_direction": outcomes.directions,
        "is_open": outcomes.is_open,
        "yes_no": np.full(len(table), outcomes.yes_no),
        "cutoff": _cutoffs(roles),
        "line": table.numbers,
    }
    if answer_times is not None:
        values["answered_at"] = answer_times
    table.raise_problems()
    require_believable_unit(roles, outcomes, usual_days_held(times, roles.layout.horizon))
    table.columns.clear()
    pa.default_memory_pool().release_unused()
    lines = pd.DataFrame(values, copy=False)
    if not signals:
        return lines
    each_model = (lines.assign(model=name, signal=own) for name, own in signals.items())
    return pd.concat(each_model, ignore_index=True).astype({"model": "category"})


def _free_column(roles: Roles, role: str) -> None:
    """Drop a role's column once it is parsed. As text, numbers take three times their memory."""
    for name in roles.names[role]:
        if sum(name in names for names in roles.names.values()) == 1:
            roles.table.columns[roles.table.position(name)] = blank_column(len(roles.table))
    pa.default_memory_pool().release_unused()


def _signal_numbers(roles: Roles, cells: Cells) -> Numbers:
    """Return a column's numbers, and its words as whole steps: beside Overweight, Buy is two steps above Hold."""
    [found] = read_numbers(roles.table, [cells], roles.layout.decimal, DECIMAL_SETTING, SIGNAL_WORDS)
    problem = "the signal {} must be a finite number, a word such as up or sell, or blank."
    roles.table.note_cells(found.bad, cells, problem)
    found.values[found.percent] /= 100
    if (np.abs(found.values[found.worded]) == HALF_STEP).any():
        found.values[found.worded] /= HALF_STEP
    return found


def _signals(roles: Roles, name: str, is_forecast: np.ndarray) -> np.ndarray:
    """Return a column's signals, with 0 for no position. In recall, 0 is "unknown" whatever the scale."""
    table, layout = roles.table, roles.layout
    found = _signal_numbers(roles, table.column(name))
    if layout.neutral is not None:
        found.values[is_forecast & ~found.worded] -= layout.neutral
    elif only_zero_and_one(found):
        if not layout.zero_means:
            raise ambiguous_zero_error(table, "signal")
        if layout.zero_means != "flat":
            found.values[found.values == 0] = -1
    else:
        _require_both_signs(table, name, found, is_forecast)
    return found.values


def _require_both_signs(table: InputTable, name: str, found: Numbers, is_forecast: np.ndarray) -> None:
    if (found.values[is_forecast] < 0).any():
        return
    numbers = found.values[is_forecast & ~found.worded & ~np.isnan(found.values)]
    if len(numbers) >= _SIGNALS_TO_SHOW_A_SCALE and np.ptp(numbers):
        raise InputError(
            f"{table.place}: {name!r} runs from {numbers.min():g} to {numbers.max():g} and is never negative, so "
            "every position would be long. Give the value that means no position, such as neutral = 3 for ratings "
            "from 1 to 5, neutral = 0.5 for probabilities, or neutral = 0 if it really is long only."
        )


def _probabilities(roles: Roles) -> np.ndarray:
    table, cells = roles.table, roles.cells("probability")
    [found] = read_numbers(table, [cells], roles.layout.decimal, DECIMAL_SETTING, SIGNAL_WORDS)
    found.values[found.percent] /= 100
    outside = found.bad | (found.values < 0) | (found.values > 1)
    table.note_cells(outside, cells, "the probability {} must be from 0 to 1, or have a % sign.")
    return found.values


def _models(roles: Roles) -> pd.Categorical:
    """Return each line's model. Names that differ only as a subject's spellings do may be one model or two."""
    table, cells = roles.table, roles.cells("model")
    models = unify_spellings(cells, str)
    if len(models.categories) > 1:
        table.note(np.asarray(models == ""), "no model. Fill it in.")
    if len(set(map(subject_key, models.categories))) < len(models.categories):
        usual = unify_spellings(cells)
        row = int((np.asarray(models) != np.asarray(usual)).argmax())
        raise table.refuse(
            row,
            f"the model {models[row]!r} may be {usual[row]!r}, as other lines spell it. "
            "Spell it alike, or if they are two models, give them names that differ more.",
        )
    return models


def _arms(roles: Roles) -> pd.Categorical:
    cells = roles.cells("arm")
    values, places = distinct(cells)
    codes = pd.Index(ARMS).get_indexer([text.lower() or ARMS[0] for text in values.to_pylist()]).astype(np.int8)[places]
    roles.table.note_cells(codes < 0, cells, "the arm {} must be forecast, masked or recall.")
    return pd.Categorical.from_codes(codes, ARMS)


def _cutoff(text: str, layout: Layout) -> dt.date | None:
    if text.lower() == LIVE:
        return LIVE_CUTOFF
    with suppress(ValueError):
        return last_day(text)
    days = {day for order, day in days_by_order(text).items() if layout.date_order in (None, order)}
    return month_end(text) or (days.pop() if len(days) == 1 else None)


def _cutoffs(roles: Roles) -> np.ndarray:
    cells = roles.cells("cutoff")
    values, places = distinct(cells)
    days = np.array([_cutoff(text, roles.layout) for text in spelled_out(values).to_pylist()], "M8[D]").astype("M8[s]")
    unread = np.isnat(days) & ~equal_to(values, "")
    roles.table.note_cells(
        unread[places], cells, "the cutoff {} must be a day such as 2023-12-31, a month such as 2023-12, or live."
    )
    return days[places]
