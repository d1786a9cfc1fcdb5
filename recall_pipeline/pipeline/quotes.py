"""What a run would ask of each model, found by a few cached probes before anything is spent."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from recall_pipeline.asking import imported
from recall_pipeline.asking.metadata import Planting
from recall_pipeline.asking.questioning import StudyQuestions
from recall_pipeline.asking.questions import as_questions
from recall_pipeline.asking.questions import questions as all_questions
from recall_pipeline.asking.runner import BackendRunner
from recall_pipeline.asking.selection import fitted_to, with_corpora
from recall_pipeline.asking.side_by_side import side_by_side
from recall_pipeline.backends.budget.limits import require_budgets
from recall_pipeline.backends.protocol import Abilities, Quote
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.errors import BudgetExceeded, ModelError
from recall_pipeline.memory.forecaster import forecaster_signal
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.pipeline.asset import AssetContext
from recall_pipeline.pipeline.racing import RaceResult, entrants
from recall_pipeline.pipeline.steps.model_calls import (
    locate_planted_model,
    question_model,
    question_reference,
    race_with,
)
from recall_pipeline.race.budget import is_far_within_budgets
from recall_pipeline.race.rounds import LEADERS
from recall_pipeline.rows.inputs import Inputs, corpus
from recall_pipeline.study.models import Model
from recall_pipeline.study.sources import Source


@dataclass(frozen=True)
class Plan:
    """What a run would ask of one model. `model` is None where it isn't ranked, as for a reference.

    `share` is that of the dates which a race can afford.
    """

    source: Source
    model: Model | None = None
    abilities: Abilities | None = None
    quote: Quote = field(default_factory=Quote)
    note: str = ""
    error: ModelError | None = None
    share: float = 1.0


def _plan_reference(context: AssetContext, plan: Plan, questions: StudyQuestions) -> Plan:
    questioning, reference = question_reference(context, plan.source, questions)
    quote = questioning.runner.backend.quote(questioning.asks())
    return replace(plan, abilities=reference.abilities, quote=quote, note="the reference")


def _plan_model(context: AssetContext, questions: StudyQuestions, race: RaceResult | None) -> Plan:
    planting = Planting()
    is_unplanted = False
    note = ""
    if context.model.recipe:
        taught, folder, planted = locate_planted_model(context, questions.rows)
        if folder.exists():
            planting = planted
        else:
            is_unplanted = True
            note = f"it will first be planted, on {len(taught)} rows, which isn't timed here"
    questioning, metadata = question_model(context, planting, questions, race, signals_only=True)
    if not questioning.scored:
        note = "it is waiting for more clean rows, so it is only tested for memory"
    note = "; ".join(filter(None, [note, questioning.runner.backend.notice()]))
    asks = questioning.asks()
    if is_unplanted:  # The backend is that of its base, whose stored replies are of no use to it.
        quote = Quote(sum(len(ask.prompts) for ask in asks), usd=0)
    else:
        quote = questioning.runner.backend.quote(asks)
    return Plan(metadata.source, questioning.model, metadata.abilities, quote, note, share=race.share if race else 1.0)


def _fill_in(
    context: AssetContext, plan: Plan, inputs: Inputs, questions: StudyQuestions, race: RaceResult | None
) -> Plan:
    """Probe the plan's model, and return the plan with its abilities and its quote."""
    if plan.model is None:
        return _plan_reference(context, plan, questions)
    if kind_of(plan.source).is_imported:
        stated = inputs.cutoffs.get(plan.model.id)
        model = imported.with_stated_cutoff(plan.model, stated, plan.model.id in inputs.live_only)
        return replace(plan, model=model, abilities=imported.ABILITIES, quote=Quote(usd=0))
    return _plan_model(context.for_model(plan.model.id), questions, race)


def require_working_calls(context: AssetContext, model_ids: Sequence[str]) -> None:
    """Import the Python models among these, so that a bad `call` raises InputError before any model is called."""
    for model_id in model_ids:
        source = context.study.models[model_id].source
        if kind_of(source).runs_code:
            context.backend(source)


def _race_needs_no_quote(context: AssetContext, questions: StudyQuestions) -> bool:
    """Return whether a run can't be refused for its budgets, whoever wins. A quote would hold the race to find out."""
    study = context.study
    models = entrants(study)
    has_billed_reference = study.reference is not None and kind_of(study.reference).is_billed
    if study.settings.race is None or has_billed_reference or any(model.discovered for model in models):
        return False
    probed, errors = side_by_side(
        context.sources(model.id for model in models),
        lambda key: question_model(context.for_model(key), Planting(), questions, None, signals_only=True)[0],
        context.interrupted,
    )
    return not errors and is_far_within_budgets(study, probed, study.settings.race.finalists)


def plan_models(
    context: AssetContext, inputs: Inputs, model_ids: Sequence[str], billed_only: bool = False
) -> list[Plan]:
    """Return a plan for each of these models, and for the reference if it isn't one of them.

    A race needs all the models. Where its stored replies don't decide it yet, the plans assume some winners.
    `billed_only` is for a run's check of its budgets, and quotes only what might pass one.
    """
    study = context.study
    if study.settings.race and model_ids:
        model_ids = list(dict.fromkeys([*model_ids, *(model.id for model in entrants(study))]))
    require_working_calls(context, model_ids)
    plans = [Plan(study.models[model_id].source, study.models[model_id]) for model_id in model_ids]
    if plans and study.reference and study.reference.id not in model_ids:
        plans.append(Plan(study.reference))
    if billed_only:
        plans = [each for each in plans if kind_of(each.source).is_billed]
    if not plans:
        return []

    rows = inputs.rows
    corpora = [corpus(study, rows, key) for key in ("is_memorized", "oos_control")]
    table = with_corpora(all_questions(rows, study.settings.recall, study.settings.masked), *corpora)
    questions = StudyQuestions(rows, Panel.of(rows, study.settings.seed), table)

    if billed_only and _race_needs_no_quote(context, questions):
        return plans  # Their quotes are empty.
    race = None
    if study.settings.race:
        race = race_with(context, questions, forecaster_signal(questions.panel, rows["prompt"]), is_a_quote=True)
        # Each model's own probe meets its error again, and of the right kind.
        race = replace(race, failures={})

    by_id = {each.source.id: each for each in plans}
    filled, errors = side_by_side(
        {key: each.source for key, each in by_id.items()},
        lambda key: _fill_in(context, by_id[key], inputs, questions, race),
        context.interrupted,
    )
    return [filled.get(key) or replace(each, error=errors[key]) for key, each in by_id.items()]


def plan_open_rows(context: AssetContext, open_rows: pd.DataFrame, model_ids: Sequence[str]) -> list[Plan]:
    """Return what a forecast would ask of each of these models, in a study where no row has an outcome yet."""
    require_working_calls(context, model_ids)
    questions = as_questions("forecast", open_rows[open_rows["prompt"] != ""], tokens=False)
    plans = []
    for model in (each for each in entrants(context.study) if each.id in model_ids):
        source = fitted_to(model.source, open_rows.assign(target_direction=1))
        try:
            backend = context.backend(source, urgent=True)
            quote = backend.quote(BackendRunner(backend).asks(questions))
            plans.append(Plan(source, None, backend.abilities(), quote, backend.notice()))
        except ModelError as error:
            plans.append(Plan(source, error=error))
    return plans


def require_within_budgets(context: AssetContext, plans: Sequence[Plan]) -> None:
    """Raise BudgetExceeded if a probe did, or if the plans together would pass a provider's budget."""
    for each in plans:
        if isinstance(each.error, BudgetExceeded):
            raise each.error
    quotes = [(each.source, each.quote) for each in plans if kind_of(each.source).is_billed and not each.error]
    try:
        require_budgets(context.store.spending(context.budget_id), quotes)
    except BudgetExceeded as error:
        if context.study.settings.race or len(entrants(context.study)) <= LEADERS:
            raise
        remedy = "Or add [race] to the study, which stops asking the models that fall behind; `check` quotes it."
        raise BudgetExceeded(f"{error} {remedy}") from None
