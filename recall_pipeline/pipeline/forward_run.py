"""Ask the open rows of several models, for the command line, for `forecast` in Python and for update_study.

It makes the assets itself: importing Dagster takes longer than a morning's requests, and a deadline may be near.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from recall_pipeline.asking.side_by_side import raise_if_over_budget, side_by_side
from recall_pipeline.backends.budget.limits import require_budgets
from recall_pipeline.backends.protocol import Quote
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.errors import InputError
from recall_pipeline.exits import exit_code, one_line
from recall_pipeline.forward.ledger import Ledger, checked_seal
from recall_pipeline.forward.morning import Morning
from recall_pipeline.forward.open_questions import OutOfTime
from recall_pipeline.pipeline.asset import AssetContext, NotReady, Snapshot, materialise
from recall_pipeline.pipeline.graph import evaluation_rows, forecasts, model_forecast
from recall_pipeline.pipeline.running import chosen_models, context_with_budget
from recall_pipeline.pipeline.steps.forward import Answered, OpenQuestioning, ask_open_rows, open_row_count, study_rows
from recall_pipeline.pipeline.steps.positions import (
    MORNING,
    models_to_forecast,
    withdraw_expired_weights,
    withdraw_weights,
)
from recall_pipeline.stamps import Stored
from recall_pipeline.store import Store
from recall_pipeline.study.load import Overrides


@dataclass(frozen=True)
class Forecasts:
    """`table` is forecasts.csv. Only the problems of the models that were `asked` are this command's."""

    morning: Morning
    table: pd.DataFrame
    asked: list[str]
    is_new_ledger: bool = False

    @property
    def _failures(self) -> list[tuple[str, int]]:
        morning = self.morning
        failed = [model for model in morning.models if model.problem and model.model in self.asked]
        found = [(f"{model.model}: {model.problem}", model.exit_code) for model in failed]
        return [*found, (morning.problem, morning.exit_code)] if morning.problem else found

    @property
    def problems(self) -> list[str]:
        return [problem for problem, _ in self._failures]

    @property
    def exit_code(self) -> int:
        return max((code for _, code in self._failures), default=0)


@contextmanager
def no_weights_on_error(store: Store) -> Iterator[None]:
    """Leave forecasts.csv with no weight if the block fails, and with no expired one if the process is killed."""
    try:
        withdraw_expired_weights(store)
        yield
    except Exception as error:
        with suppress(OSError):
            withdraw_weights(store, one_line(error), exit_code(error))
        raise


def _named_models(context: AssetContext, named: Sequence[str]) -> list[str]:
    model_ids = chosen_models(context, named)
    for model_id in model_ids:
        if context.study.models[model_id].planted:
            raise InputError(f"{model_id} is a cheat that was planted on purpose, and makes no forecast. Name another.")
    return model_ids


def _default_models(context: AssetContext) -> list[str]:
    model_ids = models_to_forecast(context)
    if not model_ids:
        raise InputError(
            f"The last result in {context.store.root} has no model that is ranked or waiting. Name one with --model."
        )
    return model_ids


def forecast_model(context: AssetContext) -> Stored:
    """Make one model's `model_forecast`. If the model fails, `forecasts` is made before its error is raised.

    The model is asked outside the asset's lock, so that the others' positions never wait for it.
    """
    with no_weights_on_error(context.store):
        rows = Snapshot(context).current(evaluation_rows)
        if rows is None:
            raise NotReady("model_forecast needs evaluation_rows, which is missing or outdated. Materialise it first.")
        answered = ask_open_rows(context, rows)
        stored = _store_answers(context, rows, answered)
    if answered.error:
        morning = materialise(forecasts, context).value(Morning, MORNING)
        has_book = any(model.model == context.model_id and not model.problem for model in morning.models)
        if not (answered.attempt.is_time_up and has_book):
            raise answered.error
    return stored


def _store_answers(context: AssetContext, rows: Stored, answered: Answered) -> Stored:
    current = Snapshot(context).current(evaluation_rows)
    if current is None or current.version != rows.version:
        raise NotReady("The rows changed while they were being asked. The answers are recorded; forecast again.")
    return materialise(model_forecast, context, answered=answered)


def ask_models(context: AssetContext, model_ids: Sequence[str], rows: Stored, ledger: Ledger) -> Forecasts:
    """Ask these models. Every budget is checked first, and forecasts.csv is written as each model finishes."""
    sources, is_new_ledger = context.sources(model_ids), not ledger.length
    study_rows(context, rows)  # Or each model's thread would read a copy of its own.

    def prepare(model_id: str) -> tuple[OpenQuestioning, Quote]:
        questioning = OpenQuestioning.of(context.for_model(model_id), rows, ledger)
        return questioning, questioning.quote()

    prepared, errors = side_by_side(sources, prepare, context.interrupted)
    if errors:
        raise next(iter(errors.values()))
    raise_if_over_budget({key: each.error for key, (each, _) in prepared.items() if each.error})
    quotes = [(sources[model_id], quote) for model_id, (_, quote) in prepared.items()]
    require_budgets(context.store.spending(context.budget_id), quotes)

    # Those that take turns get an equal share of the time, so that one which hangs leaves the others theirs.
    in_turn = [key for key, (each, _) in prepared.items() if each.runner and not kind_of(sources[key]).is_remote]

    def ask(model_id: str, share: float, is_last_turn: bool = True) -> Answered:
        answered = prepared[model_id][0].ask(share, is_last_turn)
        _store_answers(context.for_model(model_id), rows, answered)
        materialise(forecasts, context)
        return answered

    def first_turn(model_id: str) -> Answered:
        if model_id in in_turn and len(in_turn) > 1:
            return ask(model_id, 1 / len(in_turn), is_last_turn=False)
        return ask(model_id, 1.0)

    answered, _ = side_by_side(sources, first_turn, context.interrupted)
    cut_short = [key for key in in_turn if len(in_turn) > 1 and isinstance(answered[key].error, OutOfTime)]
    for place, model_id in enumerate(cut_short):
        ask(model_id, 1 / (len(cut_short) - place))
    stored = forecasts.last(context) or materialise(forecasts, context)
    morning = stored.value(Morning, MORNING)
    return Forecasts(morning, stored.table(), list(model_ids), is_new_ledger and ledger.length > 0)


def forecast_study(study: Path, out: Path, named: Sequence[str] | None, seal: str | None = None) -> Forecasts:
    """Ask the named models, or else the default ones, once all the input is checked.

    With a `seal`, nothing is asked unless the ledger holds it.
    """
    with ExitStack() as stack:
        with no_weights_on_error(Store.at(out)):
            context = stack.enter_context(context_with_budget(study, out, Overrides()))
        # A mistyped option says nothing against the weights that are already written.
        model_ids = _named_models(context, named) if named else None
        seal = None if seal is None else checked_seal(seal)
        stack.enter_context(no_weights_on_error(context.store))
        ledger = Ledger.of(context.store)
        if seal is not None:
            ledger.require_seal(seal)
        model_ids = model_ids or _default_models(context)
        rows = materialise(evaluation_rows, context, ledger=ledger)
        if not open_row_count(rows):
            materialise(forecasts, context)  # Or the file would still list the last open rows.
            raise InputError(
                f"{context.study.file(context.study.settings.rows or study.name)} has no open row. Add rows with a "
                "blank outcome, as `recall-pipeline rows --open` does."
            )
        found = ask_models(context, model_ids, rows, ledger)
    not_asked = {key: "not named" if named else reason for key, reason in found.morning.not_asked.items()}
    return replace(found, morning=replace(found.morning, not_asked=not_asked))
