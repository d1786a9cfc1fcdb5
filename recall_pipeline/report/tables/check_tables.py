"""The tables of the advice's checks, and of the edge at each time of entry."""

from recall_pipeline.report.formatting import NONE, count, middle, plain_range
from recall_pipeline.report.tables.tables import TextTable, table_of
from recall_pipeline.results.analysis_types import Analysis
from recall_pipeline.results.types import ModelResult, Result

_OUTCOMES_IN_ORDER = ["failed", "passed", "could not be made"]


def with_an_edge(result: Result) -> list[ModelResult]:
    """Return the models with an edge: the recommended one, and then the others by rank."""
    return sorted((model for model in result.ranked if model.has_edge), key=lambda model: not model.recommended)


def checks(model: ModelResult) -> TextTable:
    """Return the model's findings, with its failures first."""
    findings = sorted(model.checks.items(), key=lambda item: _OUTCOMES_IN_ORDER.index(item[1].outcome))
    lines = [[name, finding.outcome, finding.sentence] for name, finding in findings]
    return TextTable(f"The checks of {model.model}", [["Check", "Result", "Why"], *lines])


def first_checks(result: Result) -> list[TextTable]:
    """Return the checks of the recommended model, or else of the best one with an edge, if there is any."""
    return [checks(model) for model in with_an_edge(result)[:1]]


def _entry_cells(model: ModelResult, analysis: Analysis) -> dict[str, str]:
    found, stated_ic = analysis.tradable, model.clean.ic if model.clean else None
    return {
        "Model": model.model,
        "IC at the stated entry": plain_range(found.stated_ic if found else stated_ic, 3),
        "IC at the next open": plain_range(found.ic if found else None, 3),
        "IC a step late": plain_range(analysis.ic_a_step_late, 3),
        "Sharpe at the stated entry": middle(analysis.costs.net_sharpe if found and analysis.costs else None),
        "Sharpe at the next open": plain_range(found.costs.net_sharpe if found and found.costs else None),
        "Known on": f"{count(found.rows, 'row')} ({found.share:.0%})" if found and found.share < 1 else NONE,
    }


def entries(result: Result) -> list[TextTable]:
    """Return each ranked model's edge at the stated entry, at the first tradable price and a holding period late."""
    lines = [_entry_cells(model, model.analysis) for model in result.ranked if model.analysis]
    has_tradable = any(line["IC at the next open"] != NONE for line in lines)
    is_followed = any(line["IC a step late"] != NONE for line in lines)
    if not has_tradable and not is_followed:
        return []
    notes = ["On clean rows, with 95% intervals."]
    if has_tradable:
        notes.append(
            "The next open is the first price that could be traded, where tradable_return starts. The first two ICs "
            "are on the rows where that is known. The Sharpe ratios are after the costs of changing each position, as "
            "if it were held overnight. Closing every position each day would cost more."
        )
    else:
        notes.append("The rows have no tradable_return, so the edge at the next open is not known.")
    if is_followed:
        notes.append("A step late, each signal is traded one whole holding period after its entry.")
    return table_of("Could it be traded?", lines, " ".join(notes))
