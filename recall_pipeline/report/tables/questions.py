"""The questions that follow a ranking. Each has a table of all the ranked models, and the leaders' charts."""

from collections.abc import Callable
from typing import NamedTuple

from recall_pipeline.report.formatting import NONE, plain_range
from recall_pipeline.report.tables import analysis_tables
from recall_pipeline.report.tables.tables import TextTable, table_of
from recall_pipeline.results import analysis_charts
from recall_pipeline.results.analysis_types import Analysis
from recall_pipeline.results.chart import Chart, on_one_scale
from recall_pipeline.results.types import ModelResult, Result

_LEADERS = 3


class Question(NamedTuple):
    """`charts` has a row for each kind of chart, which holds each leader's own under its id."""

    anchor: str
    title: str
    tables: list[TextTable]
    charts: list[dict[str, Chart]]


def _of_leaders(result: Result, charts_of: Callable[[Analysis], list[Chart]]) -> list[dict[str, Chart]]:
    leaders = result.ranked[:_LEADERS]
    row = {model.model: chart for model in leaders if model.analysis for chart in charts_of(model.analysis)}
    return [on_one_scale(row)] if row else []


def _steadiness_cells(analysis: Analysis) -> dict[str, str]:
    years, lags = analysis.steadiness.years, analysis.steadiness.decay
    cells = dict.fromkeys(["Years above 0", "Weakest year", "Latest year"], NONE)
    if len(years) > 1:
        weakest, latest = min(years, key=lambda year: year.ic.value), years[-1]
        cells["Years above 0"] = f"{sum(year.ic.value > 0 for year in years)} of {len(years)}"
        cells["Weakest year"] = f"{plain_range(weakest.ic, 3)} in {weakest.first.year}"
        cells["Latest year"] = f"{plain_range(latest.ic, 3)} in {latest.first.year}"
    late = next((lag.ic for lag in lags if lag.lag == 1), None)
    return cells | {"One holding period late": plain_range(late, 3)}


def _steadiness(result: Result) -> list[TextTable]:
    lines = []
    for model in result.ranked:
        cells = _steadiness_cells(model.analysis) if model.analysis else {}
        if any(text != NONE for text in cells.values()):
            lines.append({"Model": model.model, **cells})
    return table_of("Is it steady?", lines, "The IC on clean rows, with 95% intervals.")


def questions(result: Result) -> list[Question]:
    """Those that the rows can answer."""
    steadiness = _of_leaders(result, analysis_charts.rolling_ic) + _of_leaders(result, analysis_charts.decay)
    quantiles = _of_leaders(result, lambda analysis: analysis_charts.quantiles(analysis, result))
    reliability = _of_leaders(result, lambda analysis: analysis_charts.reliability(analysis, result))
    found = [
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
