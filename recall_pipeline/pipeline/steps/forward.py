"""The forward test: each model's answers to the open rows, recorded in the ledger, and the positions to take."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from recall_pipeline.asking import imported
from recall_pipeline.asking.runner import BackendRunner
from recall_pipeline.asking.selection import fitted_to
from recall_pipeline.backends.protocol import Quote
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.open_questions import OpenQuestions
from recall_pipeline.forward.positions import open_weights
from recall_pipeline.pipeline.asset import AssetContext, AssetOutput
from recall_pipeline.pipeline.steps.shared_inputs import IMPORTED_OPEN_ANSWERS, OPEN_ROWS
from recall_pipeline.report.formatting import count
from recall_pipeline.results import forecasts as forecast_file
from recall_pipeline.results.types import Result
from recall_pipeline.stamps import Stored
from recall_pipeline.store import read_json_if_any, write_parquet, write_text

log = logging.getLogger(__name__)


def last_result(context: AssetContext) -> Result | None:
    return read_json_if_any(context.store.root / "result.json", Result)


def open_row_count(evaluation_rows: Stored) -> int:
    return pq.read_metadata(evaluation_rows.path(OPEN_ROWS)).num_rows


@lru_cache(maxsize=1)
def _kinds_of_outcome(path: Path, version: str) -> pd.DataFrame:
    """Return one asked row with each kind of outcome. That is all that a model's answer words depend on."""
    rows = pd.read_parquet(path, columns=["prompt", "target_direction", "yes_no"])
    return rows[rows["prompt"] != ""].drop_duplicates(["target_direction", "yes_no"])


@dataclass(frozen=True)
class OpenQuestioning:
    """One model, probed and ready for the open rows. One whose answers are imported has no `runner`."""

    questions: OpenQuestions
    runner: BackendRunner | None

    @classmethod
    def of(cls, context: AssetContext, evaluation_rows: Stored, ledger: Ledger) -> "OpenQuestioning":
        open_rows = evaluation_rows.table(OPEN_ROWS)
        resolved = _kinds_of_outcome(evaluation_rows.path(), evaluation_rows.version)
        # As a run will word them, so that it finds these replies.
        source = fitted_to(context.model.source, resolved if len(resolved) else open_rows.assign(target_direction=1))
        if kind_of(source).is_imported:
            return cls(OpenQuestions(ledger, source, imported.ABILITIES, open_rows), None)
        backend = context.backend(source, urgent=True)
        return cls(OpenQuestions(ledger, source, backend.abilities(), open_rows), BackendRunner(backend))

    def quote(self) -> Quote:
        """Return what the rows that the ledger lacks would take from a budget."""
        if self.runner is None or not kind_of(self.questions.source).is_billed:
            return Quote()
        return self.runner.backend.quote(self.questions.asks(self.runner))


def _record_imported(questions: OpenQuestions, evaluation_rows: Stored) -> pd.DataFrame:
    """Record the signals that the model's file has for open rows, and return those rows with their answers."""
    wanted = [("model", "=", questions.source.id), ("arm", "=", "forecast")]
    lines = evaluation_rows.table(IMPORTED_OPEN_ANSWERS, filters=wanted)
    questions.record(imported.as_answers(lines[lines["signal"].notna()]))
    recorded = questions.recorded()
    return recorded[recorded["row_id"].isin(lines["row_id"])]


def _ask_and_record(questions: OpenQuestions, runner: BackendRunner) -> pd.DataFrame:
    """Return the open rows that have a prompt, with their answers."""
    answers = questions.ask(runner)
    for problem, rows in answers.loc[answers["signal"].isna(), "problem"].value_counts().head(3).items():
        log.warning("%s has no signal for %s: %s", questions.source.id, count(rows, "open row"), problem)
    recorded = questions.recorded()
    return recorded[recorded["prompt"] != ""]


def _with_weights(context: AssetContext, answers: pd.DataFrame, history: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    if answers.empty:
        return answers.assign(weight=0.0)
    result = last_result(context)
    return answers.assign(weight=open_weights(answers, result is None or result.across_subjects, history))


def _blend(context: AssetContext, evaluation_rows: Stored | None, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the forecasts of the last result's blend, or none unless each of its members has answered."""
    result = last_result(context)
    members = result.blend.members if result and result.blend else []
    if not evaluation_rows or not members or not all(member.model in tables for member in members):
        return forecast_file.no_forecasts()
    answers = forecast_file.blended(members, tables, evaluation_rows.table(OPEN_ROWS), context.study.models)
    history = partial(forecast_file.earlier_blend, context.store.root, members)
    return forecast_file.table_of(_with_weights(context, answers, history))


def positions(context: AssetContext, model_id: str, model_forecast: Stored) -> pd.DataFrame:
    """Return a model's lines of forecasts.csv."""
    history = partial(forecast_file.earlier_signals, context.store.root, model_id)
    answers = model_forecast.table()
    return forecast_file.table_of(_with_weights(context, answers, history)) if len(answers) else answers


# Both assets are always made again, since that costs no call once the ledger has every answer.
def model_forecast(
    context: AssetContext, evaluation_rows: Stored, *, questioning: OpenQuestioning | None = None
) -> AssetOutput:
    """The model's answer to each open row, as it is recorded in the ledger."""
    path = context.path("forecast.parquet")
    if not open_row_count(evaluation_rows) or context.model.planted:
        return AssetOutput([write_parquet(path, forecast_file.no_forecasts())], {"dagster/row_count": 0}, retry=True)
    questioning = questioning or OpenQuestioning.of(context, evaluation_rows, Ledger.of(context.store))
    questions, runner = questioning.questions, questioning.runner
    answers = _ask_and_record(questions, runner) if runner else _record_imported(questions, evaluation_rows)
    has_signal = answers["signal"].notna()
    in_time = answers["answered_at"] <= answers["deadline"]
    notes = {
        "dagster/row_count": len(answers),
        "live": int((has_signal & in_time).sum()),
        "late": int((has_signal & ~in_time).sum()),
        "no signal": int((~has_signal).sum()),
        "seal": questions.ledger.seal if questions.ledger.length else "none",
    }
    return AssetOutput([write_parquet(path, answers)], notes, retry=True)


def forecasts(
    context: AssetContext, evaluation_rows: Stored | None, model_forecast: dict[str, Stored | None]
) -> AssetOutput:
    """forecasts.csv: the signals and weights of every model that has answered the open rows, and of their blend."""
    tables = {model_id: positions(context, model_id, stored) for model_id, stored in model_forecast.items() if stored}
    tables = {model_id: table for model_id, table in tables.items() if len(table)}
    table = pd.concat([*tables.values(), _blend(context, evaluation_rows, tables)], ignore_index=True)
    files = [
        write_parquet(context.path("forecasts.parquet"), table),
        write_text(context.store.root / forecast_file.FILE, forecast_file.forecasts_csv(table)),
    ]
    notes = {"dagster/row_count": len(table), "models": ", ".join(table["model"].unique()) or "none"}
    return AssetOutput(files, notes | {"path": str(files[1])}, retry=True)
