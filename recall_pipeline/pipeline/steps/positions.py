"""forecasts.csv: the positions to take, where there are any that can be traded."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from recall_pipeline.forward.feed import feed_of, is_todays
from recall_pipeline.forward.kept_rows import last_asked_rows
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.matching import StudyRows
from recall_pipeline.forward.morning import (
    AskingOutcome,
    ModelMorning,
    Morning,
    feed_problem,
    is_live,
    statuses,
    utc_now,
    why_no_weights,
)
from recall_pipeline.forward.positions import tradable_weights
from recall_pipeline.pipeline.asset import AssetContext, AssetOutput
from recall_pipeline.pipeline.failures import is_abandoned
from recall_pipeline.pipeline.last_report import PAGE, mark
from recall_pipeline.pipeline.steps.forward import ATTEMPT, study_rows
from recall_pipeline.report import positions as display
from recall_pipeline.results import forecasts as forecast_file
from recall_pipeline.results.types import Result
from recall_pipeline.stamps import Stored
from recall_pipeline.store import Store, read_json_if_any, write_json, write_parquet, write_text

MORNING, TABLE = "morning.json", "forecasts.parquet"
_NOT_READ = "The rows have changed, and have not been read. Materialise evaluation_rows."
_NO_OPEN_ROW = "The study has no open row. Add rows with a blank outcome, as `recall-pipeline rows --open` does."


def last_ranking(context: AssetContext) -> Result | None:
    return read_json_if_any(context.store.root / "result.json", Result)


def reasons_not_to_ask(context: AssetContext) -> dict[str, str | None]:
    """Return why each model is not asked by default, or None for one that is. Those come first."""
    contexts = {model_id: context.for_model(model_id) for model_id in context.study.models}
    have_forecast = [model_id for model_id, own in contexts.items() if own.stamp_path("model_forecast").exists()]
    reasons = forecast_file.reasons_not_to_ask(context.study, last_ranking(context), have_forecast)
    return {model_id: "unusable" if is_abandoned(contexts[model_id]) else why for model_id, why in reasons.items()}


def models_to_forecast(context: AssetContext) -> list[str]:
    """Return the models that are asked unless others are named."""
    return [model_id for model_id, reason in reasons_not_to_ask(context).items() if reason is None]


class _Books:
    """Turns answers into lines of forecasts.csv, as things stand at one moment."""

    def __init__(self, context: AssetContext, study: StudyRows) -> None:
        self.now, self.study, self.ranking = utc_now(), study, last_ranking(context)
        self.feed = feed_of(study, self.now, last_asked_rows(Ledger.of(context.store), self.now))
        self.tables = [forecast_file.no_forecasts()]
        self.models: list[ModelMorning] = []

    def add(
        self,
        model_id: str,
        answers: pd.DataFrame,
        attempt: AskingOutcome,
        history: Callable[[], pd.DataFrame],
        lacks: str = "",
    ) -> None:
        """`history` loads the model's earlier signals. `lacks` is a problem that its answers don't show."""
        today = answers[is_todays(answers, self.study.open_rows, self.now)]
        problem = lacks or why_no_weights(today, attempt)
        weights = pd.Series(np.nan, answers.index)
        if not problem and not self.feed.is_past and not self.feed.partial:
            across_subjects = self.ranking is None or self.ranking.across_subjects
            can_trade = is_live(today) & (today["deadline"] >= self.now)
            weights[today.index] = tradable_weights(today, can_trade, across_subjects, history)
        status = statuses(answers)
        self.tables.append(forecast_file.table_of(answers.assign(model=model_id, weight=weights, status=status)))
        recommended = self.ranking.recommended if self.ranking else None
        summary = ModelMorning(
            model=model_id,
            recommended=recommended is not None and recommended.model == model_id,
            open_rows=len(answers),
            **{name: int((status == name).sum()) for name in ("live", "late", "unanswered")},
            long=int((weights > 0).sum()),
            short=int((weights < 0).sum()),
            problem=problem,
            exit_code=max(attempt.exit_code, 1) if problem else 0,
            can_retry=bool(problem and (today["answered_at"].isna() & (today["deadline"] >= self.now)).any()),
            notes=attempt.notes,
        )
        self.models.append(summary)

    def add_blend(self, context: AssetContext, answers: Mapping[str, pd.DataFrame]) -> None:
        """Add the last ranking's blend, once each of its members has been asked."""
        members = self.ranking.blend.members if self.ranking and self.ranking.blend else []
        if not members or not all(member.model in answers for member in members):
            return
        names = {member.model for member in members}
        failed = [model.model for model in self.models if model.problem and model.model in names]
        self.add(
            forecast_file.blend_name(context.study.models),
            forecast_file.blended(members, answers, self.study.open_rows),
            AskingOutcome(),
            partial(forecast_file.earlier_blend, context.store.root, members),
            f"It needs all its members, and lacks {', '.join(failed)}." if failed else "",
        )


def morning_of(
    context: AssetContext, evaluation_rows: Stored | None, model_forecast: Mapping[str, Stored | None]
) -> tuple[Morning, pd.DataFrame]:
    """Return the state of this morning's forecast, and the table of forecasts.csv."""
    if evaluation_rows is None:
        return Morning(utc_now().to_pydatetime(), problem=_NOT_READ, exit_code=2), forecast_file.no_forecasts()
    books, reasons = _Books(context, study_rows(context, evaluation_rows)), reasons_not_to_ask(context)
    answers, attempts = {}, []
    if books.study.open_rows.empty:
        if not context.store.ledger.exists():
            return Morning(books.now.to_pydatetime()), books.tables[0]
        return Morning(books.now.to_pydatetime(), books.feed, problem=_NO_OPEN_ROW, exit_code=2), books.tables[0]
    for model_id, stored in model_forecast.items():
        if stored and reasons[model_id] not in ("unusable", "planted"):
            answers[model_id] = stored.table()
            attempts.append(stored.value(AskingOutcome, ATTEMPT))
            history = partial(forecast_file.earlier_signals, context.store.root, model_id)
            books.add(model_id, answers[model_id], attempts[-1], history)
    books.add_blend(context, answers)
    any_failed = any(model.problem for model in books.models) or any(attempt.is_time_up for attempt in attempts)
    problem, exit_code = feed_problem(books.feed, any_failed)
    absent = {model_id: reason for model_id, reason in reasons.items() if model_id not in answers}
    morning = Morning(
        written_at=books.now.to_pydatetime(),
        feed=books.feed,
        models=books.models,
        problem=problem,
        exit_code=exit_code,
        not_asked={model_id: reason or "so far" for model_id, reason in absent.items()},
        awaited=[model_id for model_id, reason in absent.items() if reason is None],
        seal=max(attempts, key=lambda attempt: attempt.lines).seal if attempts else None,
    )
    return morning, pd.concat(books.tables, ignore_index=True)


def show_in_report(store: Store) -> list[Path]:
    """Put the positions that were last written into report.html. Return a list of that file, if there is one."""
    with store.lock("positions"):
        morning, table = last_morning(store)
        return mark(store.root / PAGE, lambda page: display.with_positions(page, morning, table))


def last_morning(store: Store) -> tuple[Morning | None, pd.DataFrame]:
    """Return what was last written, whether or not the study can be read now."""
    try:
        table = forecast_file.table_with_all_columns(pd.read_parquet(store.folder(None) / TABLE))
    except (OSError, pa.ArrowException):
        table = forecast_file.no_forecasts()
    return read_json_if_any(store.folder(None) / MORNING, Morning), table


def _write(store: Store, morning: Morning | None, table: pd.DataFrame) -> list[Path]:
    files = [
        write_parquet(store.folder(None) / TABLE, table),
        write_text(store.root / forecast_file.FILE, forecast_file.forecasts_csv(table)),
    ]
    return [*files, write_json(store.folder(None) / MORNING, morning)] if morning else files


def withdraw_expired_weights(store: Store) -> None:
    """Blank the weights whose deadlines have passed, so that none outlasts a killed forecast or a quiet feed."""
    path = store.root / forecast_file.FILE
    if not path.exists():
        return
    with store.lock("positions"):
        table = last_morning(store)[1]
        weights = table["weight"].where(table["deadline"] >= utc_now().tz_localize("UTC"))
        has_lost_its_table = table.empty and len(path.read_bytes().splitlines()) > 1
        if not has_lost_its_table and weights.count() == table["weight"].count():
            return
        _write(store, None, table.assign(weight=weights))
    show_in_report(store)


def withdraw_weights(store: Store, problem: str, exit_code: int) -> None:
    """Blank every weight, and record the problem that kept this morning's forecast from being made."""
    if not store.root.exists():
        return
    with store.lock("positions"):
        earlier, table = last_morning(store)
        morning = Morning(utc_now().to_pydatetime(), problem=problem, exit_code=exit_code)
        if earlier:
            morning = replace(morning, feed=replace(morning.feed, quiet_from=earlier.feed.quiet_from))
        _write(store, morning, table.assign(weight=np.nan))
    show_in_report(store)


def forecasts(
    context: AssetContext, evaluation_rows: Stored | None, model_forecast: dict[str, Stored | None]
) -> AssetOutput:
    """forecasts.csv: each model's and the blend's signals for the open rows, with the weights that can be traded."""
    morning, table = morning_of(context, evaluation_rows, model_forecast)
    with context.store.lock("positions"):
        files = _write(context.store, morning, table)
    show_in_report(context.store)
    notes = display.metadata(morning, table) | {"path": str(files[1])}
    return AssetOutput(files, notes, morning.checks(morning.written_at), retry=True)
