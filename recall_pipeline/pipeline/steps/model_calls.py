"""The assets that call a model. Each has a version of its own, since making one again can be costly."""

import logging
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recall_pipeline.asking import imported
from recall_pipeline.asking.answer_table import KEY, to_ask_again
from recall_pipeline.asking.metadata import ANSWER_METADATA, AnswerMetadata, Planting, Reference
from recall_pipeline.asking.questioning import ModelQuestioning, ReferenceQuestioning, StudyQuestions
from recall_pipeline.asking.runner import SIGNAL_COLUMNS, BackendRunner
from recall_pipeline.asking.selection import fitted_to, with_corpora, with_rows_exposed
from recall_pipeline.asking.taught_rows import plant, planted_folder, rows_to_teach
from recall_pipeline.backends.protocol import Backend
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.errors import BudgetExceeded, ModelError, Stopped
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.mia.features import CORE_FEATURES
from recall_pipeline.pipeline.asset import AssetContext, AssetOutput
from recall_pipeline.pipeline.dependencies import identity
from recall_pipeline.pipeline.racing import RaceResult, hold_race
from recall_pipeline.pipeline.steps.shared_inputs import forecast_for, rows_and_panel, stored_rows
from recall_pipeline.report.formatting import count, dollars
from recall_pipeline.results import migrations
from recall_pipeline.rows.inputs import RowNotes
from recall_pipeline.stamps import Stored
from recall_pipeline.store import digest, read_json, write_json, write_parquet
from recall_pipeline.study.models import PLANTED_RECORD, PlantedRecord
from recall_pipeline.study.sources import Source

log = logging.getLogger(__name__)
# Raise one with any change to what its asset writes from the same inputs.
REFERENCE_VERSION = "3"
PLANTING_VERSION = "1"
ANSWERS_VERSION = "4"

LIKELIHOODS = "likelihoods.parquet"
REFERENCE = "reference.json"


@lru_cache(maxsize=1)
def _read_questions(seed: int, evaluation_rows: Stored, *tables: Stored) -> StudyQuestions:
    rows, panel = stored_rows(evaluation_rows, seed)
    assert panel is not None, "there would be no questions"
    return StudyQuestions(rows, panel, with_corpora(*(each.table() for each in tables)))


def _study_questions(context: AssetContext, evaluation_rows: Stored, *tables: Stored) -> StudyQuestions:
    """Load the rows, and join `tables`, which are the questions and then the corpora. All models share the result."""
    return _read_questions(context.study.settings.seed, evaluation_rows, *tables)


def _parsing_version(code_version: str, source: Source, backend: Backend) -> str:
    """Return a hash of all that decides how replies become a table. While it holds, the last table is reused."""
    return digest(code_version, identity(source), backend.abilities())


def question_reference(
    context: AssetContext, source: Source, questions: StudyQuestions
) -> tuple[ReferenceQuestioning, Reference]:
    """Open and probe the reference model. Return it ready to be asked, and what is stored about it."""
    source = fitted_to(source, questions.rows)
    backend = context.backend(source)
    version = _parsing_version(REFERENCE_VERSION, source, backend)
    last = context.for_model(None).last_output("reference_features")
    known = None
    if last and last.value(Reference, REFERENCE).reading == version:
        known = last.table()
    questioning = ReferenceQuestioning(BackendRunner(backend, known), questions)
    return questioning, Reference(source, backend.abilities(), reading=version)


def reference_features(
    context: AssetContext, evaluation_rows: Stored, questions: Stored, control_corpus: Stored, memorized_corpus: Stored
) -> AssetOutput:
    """The reference model's loss on every scored prompt. If it fails, the models go on without `ref_delta`."""
    source = context.study.reference
    table = pd.DataFrame(columns=[*KEY, "loss"])
    reference = Reference()
    if source:
        asked = _study_questions(context, evaluation_rows, questions, memorized_corpus, control_corpus)
        try:
            questioning, reference = question_reference(context, source, asked)
            table = questioning.answers()
        except (Stopped, BudgetExceeded):
            raise
        except ModelError as error:
            log.warning("The reference %s failed, so there is no ref_delta: %s", source.id, error)
            reference = Reference(fitted_to(source, asked.rows), problem=str(error))
    files = [
        write_parquet(context.path("reference_features.parquet"), table),
        write_json(context.path(REFERENCE), reference),
    ]
    notes = {"dagster/row_count": len(table), "reference": source.id if source else "none"}
    if reference.problem:
        return AssetOutput(files, notes | {"failed": reference.problem}, retry=True)
    return AssetOutput(files, notes, retry=not table.empty and to_ask_again(table) > 0)


def locate_planted_model(context: AssetContext, rows: pd.DataFrame) -> tuple[pd.DataFrame, Path, Planting]:
    """For a model with `plant`, return the rows to teach, the copy's folder (built or not), and the record of both."""
    taught = rows_to_teach(rows, context.model)
    folder = planted_folder(context.store, taught, context.model)
    migrations.rename_planted_folder(context.store, taught, context.model, folder)
    return taught, folder, Planting(folder.relative_to(context.store.cache).as_posix(), taught["row_id"].tolist())


def planted_model(context: AssetContext, evaluation_rows: Stored) -> AssetOutput:
    """For a model with `plant`, a copy that is taught some old answers, built once. For any other, nothing."""
    model = context.model
    planting = Planting()
    files = []
    if model.recipe:
        rows, _ = rows_and_panel(context, evaluation_rows)
        taught, folder, planting = locate_planted_model(context, rows)
        with context.store.lock(folder.name):
            if not folder.exists():
                plant(taught, model, folder)
        files.append(folder / PLANTED_RECORD)
    elif model.source.folder and model.planted:
        planting = Planting(row_ids=read_json(model.source.folder / PLANTED_RECORD, PlantedRecord).row_ids)
    main_file = write_json(context.path("planting.json"), planting)
    return AssetOutput([main_file, *files], {"rows taught": len(planting.row_ids)})


def _with_likelihoods(model_answers: Stored) -> pd.DataFrame:
    table, likelihoods = model_answers.table(), model_answers.table(LIKELIHOODS)
    if table[KEY].equals(likelihoods[KEY]):
        return table.assign(**likelihoods[list(CORE_FEATURES)])
    return table.merge(likelihoods, how="left")


def question_model(
    context: AssetContext, planting: Planting, questions: StudyQuestions, race: RaceResult | None, signals_only: bool
) -> tuple[ModelQuestioning, AnswerMetadata]:
    """Open and probe the context's model. Return it ready to be asked, and what is stored about it.

    `signals_only` is for a race or a quote, which need neither the replies nor the features.
    """
    source = fitted_to(context.model.source, questions.rows)
    opened = planting.applied_to(source, context.store.cache)
    backend = context.backend(opened)
    version = _parsing_version(ANSWERS_VERSION, opened, backend)
    last = context.last_output("model_answers")
    known = None
    if last and last.value(AnswerMetadata, ANSWER_METADATA).reading == version:
        known = last.table(columns=["question", *SIGNAL_COLUMNS]) if signals_only else _with_likelihoods(last)
    runner = BackendRunner(backend, known, signals_only=signals_only)
    questioning = ModelQuestioning.of(runner, questions, context.model, context.study)
    if race:
        questioning = race.applied_to(questioning)
    model = questioning.model
    metadata = AnswerMetadata(
        planting.applied_to(source),
        backend.abilities(),
        model.cutoff,
        model.cutoff_basis,
        questioning.scored,
        version,
        model.released,
        questioning.place,
        model.live_only,
    )
    return questioning, metadata


def race_with(
    context: AssetContext, questions: StudyQuestions, forecast: np.ndarray, is_a_quote: bool = False
) -> RaceResult:
    """Hold the study's race. `forecast` is the signal of the forecaster with no language model."""

    def prepare(own: AssetContext) -> ModelQuestioning:
        return question_model(own, Planting(), questions, None, signals_only=True)[0]

    return hold_race(context, prepare, Backtest(questions.panel, forecast), is_a_quote)


def place_in_race(stored: Stored, model_id: str) -> list[Any]:
    """Return all in race.json that bears on what one model is asked."""
    result = stored.value(RaceResult)
    return [result.share, result.places.get(model_id), result.failures.get(model_id)]


def race(
    context: AssetContext,
    evaluation_rows: Stored,
    questions: Stored,
    control_corpus: Stored,
    memorized_corpus: Stored,
    control_forecast: Stored,
) -> AssetOutput:
    """With `[race]`, which models are asked which dates. It asks them in rounds, and stops those that fall behind."""
    if context.study.settings.race is None:
        return AssetOutput([write_json(context.path("race.json"), RaceResult())], {"race": "The study has none."})
    asked = _study_questions(context, evaluation_rows, questions, memorized_corpus, control_corpus)
    result = race_with(context, asked, forecast_for(asked.rows, control_forecast))
    notes = {
        role: ", ".join(key for key, place in result.places.items() if place.role == role) or "none"
        for role in ("leader", "finalist", "eliminated")
    }
    notes |= {"failed": ", ".join(result.failures) or "none", "share of the dates": f"{result.share:.0%}"}
    return AssetOutput([write_json(context.path("race.json"), result)], notes, retry=result.retry)


def _imported_answers(context: AssetContext, evaluation_rows: Stored) -> tuple[pd.DataFrame, AnswerMetadata]:
    notes, model = evaluation_rows.value(RowNotes, "rows.json"), context.model
    model = imported.with_stated_cutoff(model, notes.cutoffs.get(model.id), model.id in notes.live_only)
    model = with_rows_exposed(model, rows_and_panel(context, evaluation_rows)[1])
    lines = evaluation_rows.table("imported_answers.parquet", filters=[("model", "=", model.id)])
    source = model.source.with_file_name_only()
    metadata = AnswerMetadata(
        source,
        imported.ABILITIES,
        model.cutoff,
        model.cutoff_basis,
        scored=True,
        reading="",
        released=model.released,
        live_only=model.live_only,
    )
    return imported.as_answers(lines), metadata


def model_answers(
    context: AssetContext,
    evaluation_rows: Stored,
    questions: Stored,
    control_corpus: Stored,
    memorized_corpus: Stored,
    race: Stored,
    planted_model: Stored,
) -> AssetOutput:
    """The model's answer to each question, and how likely it found each prompt. Only new questions cost a call."""
    model = context.model
    if kind_of(model.source).is_imported:
        table, metadata = _imported_answers(context, evaluation_rows)
        likelihoods = pd.DataFrame(columns=[*KEY, *CORE_FEATURES])
    else:
        asked = _study_questions(context, evaluation_rows, questions, memorized_corpus, control_corpus)
        planting, result = planted_model.value(Planting), race.value(RaceResult)
        questioning, metadata = question_model(context, planting, asked, result, signals_only=False)
        table = questioning.answers()
        likelihoods = table.loc[table["loss"].notna(), [*KEY, *CORE_FEATURES]]
        table = table.drop(columns=list(CORE_FEATURES))
        table.insert(0, "model", model.id)
    files = [
        write_parquet(context.path("answers.parquet"), table),
        write_parquet(context.path(LIKELIHOODS), likelihoods),
        write_json(context.path(ANSWER_METADATA), metadata),
    ]
    refused = to_ask_again(table)
    if refused:
        who = "its function failed on" if kind_of(model.source).runs_code else "the server refused"
        log.warning("%s: %s %s. Each later run asks once more.", model.id, who, count(refused, "question"))
    notes = {
        "dagster/row_count": len(table),
        "answered as": metadata.abilities.answered_as or model.source.name,
        "cutoff": f"{metadata.cutoff} ({metadata.cutoff_basis})",
        "evidence": metadata.abilities.evidence,
        "abilities": metadata.abilities.detail,
        "refused": refused,
        "cost": dollars(table["cost_usd"].sum() if table["cost_usd"].notna().any() else None),
    }
    return AssetOutput(files, notes, retry=refused > 0)
