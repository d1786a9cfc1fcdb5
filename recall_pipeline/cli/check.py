"""recall-pipeline check"""

import datetime as dt
from argparse import Namespace
from collections import defaultdict
from dataclasses import replace

from recall_pipeline.asking.selection import minimums
from recall_pipeline.backends.progress import duration
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.leaks.hindsight import hindsight_in, warning_lines
from recall_pipeline.locations import out_path, study_path
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.pipeline.asset import AssetContext
from recall_pipeline.pipeline.quotes import Plan, plan_models, plan_open_rows, require_within_budgets
from recall_pipeline.pipeline.racing import entrants
from recall_pipeline.pipeline.running import chosen_models, context_with_budget
from recall_pipeline.race.rounds import LEADERS
from recall_pipeline.ranking.comparison import detectable_ic
from recall_pipeline.report.formatting import count, dollars, listed
from recall_pipeline.report.terminal import table
from recall_pipeline.rows.advice import FEW_DATES
from recall_pipeline.rows.inputs import Inputs, checked_inputs
from recall_pipeline.rows.sampling import date_keys
from recall_pipeline.study.entries import LIVE
from recall_pipeline.study.load import Overrides
from recall_pipeline.study.settings import Race
from recall_pipeline.study.study import Study
from recall_pipeline.text import printable


def main(options: Namespace) -> int:
    with context_with_budget(
        study_path(options.study), out_path(options.out), Overrides(limit=options.limit)
    ) as context:
        study = context.study
        model_ids = chosen_models(context, options.model)
        inputs = checked_inputs(study, needs_outcomes=False)
        rows = count(len(inputs.open_rows), "open row") if inputs.rows.empty else count(len(inputs.rows), "row")
        print(printable(f"{study.path} is valid: {rows}, {count(len(study.models), 'model')}."))
        for line in inputs.advice:
            print(printable(f"Note: {line}"))
        for line in warning_lines(hindsight_in(inputs)):
            print(printable(line))
        if inputs.rows.empty:
            print("No row has an outcome yet, so `run` has nothing to score.")
            plans = plan_open_rows(context, inputs.open_rows, model_ids)
            _print_plans(study, None, plans, "A forecast")
        else:
            plans = plan_models(context, inputs, model_ids)
            _print_plans(study, Panel.of(inputs.rows), plans, "The race" if study.settings.race else "A run")
            _print_race(context, inputs, plans)
        require_within_budgets(context, plans)
    return 1 if any(each.error for each in plans) else 0


def _is_untimed(plan: Plan) -> bool:
    """Return whether this is a Python model that has calls to make, and has made none to time them by."""
    return kind_of(plan.source).runs_code and plan.quote.calls > 0 and not plan.quote.seconds


def _line(panel: Panel | None, plan: Plan) -> list[str]:
    """Return one model's cells in the table."""
    clean = ["", ""]
    if plan.model and plan.model.live_only:
        clean = [LIVE, ""]
    elif panel is not None and plan.model and plan.model.cutoff != dt.date.max:
        clean = [str(plan.model.cutoff), str(panel.timeline.clean(plan.model.cutoff).sum())]
    if plan.abilities is None:
        return [plan.source.id, *clean, "failed", "", "", "", "", ""]
    quote = plan.quote
    kind = kind_of(plan.source)
    tokens = f"{quote.input_tokens:,} in, {quote.output_tokens:,} out" if kind.is_remote else ""
    answers = "readable" if plan.abilities.readable else "unreadable"
    if kind.runs_code:
        answers = "not tried"
    work = [str(quote.calls), tokens, dollars(quote.usd), "unknown" if _is_untimed(plan) else duration(quote.seconds)]
    return [plan.source.id, *clean, plan.abilities.evidence, answers, *work]


def _remarks(study: Study, panel: Panel | None, plan: Plan) -> list[str]:
    """Return what is said about one model below the table."""
    model, abilities = plan.model, plan.abilities
    remarks = [str(plan.error or "").removeprefix(f"{plan.source.id}: "), plan.note]
    if abilities and kind_of(plan.source).is_remote:
        if abilities.answered_as not in (None, plan.source.name):
            remarks.append(f"answered as {abilities.answered_as}")
        remarks.append(abilities.detail)
        if abilities.evidence == "none":
            remarks.append("it can be ranked with no logprobs")
        provider = plan.source.provider
        seconds_at_the_limit = 60 * plan.quote.calls / provider.requests_per_minute if provider else 0
        if provider and seconds_at_the_limit > max(60, 0.9 * plan.quote.seconds):
            limit = f"requests_per_minute = {provider.requests_per_minute:g}"
            remarks.append(f"its time is set by {limit} under [providers.{plan.source.provider_name}]")
    if model and model.live_only:
        remarks.append("it is ranked only on answers that were recorded before their outcomes, as by `forecast`")
    elif panel is not None and model and abilities:
        shortfall = minimums(study, panel, model.cutoff, abilities.evidence).shortfall(panel.timeline, model.cutoff)
        dates = panel.timeline.count_dates(panel.timeline.clean(model.cutoff))
        if shortfall:
            remarks.append(shortfall)
        elif dates < FEW_DATES and not study.limit:
            remarks.append(f"few clean dates ({dates}), so its interval will be wide")
    return [remark for remark in remarks if remark]


def _total(plans: list[Plan]) -> str:
    """Return such as "300 new calls, in about 2 min and $0.40". Providers are asked side by side."""
    seconds: dict[str, float] = defaultdict(float)
    for each in plans:
        seconds[each.source.provider_name] += each.quote.seconds
    cost = sum(each.quote.usd or 0 for each in plans)
    is_unpriced = not cost and any(each.quote.calls and each.quote.usd is None for each in plans)
    calls = count(sum(each.quote.calls for each in plans), "new call")
    time = f"about {duration(max(seconds.values(), default=0))}"
    if any(map(_is_untimed, plans)):
        time = "an unknown time"
    price = "" if is_unpriced else f" and {dollars(cost)}"
    return f"{calls}, in {time}{price}"


def _print_race(context: AssetContext, inputs: Inputs, plans: list[Plan]) -> None:
    """Quote the full run beside a race, or a race beside the full run, and say what a race on fewer dates detects."""
    study = context.study
    if study.limit or not (study.settings.race or (len(entrants(study)) > LEADERS and len(plans) >= len(study.models))):
        return
    other_settings = study.settings.model_copy(update={"race": None if study.settings.race else Race()})
    others = plan_models(replace(context, study=replace(study, settings=other_settings)), inputs, list(study.models))
    if study.settings.race:
        print(
            f"Its winners aren't known beforehand, so the table assumes some. A full run would make {_total(others)}."
        )
    else:
        print(f"With [race] in the study, it would make {_total(others)}.")
    raced = plans if study.settings.race else others
    share = min(each.share for each in raced)
    if share < 1:
        timeline = Panel.of(inputs.rows).timeline
        clean = timeline.clean(min(each.model.cutoff for each in raced if each.model))
        chosen = clean & (date_keys(inputs.rows, study.settings.seed) <= share)
        edge = detectable_ic(int(chosen.sum()), len(entrants(study)))
        print(
            f"To fit the budget, the race uses {timeline.count_dates(chosen):,} of the {timeline.count_dates(clean):,} "
            f"clean dates. Those can detect an IC of about {edge:.3f}, or a larger one if the rows share their risks."
        )


def _print_plans(study: Study, panel: Panel | None, plans: list[Plan], asker: str) -> None:
    header = ["Model", "Cutoff", "Clean rows", "Evidence", "Answers", "Calls", "Tokens", "Cost", "Time"]
    print(f"\n{table([header, *(_line(panel, each) for each in plans)])}\n")
    for each in plans:
        if remarks := _remarks(study, panel, each):
            print(printable(f"{each.source.id}: {'; '.join(remarks)}"))
    hosted = [each for each in plans if kind_of(each.source).is_remote]
    unpriced = [each.source.id for each in hosted if each.quote.calls and each.quote.usd is None]
    if plans and all(each.error for each in plans):
        print("There is no estimate, since no model passed the check.")
    else:
        print(f"{asker} would make {_total(plans)}.")
    if unpriced:
        remedy = "Give a model's dollars for a million tokens as price = { input = X, output = Y }."
        print(printable(f"No price is known for {listed(unpriced)}. {remedy}"))
