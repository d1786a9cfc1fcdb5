"""What a model's analysis comes to, in plain sentences. A function with nothing to say returns an empty string."""

from recall_pipeline.report.formatting import likeness, listed, middle, plain_range
from recall_pipeline.results.analysis_types import Analysis
from recall_pipeline.results.types import ModelResult, Result

# A signal resembles something if their correlation is clearly stronger than this.
_RESEMBLES = 0.1
_MOSTLY_LONG = 0.8


def is_about_timing(analysis: Analysis, result: Result) -> bool:
    """Return whether it is ranked on the market's direction, which its residual IC and usual portfolio leave out."""
    return analysis.across_subjects and result.leaderboard is not None and result.leaderboard.measure == "timing"


def closest(analysis: Analysis) -> str:
    """What its signal most resembles, if it clearly resembles anything."""
    for found in analysis.resemblances:
        if found.correlation.lo > _RESEMBLES or found.correlation.hi < -_RESEMBLES:
            return likeness(found)
    return ""


def resemblance(analysis: Analysis) -> str:
    if not analysis.resemblances:
        return ""
    name = closest(analysis)
    if not name:
        return "Its signal doesn't clearly resemble anything that it was compared with."
    found = next(each for each in analysis.resemblances if likeness(each) == name)
    return f"Its signal most resembles {name}, with a correlation of {abs(found.correlation.value):.2f}."


def mostly_the_market(model: ModelResult) -> str:
    """Said of a model that is nearly always long, and doesn't clearly beat buy-and-hold."""
    book = model.clean.portfolio if model.clean else None
    if book is None or book.buy_and_hold is None:
        return ""
    held = book.buy_and_hold
    if held.long_share < _MOSTLY_LONG or held.lead.lo > 0:
        return ""
    return (
        f"It is long on {held.long_share:.0%} of its clean bets, so its Sharpe ratio of {middle(book.sharpe)} is "
        f"mostly the market's: buy-and-hold has {middle(held.sharpe)}."
    )


def few_subjects(analysis: Analysis) -> str:
    """Said where the best few subjects clearly do better than the others, and those show no edge."""
    found = analysis.concentration
    if found is None or found.ic_of_others.lo > 0 or found.ic_of_best.lo <= max(found.ic_of_others.hi, 0):
        return ""
    return (
        f"Its edge comes from a few subjects, led by {listed(found.best[:3])}: without the best {len(found.best)} of "
        f"{found.subjects:,}, its IC is {plain_range(found.ic_of_others, 3)}."
    )


def _decay(analysis: Analysis) -> str:
    lags = analysis.steadiness.decay
    if len(lags) < 2 or lags[0].ic.lo <= 0:
        return ""
    if lags[1].ic.lo > 0:
        return f"Traded one holding period late, it still has an IC of {plain_range(lags[1].ic, 3)}."
    return f"Traded one holding period late, it shows no edge: its IC is then {plain_range(lags[1].ic, 3)}."


def model_sentences(model: ModelResult) -> list[str]:
    analysis = model.analysis
    if analysis is None:
        return []
    found = [mostly_the_market(model), resemblance(analysis), few_subjects(analysis), _decay(analysis)]
    return [sentence for sentence in found if sentence]
