"""The report on a backtest that already exists: its answers become a study of imported models."""

import datetime as dt
import logging
import os
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w

from recall_pipeline.api.market_rows import Tables, as_sources, log_reading, with_keywords
from recall_pipeline.api.running import run_study
from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.garbage import collecting_less_often
from recall_pipeline.market.options import PriceLayout, flag, option_names
from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.signals.priced_answers import REPLACED_ROLES, priced_answers
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.pipeline.running import context_with_budget, exclusive_access
from recall_pipeline.report.file_summary import account_of
from recall_pipeline.results.exports import summary
from recall_pipeline.results.types import UNFINISHED, Result
from recall_pipeline.rows.imported.imported_rows import rows_of_lines
from recall_pipeline.rows.imported.predictions import AnswerFile, read_answer_file
from recall_pipeline.store import Store, replacing, write_text, write_users_frame
from recall_pipeline.study.entries import LIVE
from recall_pipeline.study.layout import Layout
from recall_pipeline.study.load import Overrides, checked_settings
from recall_pipeline.study.models import answer_files
from recall_pipeline.study.validators import last_day, lowered
from recall_pipeline.tables.cells import column_key
from recall_pipeline.tables.table import InputTable

log = logging.getLogger(__name__)
STUDY = "audit.toml"
PRICED_ANSWERS = "priced_answers.parquet"
MAX_MODELS = 200
# The options of `rows` that say how `prices` are read. Those that a study has too serve for both files.
PRICE_OPTIONS = [
    *(name for name in option_names(PriceLayout).values() if name not in Layout.model_fields),
    *("calendar", "close_time", "benchmark", "max_gap"),
]


def _entries(
    lines: pd.DataFrame, path: Path, default_id: str, out: Path, cutoff: dt.date | str | None
) -> list[dict[str, Any]]:
    """Return a [[models]] table for each model in the file."""
    stated = lines.groupby("model")["cutoff"].max()
    if len(stated) > MAX_MODELS:
        raise InputError(
            f"{path} has {len(stated):,} models, over the limit of {MAX_MODELS}. Check its `model` column."
        )
    if "" in stated and len(stated) > 1:
        raise InputError(f"{path}: line {lines['line'][lines['model'] == ''].iloc[0]}: no model. Fill it in.")
    file = Path(os.path.relpath(path.resolve(), out)).as_posix()
    entries = []
    for name, stated_cutoff in stated.items():
        entry: dict[str, Any] = {"id": name or default_id, "predictions": file}
        if cutoff and pd.isna(stated_cutoff):
            entry["cutoff"] = cutoff
        entries.append(entry)
    return entries


def _require_settings_used(place: object, found: AnswerFile, layout: Layout) -> None:
    """Refuse a setting that has no effect on this file. In a study it might be meant for another file."""
    for role, name in layout.columns.model_dump().items():
        used = ",".join(found.model_columns) if role == "signal" and found.model_columns else found.used.get(role, "")
        if name and column_key(used) != column_key(name):
            columns = ", ".join(map(repr, [*found.used.values(), *found.model_columns, *found.unused][:20]))
            raise InputError(f'{place}: columns.{role} = "{name}" names no column that can serve. It has {columns}.')
    if (
        layout.horizon
        and found.lines["exit_time"].notna().all()
        and found.used["outcome_date"] != found.used.get("return")
    ):
        raise InputError(f"{place}: {found.used['outcome_date']!r} gives every row's horizon. Leave the horizon out.")
    for name in layout.exposure_names:
        if name not in found.others.exposures:
            raise InputError(f"{place}: no column {name!r} to control for. Name one of {found.others.listed}.")
    if layout.neutral is not None and "signal" not in found.used and not found.model_columns:
        raise InputError(f"{place} has probabilities, whose neutral point is always 0.5. Leave neutral out.")


def _read(source: Path | pd.DataFrame | InputTable, layout: Layout) -> AnswerFile:
    """Read the file, and log how it was read. Raise InputError if the horizon would be a guess."""
    found = read_answer_file(source, layout)
    place = "the DataFrame" if found.others.place == "The DataFrame" else found.others.place
    _require_settings_used(place, found, layout)
    lines = found.lines
    if lines["is_open"].all():
        return found
    rows = rows_of_lines(lines, bool(layout.columns.id))[0]
    panel = Panel.of(rows[~rows["is_open"]])
    if panel.has_returns and not panel.timeline.has_exits and panel.timeline.guessed_horizon > 1:
        raise InputError(
            f"{place}: each return resembles the next, as when returns span several dates and overlap. Add an "
            f"outcome_date, or give horizon = N, the number of {panel.timeline.calendar.step}s that a return spans. "
            "If they don't overlap, give horizon = 1."
        )
    for line in account_of(place, found, panel, layout):
        log.info("%s", line)
    return found


def _parsed_cutoff(cutoff: dt.date | str | None) -> dt.date | str | None:
    if not cutoff:
        return None
    if lowered(cutoff) == LIVE:
        return LIVE
    try:
        return last_day(cutoff)
    except ValueError as error:
        raise InputError(f"The cutoff {error}, or live.") from None


def _checked_layout(settings: dict[str, Any]) -> Layout:
    return checked_settings("audit", {**settings, "models": [{"id": "any"}]})


def _priced(
    answers: Path | pd.DataFrame, prices: Tables, settings: dict[str, Any], options: dict[str, Any]
) -> tuple[InputTable, dict[str, Any]]:
    """Return the answers with their outcomes from the prices, and the settings that still apply to them."""
    read_log = ReadLog(bool(options.get("skip_bad")))
    try:
        table = priced_answers(answers, _checked_layout(settings), as_sources(prices), options, read_log)
    finally:
        log_reading(read_log, list(read_log.notes.values()))
    remaining = {key: value for key, value in settings.items() if key not in ("horizon", "columns")}
    remaining["return_unit"] = "fraction"
    columns = {role: name for role, name in settings.get("columns", {}).items() if role not in REPLACED_ROLES}
    return table, remaining | {"columns": columns} if columns else remaining


def _store(path: Path, answers: pd.DataFrame | InputTable, found: AnswerFile) -> None:
    """Write answers that are in no file, since a later run or the UI must read them from somewhere."""
    if isinstance(answers, pd.DataFrame):
        write_users_frame(path, answers)
        return
    # The user's other columns are stored with the types that they were found to have.
    typed = found.others.carried
    columns = dict(zip(answers.header, answers.columns, strict=True))
    with replacing(path) as scratch:
        pq.write_table(pa.table(columns | dict(zip(typed.column_names, typed.columns, strict=True))), scratch)


def audit_result(
    answers: Path | str | pd.DataFrame,
    cutoff: dt.date | str | None,
    out: Path | str,
    settings: dict[str, Any],
    prices: Tables | None = None,
) -> tuple[Result, int]:
    """Write a study of these answers to `out` and run it. Return its result and its exit code."""
    out = Store.at(out).root
    price_options = {key: value for key, value in settings.items() if key in PRICE_OPTIONS and value}
    settings = {key: value for key, value in settings.items() if key not in PRICE_OPTIONS and value is not None}
    cutoff = _parsed_cutoff(cutoff)
    source: Any = answers if isinstance(answers, pd.DataFrame) else Path(answers)
    path = source if isinstance(source, Path) else out / "answers.parquet"
    default_id = path.stem
    if prices is not None:
        source, settings = _priced(source, prices, settings, price_options)
        path = out / PRICED_ANSWERS
    elif price_options:
        raise InputError(f"{flag(next(iter(price_options)))} says how prices are read. Give --prices, or leave it out.")
    found = _read(source, _checked_layout(settings))
    study = {**settings, "models": _entries(found.lines, path, default_id, out, cutoff)}
    checked_settings(path, study)
    with exclusive_access(Store.at(out)):
        if not isinstance(source, Path):
            _store(path, source, found)
        del source
        write_text(out / STUDY, "# Written by `recall-pipeline audit`.\n" + tomli_w.dumps(study))
        overrides = Overrides(discoveries=[])
        with context_with_budget(out / STUDY, out, overrides) as context:
            files = dict.fromkeys(answer_files(context.study.models).values(), found)
            del found
            return run_study(context, overrides, list(context.study.models), files=files)


@collecting_less_often()
def audit(
    answers: Path | str | pd.DataFrame,
    cutoff: dt.date | str | None = None,
    out: Path | str = "out",
    *,
    prices: Tables | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Write the report on these answers to `out`, and return its summary, best model first.

    `settings` takes a study's keys, such as `rank_by`, `cost_bps` and `factors`. With `prices`, the returns are
    worked out from them, and `settings` also takes the options of `make_rows` that read them, such as `calendar`.
    """
    try:
        result, _ = audit_result(answers, cutoff, out, settings, prices)
    except InputError as error:
        raise InputError(with_keywords(str(error))) from None
    failed = [f"{model.model}: {model.reason}" for model in result.models if model.status in UNFINISHED]
    if failed:
        raise ModelError("\n".join(failed))
    return summary(result)
