"""Ask the open rows of several models, for the command line and for `forecast` in Python.

It makes the assets itself: importing Dagster takes longer than a morning's requests, and a deadline may be near.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from recall_pipeline.asking.side_by_side import raise_if_over_budget, side_by_side
from recall_pipeline.backends.budget.limits import require_budgets
from recall_pipeline.backends.protocol import Quote
from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.exits import exit_code, one_line
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.pipeline.asset import AssetContext, materialise
from recall_pipeline.pipeline.failures import is_abandoned
from recall_pipeline.pipeline.graph import evaluation_rows, forecasts, model_forecast
from recall_pipeline.pipeline.quotes import require_working_calls
from recall_pipeline.pipeline.running import chosen_models
from recall_pipeline.pipeline.steps.forward import OpenQuestioning, last_result, open_row_count
from recall_pipeline.results.forecasts import default_models
from recall_pipeline.stamps import Stored


@dataclass(frozen=True)
class Forecasts:
    """`table` is forecasts.csv, and `stored` holds the output of each model that finished. `seal` is None for an empty
    ledger."""

    table: pd.DataFrame
    stored: dict[str, Stored]
    errors: dict[str, ModelError]
    seal: str | None

    @property
    def exit_code(self) -> int:
        return max(map(exit_code, self.errors.values()), default=0)

    @property
    def problems(self) -> list[str]:
        return [f"{model_id}: {one_line(error)}" for model_id, error in self.errors.items()]


def models_to_forecast(context: AssetContext) -> list[str]:
    """Return the models that are asked unless others are named."""
    contexts = {model_id: context.for_model(model_id) for model_id in context.study.models}
    have_forecast = [model_id for model_id, own in contexts.items() if model_forecast.stamp_path(own).exists()]
    chosen = default_models(context.study, last_result(context), have_forecast)
    return [model_id for model_id in chosen if not is_abandoned(contexts[model_id])]


def _chosen(context: AssetContext, named: Sequence[str] | None) -> list[str]:
    model_ids = chosen_models(context, named) if named else models_to_forecast(context)
    for model_id in model_ids:
        if context.study.models[model_id].planted:
            raise InputError(f"{model_id} is a cheat that was planted on purpose, and makes no forecast. Name another.")
    if not model_ids:
        raise InputError(
            f"The last result in {context.store.root} has no model that is ranked or waiting. Name one with --model."
        )
    return model_ids


def forecast_open_rows(context: AssetContext, named: Sequence[str] | None) -> Forecasts:
    """Ask the named models, or else the default ones. All input and every budget is checked before any row is asked."""
    study = context.study
    model_ids = _chosen(context, named)
    require_working_calls(context, model_ids)
    ledger = Ledger.of(context.store)
    rows = materialise(evaluation_rows, context)
    if not open_row_count(rows):
        materialise(forecasts, context)  # Or the file would still hold the last positions.
        raise InputError(
            f"{study.file(study.settings.rows or study.path.name)} has no open row. Add rows with a blank outcome, "
            "as `recall-pipeline rows --open` does."
        )

    def prepare(model_id: str) -> tuple[OpenQuestioning, Quote]:
        questioning = OpenQuestioning.of(context.for_model(model_id), rows, ledger)
        return questioning, questioning.quote()

    prepared, errors = side_by_side(context.sources(model_ids), prepare, context.interrupted)
    raise_if_over_budget(errors)
    quotes = [(study.models[model_id].source, quote) for model_id, (_, quote) in prepared.items()]
    require_budgets(context.store.spending(context.budget_id), quotes)

    def ask(model_id: str) -> Stored:
        return materialise(model_forecast, context.for_model(model_id), questioning=prepared[model_id][0])

    stored, later_errors = side_by_side(context.sources(prepared), ask, context.interrupted)
    errors |= later_errors
    return Forecasts(materialise(forecasts, context).table(), stored, errors, ledger.seal if ledger.length else None)
