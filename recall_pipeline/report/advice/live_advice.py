"""What to do about a live record."""

from recall_pipeline.report.formatting import listed, middle, plain_range
from recall_pipeline.results.types import ModelResult, Result


def below_backtest(model: ModelResult) -> str | None:
    """The figures of a live edge that is clearly below the backtest's, as a sentence but for its capital."""
    live = model.live
    if not live or not live.is_below_backtest or not live.backtest:
        return None
    return f"its live IC of {plain_range(live.ic, 3)} is clearly below its backtest's {middle(live.backtest.ic, 3)}."


def has_lost_its_edge(model: ModelResult) -> bool:
    """Whether its live rows contradict the clean backtest that it is ranked on, and show no edge of their own."""
    live = model.live
    return bool(live and live.is_below_backtest and live.backtest_is_clean and live.ic and live.ic.lo <= 0)


def live_steps(result: Result, refused: list[str]) -> list[str]:
    """`refused` names the models whose advice has the live figures already."""
    steps = [
        f"Expect less of {model.model} than its backtest shows: {below_backtest(model)}"
        for model in result.models
        if below_backtest(model) and model.model not in refused
    ]
    missing = {model.model: model.live.counts.missing for model in result.models if model.live}
    named = [f"{model} ({number:,})" for model, number in missing.items() if number]
    if named:
        steps.append(
            f"Answers that came in time are missing from the live record of {listed(named)}, which may flatter it. "
            "Their rows were dropped, left unresolved or reworded, or the model has changed."
        )
    return steps
