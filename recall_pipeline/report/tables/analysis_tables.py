"""The tables of costs, residual ICs, probabilities and the blend, and those of each model's own analysis."""

from recall_pipeline.analysis.costs import Costs
from recall_pipeline.report.advice import analysis_notes
from recall_pipeline.report.formatting import (
    NONE,
    basis_points,
    count,
    listed,
    percent,
    percent_range,
    plain_range,
    return_range,
    taken_out,
    word,
)
from recall_pipeline.report.tables.tables import TextTable, table_of
from recall_pipeline.results.analysis_types import Analysis
from recall_pipeline.results.quoted_bets import QuotedBet, QuotedBets
from recall_pipeline.results.types import ModelResult, Result
from recall_pipeline.stats.estimates import Interval


def _analysed(result: Result) -> list[tuple[ModelResult, Analysis]]:
    """The ranked models, in order. The others' figures are in their own sections."""
    return [(model, model.analysis) for model in result.ranked if model.analysis]


def _cost_cells(costs: Costs | None, result: Result) -> dict[str, str]:
    is_charged = costs is not None and result.cost_bps > 0
    return {
        "Gross return a year": return_range(costs.gross_return if costs else None),
        "Net return a year": return_range(costs.net_return if costs and is_charged else None),
        "Gross Sharpe": plain_range(costs.gross_sharpe if costs else None),
        "Net Sharpe": plain_range(costs.net_sharpe if costs and is_charged else None),
        "Break-even cost": basis_points(costs.breakeven_bps if costs else None),
    }


def _buy_and_hold_cells(model: ModelResult) -> dict[str, str]:
    held = model.clean.portfolio.buy_and_hold if model.clean and model.clean.portfolio else None
    return {
        "Long": percent(held.long_share if held else None),
        "Sharpe over buy-and-hold": plain_range(held.lead if held else None),
    }


def costs(result: Result) -> list[TextTable]:
    lines = [
        {"Model": model.model, **_cost_cells(analysis.costs, result), **_buy_and_hold_cells(model)}
        for model, analysis in _analysed(result)
        if analysis.costs
    ]
    charged = f"Net is after {result.cost_bps:g} bps" if result.cost_bps else "Set cost_bps to charge a cost"
    note = (
        f"On clean rows, with 95% intervals. {charged} on all that is bought and sold. The break-even cost is the "
        "one at which the profit ends."
    )
    if any(analysis.tradable for _, analysis in _analysed(result)):
        note += " These figures are at the stated entry, and the checks use tradable prices."
    if any(line["Long"] != NONE for line in lines):
        note += " Buy-and-hold is long on all the same rows."
    return table_of("Does it survive costs?", lines, note)


def residuals(result: Result) -> list[TextTable]:
    lines, names = [], ""
    for model, analysis in _analysed(result):
        if analysis.residual and taken_out(analysis.residual):
            names = taken_out(analysis.residual)
            lines.append(
                {
                    "Model": model.model,
                    "IC (95%)": plain_range(model.clean.ic if model.clean else None, 3),
                    "Residual IC (95%)": plain_range(analysis.residual.ic, 3),
                    "Most resembles": analysis_notes.closest(analysis) or "none of these",
                }
            )
    note = f"On clean rows. The residual IC is what is left with {names} taken out of both the signal and the outcome."
    return table_of("What does it add?", lines, note)


def probabilities(result: Result) -> list[TextTable]:
    lines = [
        {
            "Model": model.model,
            "Brier score (95%)": plain_range(found.brier, 3),
            "Base rate's (95%)": plain_range(found.base_brier, 3),
            "Difference (95%)": plain_range(found.excess, 3),
            "Base rate": percent(found.base_rate),
            "Probabilities": "" if found.is_the_signal else "from its confidence",
        }
        for model, analysis in _analysed(result)
        if (found := analysis.reliability)
    ]
    note = (
        f'On clean rows. Lower is better. The base rate is how often the outcome was "{word(1, result)}" on the same '
        "rows, so a model with a positive difference did worse than always stating that rate."
    )
    return table_of("Can its probabilities be trusted?", lines, note)


def blend(result: Result) -> list[TextTable]:
    if result.blend is None or result.blend.record is None:
        return []
    record, members = result.blend.record, [member.model for member in result.blend.members]

    def line(name: str, ic: Interval, gain: Interval | None, trading: Costs | None) -> dict[str, str]:
        return {
            "Signal": name,
            "IC (95%)": plain_range(ic, 3),
            "Gain in IC (95%)": plain_range(gain, 3) if gain else "",
            "Sharpe (95%)": plain_range(trading.net_sharpe if trading else None),
            "Break-even cost": basis_points(trading.breakeven_bps if trading else None),
        }

    lines = [
        line("The leaders, blended", record.ic, record.gain, record.costs),
        line("The leader alone", record.leader_ic, None, record.leader_costs),
    ]
    note = (
        f"The leaders among {count(result.blend.candidates, 'model')} were chosen on earlier dates only, and scored "
        f"on the next ones: {count(record.rows, 'clean row')} from {record.first} to {record.last}. "
    )
    if record.residual and taken_out(record.residual):
        note += f"The blend's residual IC is {plain_range(record.residual.ic, 3)}. "
    return table_of("Would they do better together?", lines, f"{note}Today's blend holds {listed(members)}, equally.")


def on_yearly_figures(result: Result) -> str:
    note = "On clean rows, with 95% intervals."
    if any(model.analysis and model.analysis.rests_on_tradable for model in result.ranked):
        return f"{note} Returns are after any costs, at prices that could be traded."
    return f"{note} Returns are after any costs." if result.has_returns else note


def _years(analysis: Analysis, result: Result) -> list[TextTable]:
    years = analysis.steadiness.years
    returns = {each.year: each.net_return for each in analysis.profit.years} if analysis.profit else {}
    lines = [
        {
            "Year": str(year.first.year),
            "IC (95%)": plain_range(year.ic, 3),
            "Return a year (95%)": return_range(returns.get(year.first.year)),
            "Bets": f"{year.bets:,}",
        }
        for year in years
    ]
    return table_of("By year", lines, on_yearly_figures(result)) if len(years) > 1 else []


def _quantiles(analysis: Analysis, result: Result) -> list[TextTable]:
    if not result.has_returns:
        heading = f'Share "{word(1, result)}" (95%)'
    else:
        heading = "Return beyond the mean (95%)" if analysis.across_subjects else "Mean return (95%)"
    names = {1: "1 (lowest)", 5: "5 (highest)"}
    lines = [
        {
            "Quintile": names.get(each.number, str(each.number)),
            heading: return_range(each.outcome, 3) if result.has_returns else percent_range(each.outcome),
            "Bets": f"{each.bets:,}",
        }
        for each in analysis.quantiles
    ]
    among = "the signals that are entered with it" if analysis.across_subjects else "the earlier signals"
    note = f"A bet's quintile is its place among {among}."
    if result.has_returns:
        note += " Returns are for one holding period, before costs."
    return table_of("Outcomes by quintile of the signal", lines, note)


def _legs(analysis: Analysis) -> list[TextTable]:
    if analysis.legs is None:
        return []
    legs = {"Long": analysis.legs.long, "Short": analysis.legs.short}
    lines = [{"Leg": name, "Adds a year (95%)": return_range(leg)} for name, leg in legs.items() if leg]
    note = "Before costs, and beyond the mean return of each cross-section." if analysis.across_subjects else ""
    return table_of("The long and the short leg", lines, note or "Before costs, and with the market's drift in them.")


def _groups(analysis: Analysis) -> list[TextTable]:
    lines = [
        {
            "Group": group.name or "(none)",
            "IC within it (95%)": plain_range(group.ic, 3),
            "Adds a year (95%)": return_range(group.contribution),
            "Bets": f"{group.bets:,}",
        }
        for group in analysis.groups
    ]
    note = "A bet on a whole group adds to the return, and not to the IC within the group."
    return table_of("By group", lines, note if analysis.across_subjects and analysis.costs else "")


def _concentration(analysis: Analysis) -> list[TextTable]:
    found = analysis.concentration
    if found is None:
        return []
    few = len(found.best)
    lines = [
        {
            "Subjects": f"The best {few}",
            "IC (95%)": plain_range(found.ic_of_best, 3),
            "Share of the IC (95%)": return_range(found.share, 0),
        },
        {
            "Subjects": f"The other {found.subjects - few:,}",
            "IC (95%)": plain_range(found.ic_of_others, 3),
            "Share of the IC (95%)": "",
        },
    ]
    note = (
        "The best are picked on one half of the dates and scored on the other, both ways round. "
        f"Over all dates the best {'is' if few == 1 else 'are'} {listed(found.best, few)}."
    )
    return table_of("Do a few subjects make it all?", lines, note)


def _resemblances(analysis: Analysis) -> list[TextTable]:
    lines = [
        {"Compared with": found.name, "Correlation (95%)": plain_range(found.correlation)}
        for found in analysis.resemblances
    ]
    note = ""
    if any(found.kind == "past return" for found in analysis.resemblances):
        note = "With a subject's past returns, a positive correlation is momentum and a negative one is reversal."
    return table_of("What its signal resembles", lines, note)


def _unranked(model: ModelResult, analysis: Analysis, result: Result) -> list[TextTable]:
    """What the study's tables give for a ranked model."""
    if model.rank:
        return []
    residual, stated = analysis.residual, analysis.reliability
    cells = _cost_cells(analysis.costs, result) | _buy_and_hold_cells(model)
    cells["IC at the next open"] = plain_range(analysis.tradable.ic if analysis.tradable else None, 3)
    cells["Residual IC"] = plain_range(residual.ic if residual and taken_out(residual) else None, 3)
    cells["Brier score"] = plain_range(stated.brier if stated else None, 3)
    cells["The base rate's Brier score"] = plain_range(stated.base_brier if stated else None, 3)
    lines = [{"Figure": name, "Value (95%)": text} for name, text in cells.items() if text != NONE]
    return table_of("On its clean rows", lines)


def model_tables(model: ModelResult, result: Result) -> list[TextTable]:
    """The tables for one model's own section."""
    analysis = model.analysis
    if analysis is None:
        return []
    return [
        *_unranked(model, analysis, result),
        *_years(analysis, result),
        *_quantiles(analysis, result),
        *_legs(analysis),
        *_groups(analysis),
        *_concentration(analysis),
        *_resemblances(analysis),
    ]


def bets(quoted: QuotedBets | None, result: Result) -> list[TextTable]:
    """Return a table of the model's best bets, and one of its worst."""
    if quoted is None:
        return []

    def line(bet: QuotedBet) -> dict[str, str]:
        return {
            "Date": str(bet.date or "none"),
            "Subject": bet.subject,
            "Its signal": f"{bet.signal:z.3g}",
            "Outcome": word(bet.outcome, result) if bet.stated_return is None else f"{bet.stated_return:+z.2%}",
            "From the next open": NONE if bet.tradable_return is None else f"{bet.tradable_return:+z.2%}",
            "Prompt": bet.prompt,
            "Reply": bet.reply,
        }

    among = "on clean rows" if quoted.are_clean else "on all rows"
    has_prompts = any(bet.prompt for bet in quoted.best)
    note = "If these prompts already tell the outcome, the rows leak it." if has_prompts else ""
    return [
        *table_of(f"Its best bets, {among}", [line(bet) for bet in quoted.best], note),
        *table_of(f"Its worst bets, {among}", [line(bet) for bet in quoted.worst]),
    ]
