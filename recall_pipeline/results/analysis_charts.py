"""The charts of one model's analysis."""

import datetime as dt
from collections.abc import Sequence

from recall_pipeline.results.analysis_types import Analysis
from recall_pipeline.results.chart import Chart, Line, Style
from recall_pipeline.results.types import ModelResult, Result
from recall_pipeline.stats.estimates import Interval

_EPOCH = dt.date(1970, 1, 1)


def _series(xs: Sequence[float], intervals: Sequence[Interval], style: Style) -> list[Line]:
    values, lows, highs = ([getattr(each, end) for each in intervals] for end in ("value", "lo", "hi"))
    return [Line("", list(xs), values, style=style, lows=lows, highs=highs)]


def rolling_ic(analysis: Analysis) -> list[Chart]:
    windows = analysis.steadiness.rolling
    if len(windows) < 2:
        return []
    lines = _series([(each.last - _EPOCH).days for each in windows], [each.ic for each in windows], "line")
    caption = f"The IC over the last {analysis.steadiness.window:,} clean dates, with its 95% interval."
    if not analysis.across_subjects:
        caption += " Each signal is ranked against earlier ones, and its outcome against later ones."
    return [Chart("Rolling IC", caption, "date", "number", lines, level=0.0)]


def decay(analysis: Analysis) -> list[Chart]:
    lags = analysis.steadiness.decay
    if not lags:
        return []
    return [
        Chart(
            "Decay of the IC",
            "The IC if each signal were traded so many holding periods late, with its 95% interval.",
            "category",
            "number",
            _series(range(len(lags)), [each.ic for each in lags], "bars"),
            categories=[str(each.lag) for each in lags],
            level=0.0,
            x_label="holding periods late",
        )
    ]


def quantiles(analysis: Analysis, result: Result) -> list[Chart]:
    found = analysis.quantiles
    if not found:
        return []
    if not result.has_returns:
        title, what = "Outcomes by quintile", f'The share of outcomes that were "{_outcome(result)}"'
    elif analysis.across_subjects:
        title, what = "Returns by quintile", "The mean return beyond that of the cross-section"
    else:
        title, what = "Returns by quintile", "The mean return"
    return [
        Chart(
            title,
            f"{what}, with its 95% interval. With an edge, it rises from left to right.",
            "category",
            "percent" if result.has_returns else "share",
            _series(range(len(found)), [each.outcome for each in found], "bars"),
            categories=[str(each.number) for each in found],
            level=0.0 if result.has_returns else None,
            x_label="quintile of the signal",
        )
    ]


def _outcome(result: Result) -> str:
    return "yes" if result.yes_no else "up"


def reliability(analysis: Analysis, result: Result) -> list[Chart]:
    bins = analysis.reliability.bins if analysis.reliability else []
    if len(bins) < 2:
        return []
    return [
        Chart(
            "Reliability of its probabilities",
            "Trustworthy probabilities lie on the diagonal. A flatter line means overconfidence.",
            "share",
            "share",
            _series([each.stated for each in bins], [each.happened for each in bins], "points"),
            diagonal=True,
            x_label=f'its probability of "{_outcome(result)}"',
            y_label="how often it was",
        )
    ]


def model_charts(model: ModelResult, result: Result) -> list[Chart]:
    """Those that its clean rows can fill."""
    analysis = model.analysis
    if analysis is None:
        return []
    return [*rolling_ic(analysis), *decay(analysis), *quantiles(analysis, result), *reliability(analysis, result)]
