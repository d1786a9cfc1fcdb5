"""What to say and do about the models that remember outcomes, or may."""

from recall_pipeline.report.formatting import ROWS_WORTH_QUOTING, listed, middle
from recall_pipeline.results.types import ModelResult, Result

_MOST_DOUBTS_IN_FULL = 3


def memory_found(result: Result) -> str:
    """Such as "12 of these 15 models remember outcomes". Empty if none does."""
    tested = result.scored
    names = [model.model for model in tested if model.memory and model.memory.verdict == "remembers"]
    if not names:
        return ""
    if len(tested) == 1:
        return f"{names[0]} remembers outcomes"
    if len(names) == len(tested):
        return "Both models remember outcomes" if len(names) == 2 else f"All {len(names)} models remember outcomes"
    return f"{len(names)} of these {len(tested)} models {'remembers' if len(names) == 1 else 'remember'} outcomes"


def _by_how_much(model: ModelResult) -> str:
    """Such as "Sharpe 8.4 in the whole backtest, 0.5 on clean rows."."""
    if not model.all_rows:
        return ""
    name, key, decimals = ("Sharpe", "sharpe", 2) if model.all_rows.sharpe else ("IC", "ic", 3)
    holds = model.memory and model.memory.mask and model.memory.mask.status == "holds"
    # The live record has the backtest alone, which is another figure.
    whole = "in the backtest and live together" if model.live and model.live.rows else "in the whole backtest"
    beside = {
        whole: model.all_rows,
        "on clean rows": model.clean,
        "masked": model.masked if holds else None,
    }
    quoted = {where: getattr(each, key) for where, each in beside.items() if each and each.rows >= ROWS_WORTH_QUOTING}
    parts = [f"{middle(interval, decimals)} {where}" for where, interval in quoted.items() if interval]
    book = model.all_rows.portfolio
    if parts and book and book.buy_and_hold:
        parts.append(f"{middle(book.buy_and_hold.sharpe)} for buy-and-hold")
    return f" {name} {', '.join(parts)}." if parts else ""


def _doubt(model: ModelResult) -> str:
    memory = model.memory
    assert memory
    name = f"{model.model}, planted on purpose," if model.status == "planted" else model.model
    if memory.verdict == "remembers":
        return f"{name} remembers outcomes: discard its backtest up to {memory.cutoff}.{_by_how_much(model)}"
    advice = "" if memory.mask else " To estimate it without memory, add [masked] to the study, or a masked arm."
    doubt = f"{name} is suspect, as {memory.reason}: its backtest up to {memory.cutoff} is unproven."
    return doubt + _by_how_much(model) + advice


def doubts(verdict: str, result: Result) -> list[str]:
    """A step for each model with this verdict on memory, or one for them all if they are many."""
    models = [model for model in result.models if model.memory and model.memory.verdict == verdict]
    if len(models) <= _MOST_DOUBTS_IN_FULL:
        return [_doubt(model) for model in models]
    names = listed([model.model for model in models], len(models))
    cutoff = 'its cutoff, which the report gives under "Who remembers"'
    if verdict == "remembers":
        return [f"{names} remember outcomes: discard each one's backtest up to {cutoff}."]
    return [f"{names} are suspect: each one's backtest is unproven up to {cutoff}."]


# What is said of one model with each verdict, and of several.
_VERDICTS = {
    "remembers": ("{} remembers outcomes.", "{} remember outcomes."),
    "suspect": ("{} is suspected of remembering.", "{} are suspected of remembering."),
    "no sign": ("{} shows no sign of memory.", "{} show no sign of memory."),
    "untested": ("The tests could not decide on {}.", "The tests could not decide on {}."),
}


def who_remembers(result: Result) -> str:
    """Return a sentence for each verdict on memory, or an empty string if no model has one."""
    sentences = []
    for verdict, (one, several) in _VERDICTS.items():
        names = [model.model for model in result.models if model.memory and model.memory.verdict == verdict]
        if names:
            sentences.append((one if len(names) == 1 else several).format(listed(names, 8)))
    return f"Who remembers: {' '.join(sentences)}" if sentences else ""
