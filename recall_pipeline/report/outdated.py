"""What the reports keep saying of a model that has no present result: its last verdict and its last rank."""

from dataclasses import replace

from recall_pipeline.report.advice.recommendation import next_steps
from recall_pipeline.report.formatting import listed
from recall_pipeline.report.tables import ranking_tables, tables
from recall_pipeline.results.types import LastRanking, LastVerdict, ModelResult, Result

_ADVICE = {
    "remembers": "{model} remembered outcomes when it was last tested: discard its backtest up to {cutoff}.",
    "suspect": "{model} was suspect when it was last tested: its backtest up to {cutoff} is unproven.",
}


def _last_verdict(earlier: ModelResult) -> LastVerdict | None:
    if earlier.memory:
        return LastVerdict(earlier.memory.verdict, earlier.memory.cutoff)
    return earlier.last_verdict


def _last_ranking(earlier: Result, unfinished: set[str]) -> LastRanking | None:
    """The older of the rankings in `earlier` that holds an unfinished model. The newer one lacks some model."""
    if earlier.last_ranking and unfinished.intersection(earlier.last_ranking.models):
        return earlier.last_ranking
    ranked = [model.model for model in earlier.ranked]
    if unfinished.intersection(ranked):
        full, narrow = ranking_tables.leaderboard(earlier)[0], ranking_tables.narrow_leaderboard(earlier)[0]
        return LastRanking(earlier.verdict, ranked, full.lines, narrow.lines)
    return None


def with_last_known(result: Result, earlier: Result) -> Result:
    """`result`, with what `earlier` knew of its unfinished models, where it doesn't hold that already."""
    unfinished = {model.model for model in result.unfinished}
    verdicts = {model.model: _last_verdict(model) for model in earlier.models if model.model in unfinished}
    return replace(
        result,
        models=[
            replace(model, last_verdict=model.last_verdict or verdicts.get(model.model)) for model in result.models
        ],
        last_ranking=result.last_ranking or _last_ranking(earlier, unfinished),
    )


def notice(result: Result) -> str | None:
    """A line for the top of a report that holds anything outdated."""
    outdated = [model.model for model in result.models if model.last_verdict]
    if not outdated:
        return None
    return (
        f"Part of this report is outdated: there is no present result for {listed(outdated)}. "
        "Run the study again, or launch the job update_study in the Dagster UI."
    )


def steps(result: Result) -> list[str]:
    """The next steps, followed by the advice from the last verdicts."""
    advice = [
        _ADVICE[model.last_verdict.verdict].format(model=model.model, cutoff=model.last_verdict.cutoff)
        for model in result.models
        if model.last_verdict and model.last_verdict.verdict in _ADVICE
    ]
    return [*next_steps(result), *advice]


def last_ranking(result: Result) -> list[tables.TextTable]:
    if not result.last_ranking:
        return []
    note = f"Its verdict was: {result.last_ranking.verdict}"
    return [tables.TextTable("The last ranking (outdated)", result.last_ranking.lines, note)]
