"""The questions that follow a ranking. Each has a table of all the ranked models, and the leaders' charts."""

from collections.abc import Callable
from typing import NamedTuple

from recall_pipeline.report.formatting import NONE, plain_range, return_range
from recall_pipeline.report.tables import analysis_tables, check_tables
from recall_pipeline.report.tables.tables import TextTable, table_of
from recall_pipeline.results import analysis_charts
from recall_pipeline.results.analysis_types import Analysis
from recall_pipeline.results.chart import Chart, on_one_scale
from recall_pipeline.results.types import ModelResult, Result


class Question(NamedTuple):
    """`charts` has a row for each kind of chart, which holds each leader's own under its id."""

    anchor: str
    title: str
    tables: list[TextTable]
    charts: list[dict[str, Chart]]


def _of_leaders(result: Result, charts_of: Callable[[Analysis], list[Chart]]) -> list[dict[str, Chart]]:
    row = {model.model: chart for model in result.leaders if model.analysis for chart in charts_of(model.analysis)}
    return [on_one_scale(row)] if row else []


def _steadiness_cells(analysis: Analysis) -> dict[str, str]:
    years = analysis.steadiness.years
    profits = analysis.profit.years if analysis.profit else []
    headings = ["Years with an IC above 0", "Weakest IC", "Latest IC", "Years with a profit", "Latest return a year"]
    cells = dict.fromkeys(headings, NONE)
    if len(years) > 1:
        weakest, latest = min(years, key=lambda year: year.ic.value), years[-1]
        cells["Years with an IC above 0"] = f"{sum(year.ic.value > 0 for year in years)} of {len(years)}"
        cells["Weakest IC"] = f"{plain_range(weakest.ic, 3)} in {weakest.first.year}"
        cells["Latest IC"] = f"{plain_range(latest.ic, 3)} in {latest.first.year}"
    if len(profits) > 1:
        cells["Years with a profit"] = f"{sum(year.net_return.value > 0 for year in profits)} of {len(profits)}"
        cells["Latest return a year"] = f"{return_range(profits[-1].net_return)} in {profits[-1].year}"
    return cells


def _steadiness(result: Result) -> list[TextTable]:
    lines = []
    for model in result.ranked:
        cells = _steadiness_cells(model.analysis) if model.analysis else {}
        if any(text != NONE for text in cells.values()):
            lines.append({"Model": model.model, **cells})
    return table_of("Is it steady?", lines, analysis_tables.on_yearly_figures(result))


def questions(result: Result) -> list[Question]:
    """Those that the rows can answer."""
    steadiness, decay = _of_leaders(result, analysis_charts.rolling_ic), _of_leaders(result, analysis_charts.decay)
    quantiles = _of_leaders(result, lambda analysis: analysis_charts.quantiles(analysis, result))
    reliability = _of_leaders(result, lambda analysis: analysis_charts.reliability(analysis, result))
    found = [
        Question("entry", "Could it be traded?", check_tables.entries(result), decay),
        Question("costs", "Does it survive costs?", analysis_tables.costs(result), []),
        Question("steady", "Is it steady?", _steadiness(result), steadiness),
        Question("source", "Where does it come from?", analysis_tables.residuals(result), quantiles),
        Question("chances", "Can its probabilities be trusted?", analysis_tables.probabilities(result), reliability),
        Question("blend", "Would they do better together?", analysis_tables.blend(result), []),
    ]
    return [question for question in found if question.tables or question.charts]


def own_charts(model: ModelResult, result: Result, asked: list[Question]) -> list[Chart]:
    """The charts for a model's own section. A leader's are those under the questions, which are drawn already."""
    shown = [row[model.model] for question in asked for row in question.charts if model.model in row]
    return shown or analysis_charts.model_charts(model, result)
