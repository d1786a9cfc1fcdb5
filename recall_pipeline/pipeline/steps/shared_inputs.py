"""The assets that all models share."""

import logging
from functools import lru_cache
from typing import Any

import pandas as pd

from recall_pipeline.asking.questions import questions as all_questions
from recall_pipeline.forward.kept_rows import update_kept_rows, with_kept_outcomes
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.matching import StudyRows
from recall_pipeline.leaks.findings import Hindsight
from recall_pipeline.leaks.hindsight import hindsight_in, warning_lines
from recall_pipeline.leaks.trial_record import start_record
from recall_pipeline.memory.forecaster import forecaster_signal
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.pipeline.asset import AssetContext, AssetOutput
from recall_pipeline.results import migrations
from recall_pipeline.rows.carried import write_carried
from recall_pipeline.rows.ids import positions_of
from recall_pipeline.rows.imported.imported_answers import write_imported
from recall_pipeline.rows.inputs import (
    Inputs,
    RowNotes,
    corpus,
    read_inputs,
    require_outcomes,
)
from recall_pipeline.stamps import Check, Stored
from recall_pipeline.store import write_json, write_parquet
from recall_pipeline.text import printable

log = logging.getLogger(__name__)
OPEN_ROWS = "open_rows.parquet"
IMPORTED_OPEN_ANSWERS = "imported_open_answers.parquet"
HINDSIGHT = "hindsight.json"
CARRIED = "carried_columns.parquet"


@lru_cache(maxsize=1)
def stored_rows(evaluation_rows: Stored, seed: int) -> tuple[pd.DataFrame, Panel | None]:
    """Return the rows, and their panel if any has an outcome. They stay in memory, since most steps read them."""
    rows = evaluation_rows.table()
    return rows, None if rows.empty else Panel.of(rows, seed)


def rows_and_panel(context: AssetContext, evaluation_rows: Stored) -> tuple[pd.DataFrame, Panel]:
    """Return the rows and their panel, or raise InputError if all the study's rows are open."""
    rows, panel = stored_rows(evaluation_rows, context.study.settings.seed)
    require_outcomes(context.study, rows)
    assert panel is not None
    return rows, panel


def exposures_for(context: AssetContext, evaluation_rows: Stored) -> pd.DataFrame:
    """Return the study's `factors` and `groups` for each of the rows, in their order.

    A factor is a float column with NaN for a blank, and the groups are text with '' for a blank.
    """
    settings = context.study.settings
    if not settings.exposure_names:
        return pd.DataFrame(index=rows_and_panel(context, evaluation_rows)[0].index)
    exposures = evaluation_rows.table("exposures.parquet")
    return exposures.astype({settings.groups: "str"}) if settings.groups else exposures


def forecast_for(rows: pd.DataFrame, control_forecast: Stored) -> Any:
    """Return the control forecaster's signal for each of these rows."""
    table = control_forecast.table()
    return table["signal"].to_numpy(float)[positions_of(rows["row_id"], table["row_id"])]


def search_for_hindsight(inputs: Inputs) -> Hindsight:
    """Search the prompts, and warn of any leak. It needs no model, so it is done before any is called."""
    hindsight = hindsight_in(inputs)
    for line in warning_lines(hindsight):
        log.warning("%s", printable(line))
    return hindsight


def evaluation_rows(
    context: AssetContext,
    *,
    rows: pd.DataFrame | None = None,
    already_read: tuple[Inputs, Hindsight] | None = None,
    ledger: Ledger | None = None,
) -> AssetOutput:
    """The study's dated questions and their outcomes, as read and checked, with any imported answers."""
    if already_read:
        inputs, hindsight = already_read
    else:
        inputs = read_inputs(context.study, rows)
        hindsight = search_for_hindsight(inputs)
    if context.store.ledger.exists():
        study, sources = context.study, context.sources(context.study.models).values()
        present = StudyRows.of(inputs.rows, inputs.open_rows, study.settings.timezone)
        inputs = with_kept_outcomes(inputs, update_kept_rows(ledger or Ledger.of(context.store), present, sources))
    start_record(context.store, context.path("evaluation_rows.parquet"), inputs.rows)
    migrations.write_guard_files(context.store)
    files = [
        write_parquet(context.path("evaluation_rows.parquet"), inputs.rows),
        write_parquet(context.path(OPEN_ROWS), inputs.open_rows),
        write_imported(context.path("imported_answers.parquet"), inputs.imported),
        write_imported(context.path(IMPORTED_OPEN_ANSWERS), inputs.imported_open),
        write_parquet(context.path("exposures.parquet"), inputs.exposures),
        write_json(context.path(HINDSIGHT), hindsight),
        write_carried(context.path(CARRIED), inputs.carried),
        write_json(context.path("rows.json"), RowNotes(inputs.cutoffs, inputs.advice, inputs.live_only)),
    ]
    notes = {"dagster/row_count": len(inputs.rows), "dates": inputs.rows["date"].nunique()}
    notes |= {"open rows": len(inputs.open_rows), "advice": " ".join(inputs.advice) or "none"}
    evidence = " ".join(leak.evidence for leak in hindsight.leaks)
    no_evidence = "No prompt seems to know its outcome." if hindsight.searched else "There are no prompts to search."
    return AssetOutput(files, notes, {"no_hindsight": Check(not evidence, evidence or no_evidence, grave=True)})


def _corpus(context: AssetContext, evaluation_rows: Stored, key: str, name: str) -> AssetOutput:
    table = corpus(context.study, rows_and_panel(context, evaluation_rows)[0], key)
    notes = {"dagster/row_count": len(table), "from": getattr(context.study.settings, key) or "the study's rows"}
    return AssetOutput([write_parquet(context.path(f"{name}.parquet"), table)], notes)


def control_corpus(context: AssetContext, evaluation_rows: Stored) -> AssetOutput:
    """Prompts that a model cannot have seen: `oos_control`, or else the rows after each model's cutoff."""
    return _corpus(context, evaluation_rows, "oos_control", "control_corpus")


def memorized_corpus(context: AssetContext, evaluation_rows: Stored) -> AssetOutput:
    """Prompts that a model may have seen: `is_memorized`, or else the rows up to each model's cutoff."""
    return _corpus(context, evaluation_rows, "is_memorized", "memorized_corpus")


def questions(context: AssetContext, evaluation_rows: Stored) -> AssetOutput:
    """Each way of asking about a row: as it is, masked, and by its subject and dates alone."""
    settings = context.study.settings
    table = all_questions(rows_and_panel(context, evaluation_rows)[0], settings.recall, settings.masked)
    notes = {"dagster/row_count": len(table), **{str(arm): int(n) for arm, n in table["arm"].value_counts().items()}}
    return AssetOutput([write_parquet(context.path("questions.parquet"), table)], notes)


def control_forecast(context: AssetContext, evaluation_rows: Stored) -> AssetOutput:
    """The signal of a forecaster with no language model in it, which shows when a period was easier."""
    rows, panel = rows_and_panel(context, evaluation_rows)
    table = rows[["row_id"]].assign(signal=forecaster_signal(panel, rows["prompt"]))
    return AssetOutput(
        [write_parquet(context.path("control_forecast.parquet"), table)], {"dagster/row_count": len(table)}
    )
