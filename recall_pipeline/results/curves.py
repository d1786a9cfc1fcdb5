"""The curves of each model's backtest, and of its live record."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from recall_pipeline.forward.live_record import LiveRecord
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.figures import FEWEST_BETS
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.results.chart import GREY, Chart, Line, on_one_scale
from recall_pipeline.results.types import Result
from recall_pipeline.stats.periods import ALWAYS
from recall_pipeline.stats.sequential import sequence_interval

_MOST_POINTS, _MOST_INTERVALS, _FEWEST_DATES = 400, 24, 5
# The first intervals span nearly everything, and would flatten the rest of the chart.
_WIDEST_BESIDE_THE_LAST = 3


def _curve(backtest: Backtest, label: str, colour: int, dashed: bool = False) -> list[Line]:
    panel, moments = backtest.panel, backtest.panel.timeline.by_moment
    if panel.has_returns:
        track = backtest.track(ALWAYS)
        steps, values = track.returns, track.equity
    else:
        steps = panel.timeline.moment_means(np.sign(backtest.signal) * panel.directions)
        values = np.nan_to_num(steps).cumsum()
    shown = np.flatnonzero(~np.isnan(steps) & moments.dated)
    if len(shown) < 2:
        return []
    shown = shown[np.unique(np.linspace(0, len(shown) - 1, _MOST_POINTS).astype(int))]
    days = moments.dates[shown].view(int).tolist()
    return [Line(label, days, values[shown].clip(-1e30, 1e30).tolist(), colour, dashed)]


def is_drawn(cutoff: dt.date, days: np.ndarray) -> bool:
    return bool(days.min() <= np.datetime64(cutoff) <= days.max())


def _curves_chart(backtest: Backtest, lines: list[Line], caption: str) -> Chart:
    """A chart of lines from `_curve`, for the rows and the costs of this backtest."""
    if not backtest.panel.has_returns:
        caption += " Each date adds its share of right answers, less its share of wrong ones."
        return Chart("Right answers less wrong ones, over time", caption, "date", "number", lines, level=0)
    costs = f", after costs of {backtest.cost_bps:g} bps" if backtest.cost_bps else ""
    return Chart(f"Growth of 1, trading each signal{costs}", caption, "date", "growth", lines, level=1)


def equity_chart(models: Sequence[RankingEntry], verdicts: dict[str, str]) -> Chart | None:
    lines: list[Line] = []
    cutoffs: list[tuple[int, dt.date]] = []
    live_from: list[tuple[int, dt.date]] = []
    for colour, model in enumerate(models):
        own = _curve(model.backtest, model.id, colour)
        if model.masked and model.mask and not model.mask.leaks:
            own += _curve(model.masked, model.id, colour, dashed=True)
        lines += own
        if own and not model.live_only:
            cutoffs.append((colour, model.cutoff.cutoff))
        if own and model.live is not None:
            live_from.append((colour, model.backtest.panel.timeline.earliest[model.live].min().item()))
    if not lines:
        return None
    backtest = models[0].backtest
    if any(is_drawn(cutoff, backtest.panel.timeline.days) for _, cutoff in cutoffs):
        caption = "Each upright dashed line is a cutoff. Memory shows as a climb that stops there."
    else:
        caption = "No model's cutoff lies within these dates."
    if live_from:
        caption += " An upright dotted line marks where a model's live rows begin."
    if any(model.live_only for model in models):
        caption += " A model that is judged on live rows alone has no cutoff, and is drawn on all that it answered."
    if any(line.dashed for line in lines):
        caption += " Dashed curves are the same models on masked prompts."
    return replace(_curves_chart(backtest, lines, caption), cutoffs=cutoffs, live_from=live_from, verdicts=verdicts)


def live_equity_chart(models: Sequence[RankingEntry]) -> Chart | None:
    lines: list[Line] = []
    for model in models:
        if model.live is not None and model.live.sum() >= FEWEST_BETS:
            lines += _curve(model.on_live_panel.restricted_to(model.live), model.id, colour=len(lines))
    if not lines:
        return None
    chart = _curves_chart(models[0].backtest, lines, "Each curve starts at the model's first live row.")
    return replace(chart, title=f"{chart.title}, on live rows alone")


def _live_ic_chart(model: RankingEntry, record: LiveRecord) -> Chart | None:
    """None until the model has a few dates of live rows."""
    if model.live is None or record.dates <= _FEWEST_DATES or record.rows < FEWEST_BETS:
        return None
    series = model.on_live_panel.restricted_to(model.live).ic(ALWAYS)
    dates = series.timeline.dates[series.rows]
    days = np.unique(dates)
    if len(days) <= _FEWEST_DATES:
        return None
    intervals = {}
    for number in np.unique(np.linspace(_FEWEST_DATES, len(days), _MOST_INTERVALS).astype(int)).tolist():
        rows = series.rows[dates <= days[number - 1]]
        estimate = series.timeline.dependence.mean(series.values[rows], rows, series.noise)
        intervals[float(days[number - 1].view(int))] = sequence_interval(estimate, number)
    last = intervals[max(intervals)]
    widest = _WIDEST_BESIDE_THE_LAST * (last.hi - last.lo)
    shown = {day: each for day, each in intervals.items() if each.hi - each.lo <= widest}
    if len(shown) < 2:
        return None
    values, lows, highs = ([getattr(each, end) for each in shown.values()] for end in ("value", "lo", "hi"))
    lines = [Line("live, so far", list(shown), values, lows=lows, highs=highs)]
    if record.backtest and record.backtest.ic and record.backtest.rows >= FEWEST_BETS:
        lines.append(Line("backtest", [min(shown), max(shown)], [record.backtest.ic.value] * 2, GREY, dashed=True))
    caption = "The IC of all its live rows up to each date, with the 95% interval that allows for daily looks."
    return Chart(f"Live IC of {model.id}", caption, "date", "number", lines, level=0)


def live_ic_charts(result: Result, entries: Mapping[str, RankingEntry]) -> dict[str, Chart]:
    found = {line.model: _live_ic_chart(entries[line.model], line.live) for line in result.scored if line.live}
    return on_one_scale({model: replace(chart, title="Live IC") for model, chart in found.items() if chart})
