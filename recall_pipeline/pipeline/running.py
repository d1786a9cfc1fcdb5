"""Bring a study's output folder up to date, for the command line, for Python and for the job update_study."""

import logging
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from recall_pipeline.backends.registry import kind_of
from recall_pipeline.errors import InputError, ModelError, require_extra
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.leaks.trial_record import read_trials
from recall_pipeline.locations import celery_broker
from recall_pipeline.pipeline import failures
from recall_pipeline.pipeline.asset import AssetContext, Snapshot, materialise
from recall_pipeline.pipeline.graph import evaluation_rows, is_published, model_answers, model_evaluation, report, top3
from recall_pipeline.pipeline.quotes import plan_models, require_within_budgets
from recall_pipeline.pipeline.steps.shared_inputs import search_for_hindsight
from recall_pipeline.pipeline.workload import Workload
from recall_pipeline.report.formatting import count
from recall_pipeline.results.types import Result
from recall_pipeline.rows.imported.predictions import AnswerFile
from recall_pipeline.rows.inputs import Inputs, checked_inputs
from recall_pipeline.stamps import Stored
from recall_pipeline.store import Store, read_json_if_any
from recall_pipeline.study.load import Overrides, load_study

log = logging.getLogger(__name__)

# Runs the shared inputs, the workload's models and the ranking. Returns why each model failed, of those that did.
Launch = Callable[[AssetContext, Workload], dict[str, failures.Problem]]


@contextmanager
def context_with_budget(study: Path, out: Path, overrides: Overrides) -> Iterator[AssetContext]:
    """Load a study, and yield a context with budgets of its own. Their count is dropped when the block ends."""
    store = Store.at(out, trial=bool(overrides.limit))
    context = AssetContext(load_study(study, store, overrides), store, budget_id=uuid.uuid4().hex)
    try:
        yield context
    finally:
        shutil.rmtree(store.spending(context.budget_id), ignore_errors=True)


def chosen_models(context: AssetContext, named: Sequence[str] | None) -> list[str]:
    """Return the named models, or else all. A discovered model that proved unusable is tried again only by name."""
    models = context.study.models
    if not named:
        return [model_id for model_id in models if not failures.is_abandoned(context.for_model(model_id))]
    for model_id in named:
        if model_id not in models:
            raise InputError(
                f"{context.study.path} has no model {model_id!r} for this run. Choose from: {', '.join(models)}."
            )
    return list(dict.fromkeys(named))


def needs_run(snapshot: Snapshot, model_id: str) -> bool:
    """Return whether the model is unfinished, and not abandoned."""
    if snapshot.is_finished(model_evaluation, model_id):
        return False
    return not failures.is_abandoned(snapshot.context.for_model(model_id))


@contextmanager
def exclusive_access(store: Store) -> Iterator[None]:
    """Hold the folder's command lock, so that one command at a time writes there and ends with its own result."""
    lock = store.command_lock()
    try:
        lock.acquire(timeout=2)
    except Timeout:
        log.info("Waiting for another run that is writing to %s", store.root)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _models_to_run(context: AssetContext, model_ids: Sequence[str], run_all: bool) -> list[str] | None:
    """Return the models that need a run, or None if not even the ranking does."""
    read_json_if_any(context.store.root / "result.json", dict)  # Refuses the folder of a later release.
    if run_all:
        return list(model_ids)
    snapshot = Snapshot(context)
    due = [model_id for model_id in model_ids if not snapshot.is_finished(model_evaluation, model_id)]
    if not due and is_published(snapshot):
        return None
    return due


def _prepare(context: AssetContext, inputs: Inputs, due: Sequence[str]) -> Workload:
    """Check the budgets before anything is spent, and then store the inputs, so that no step reads them again."""
    study = context.study
    log.info("%s: %s, %s", study.path, count(len(inputs.rows), "row"), count(len(study.models), "model"))
    kinds = {model_id: kind_of(model.source) for model_id, model in study.models.items()}
    if due and not celery_broker() and all(kind.has_weights for kind in kinds.values()):
        require_extra("local", "torch", "transformers")
    for line in inputs.advice:
        log.info("Note: %s", line)
    hindsight = search_for_hindsight(inputs)

    snapshot = Snapshot(context)
    to_ask = [model_id for model_id in due if not snapshot.is_finished(model_answers, model_id)]
    plans = plan_models(context, inputs, to_ask, billed_only=True)
    require_within_budgets(context, plans)
    if plans and plans[0].share < 1:
        log.info(
            "The budget allows the race only about %.0f%% of the dates. `check` says what those can detect.",
            100 * plans[0].share,
        )
    for each in plans:
        if each.error and each.model:
            failures.record(context.for_model(each.model.id), each.error, str(each.error))
    materialise(evaluation_rows, context, already_read=(inputs, hindsight))

    seconds = {model_id: 0.0 for model_id in due if kinds[model_id].is_remote}
    seconds |= {each.source.id: each.quote.seconds for each in plans}
    return Workload(list(due), seconds, len(inputs.rows))


def _ranking(context: AssetContext) -> Stored | None:
    """Return the current ranking. It is made again if a `forecast`, which waits for no run, has just outdated it."""
    snapshot = Snapshot(context)
    if snapshot.current(top3) is None and context.store.ledger.exists() and snapshot.current(evaluation_rows):
        ranking = materialise(top3, context)
        materialise(report, context)
        return ranking
    return snapshot.current(top3)


def bring_up_to_date(
    context: AssetContext,
    model_ids: Sequence[str],
    launch: Launch,
    files: dict[Path, AnswerFile] | None = None,
    run_all: bool = False,
    rows_from_asset: bool = False,
) -> tuple[Result, int]:
    """Run what is outdated. Return the result, and the highest exit code of any model that failed.

    `files` holds files of answers that are already read. With `run_all`, current models are run too, which costs no
    call and brings Dagster's history up to date. Rows that come from an asset can't be checked or quoted beforehand.
    """
    exit_code = 0
    inputs = None
    if _models_to_run(context, model_ids, run_all) is not None:
        if not rows_from_asset:
            inputs = checked_inputs(context.study, files)  # Bad input is refused before the folder is touched.
        Ledger.of(context.store)  # So is a broken ledger or record of trials, before any model is called.
        read_trials(context.store)
    with exclusive_access(context.store):
        # Another command may have written to the folder while this one waited.
        due = _models_to_run(context, model_ids, run_all)
        if due is None:
            log.info("Nothing has changed since the last run.")
        else:
            if rows_from_asset:
                workload = Workload(due)
            else:
                workload = _prepare(context, inputs or checked_inputs(context.study, files), due)
            del inputs  # They may be large.
            for model_id, problem in launch(context, workload).items():
                log.warning("%s: %s", model_id, problem.message)
                if not failures.is_abandoned(context.for_model(model_id)):
                    exit_code = max(exit_code, problem.exit_code)
        ranking = _ranking(context)
        if ranking is None:
            raise ModelError(
                f"The study changed, or another wrote to {context.store.root}, during this run. Run again."
            )
        return ranking.value(Result), exit_code
