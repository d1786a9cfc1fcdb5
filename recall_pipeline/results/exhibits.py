"""The numbers behind the report's charts and quoted rows."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.mia.audit_result import Audit
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.results.chart import Chart, Line
from recall_pipeline.results.types import Result
from recall_pipeline.stats.timeline import ALWAYS
from recall_pipeline.study.study import Study

ROWS_SHOWN, CHARACTERS_SHOWN = 5, 1500
_MOST_POINTS, _MOST_PERIODS, _ROWS_PER_PERIOD = 400, 8, 20


@dataclass(frozen=True)
class Quoted:
    date: dt.date
    p: float
    prompt: str
    reply: str
    outcome: int
    planted: bool


@dataclass(frozen=True)
class Details:
    charts: list[Chart]
    suspects: list[Quoted]


@dataclass(frozen=True)
class Exhibits:
    equity: Chart | None = None
    details: dict[str, Details] = field(default_factory=dict)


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


def equity_chart(models: Sequence[RankingEntry]) -> Chart | None:
    lines: list[Line] = []
    cutoffs: list[tuple[int, dt.date]] = []
    for colour, model in enumerate(models):
        own = _curve(model.backtest, model.id, colour)
        if model.masked and model.mask and not model.mask.leaks:
            own += _curve(model.masked, model.id, colour, dashed=True)
        lines += own
        if own:
            cutoffs.append((colour, model.cutoff.cutoff))
    if not lines:
        return None
    caption = "Each upright line is a cutoff. Memory shows as a climb that stops there."
    if any(line.dashed for line in lines):
        caption += " Dashed curves are the same models on masked prompts."
    if models[0].backtest.panel.has_returns:
        return Chart("Growth of 1, trading each signal", caption, "date", "growth", lines, cutoffs)
    return Chart("Dates called right, less dates called wrong", caption, "date", "number", lines, cutoffs)


def _hit_rates(label: str, colour: int, days: np.ndarray, hits: np.ndarray, cutoff: dt.date) -> list[Line]:
    """The hit rate in periods of about equally many rows, none of which spans the cutoff or splits a date."""
    xs, ys = [], []
    for side in (days <= np.datetime64(cutoff), days > np.datetime64(cutoff)):
        if side.any():
            numbers, count = days[side].view(int), min(max(side.sum() // _ROWS_PER_PERIOD, 1), _MOST_PERIODS)
            period = np.searchsorted(np.quantile(numbers, np.arange(1, count) / count), numbers)
            sizes = np.bincount(period)
            xs += (np.bincount(period, numbers)[sizes > 0] / sizes[sizes > 0]).tolist()
            ys += (np.bincount(period, hits[side])[sizes > 0] / sizes[sizes > 0]).tolist()
    return [Line(label, xs, ys, colour)] if len(xs) > 1 else []


def _shortened(text: str) -> str:
    half = CHARACTERS_SHOWN // 2
    return text if len(text) <= CHARACTERS_SHOWN else f"{text[:half]} […] {text[-half:]}"


def details(rows: pd.DataFrame, records: pd.DataFrame, cutoff: dt.date, audit: Audit | None) -> Details:
    days, truth, lines = rows["date"].to_numpy("datetime64[D]"), rows["target_direction"].to_numpy(), []
    for colour, (label, column) in enumerate((("forecasts", "direction"), ("recall", "recalled"))):
        said = records[column].to_numpy(float)
        called = np.abs(said) > 0
        lines += _hit_rates(label, colour, days[called], (said == truth)[called], cutoff)
    caption = "Among its calls of up or down. Memory shows as a step down at the cutoff, which is the upright line."
    charts = [Chart("Share called right, over time", caption, "date", "share", lines, [(-1, cutoff)])] if lines else []
    if not audit:
        return Details(charts, [])
    p, exposed, lines = records["p_memorized"].to_numpy(float), days <= np.datetime64(cutoff), []
    for colour, (label, side) in enumerate((("after the cutoff", ~exposed), ("before it", exposed))):
        counts, edges = np.histogram(p[side & ~np.isnan(p)], 20, (0, 1))
        shares = counts / max(counts.sum(), 1)
        lines.append(Line(label, edges.repeat(2)[1:-1].tolist(), shares.repeat(2).tolist(), colour))
    caption = "Rows to the right, with a higher p_memorized, look more familiar. Two heaps can be memory, or drift."
    charts.append(Chart("How memorised the rows look", caption, "number", "share", lines))
    if audit.roc:
        curve = Line(f"AUC {audit.auc.value:.2f}", np.linspace(0, 1, len(audit.roc)).tolist(), audit.roc)
        caption = "Old rows flagged against new rows flagged. The further above the diagonal, the better it tells them."
        lines = [curve, Line("guessing", [0, 1], [0, 1], -1)]
        charts.append(Chart("The calibrator's ROC curve", caption, "share", "share", lines))
    # A row after the cutoff can't be memorised, however it looks.
    likeliest = pd.Series(p)[exposed].dropna().nlargest(ROWS_SHOWN).index
    prompts, replies, planted = rows["prompt"], records["reply"].fillna(""), records["planted"]
    suspects = [
        Quoted(days[n].item(), p[n], _shortened(prompts[n]), _shortened(replies[n]), int(truth[n]), bool(planted[n]))
        for n in likeliest
    ]
    return Details(charts, suspects)


def gather_exhibits(
    study: Study, rows: pd.DataFrame, result: Result, entries: Mapping[str, RankingEntry], details: dict[str, Details]
) -> Exhibits:
    return Exhibits(equity_chart([entries[line.model] for line in result.scored]), details)
