"""A model's record on the rows that it answered before their deadlines, beside its backtest."""

import datetime as dt
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from recall_pipeline.forward.live_rows import LiveAnswers, LiveCounts
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.metrics.portfolio import MAX_SHARPE
from recall_pipeline.ranking.board import Scores
from recall_pipeline.ranking.measures import scores
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.stats.estimates import Interval
from recall_pipeline.stats.periods import ALWAYS, Period
from recall_pipeline.stats.score_series import ScoreSeries
from recall_pipeline.stats.sequential import is_clearly_below, sequence_interval


@dataclass(frozen=True)
class LiveRecord:
    """The intervals of `ic` and `sharpe` are those of a confidence sequence.

    `coverage` is the share of the rows that were `due` on which it took a position. `backtest` is on the model's other
    rows: the clean ones if `backtest_is_clean`, and otherwise all of them.
    """

    counts: LiveCounts
    rows: int = 0
    dates: int = 0
    first: dt.date | None = None
    last: dt.date | None = None
    ic: Interval | None = None
    sharpe: Interval | None = None
    backtest: Scores | None = None
    backtest_is_clean: bool = False
    is_below_backtest: bool = False
    due: int = 0
    coverage: float | None = None
    first_missing: str | None = None


@dataclass(frozen=True)
class EarlierRecord:
    """The live record of a version that no longer stands behind its id. `what` says how it differs."""

    model: str
    what: str
    live: LiveRecord


@dataclass(frozen=True)
class LedgerSummary:
    seal: str
    lines: int
    earlier: list[EarlierRecord] = field(default_factory=list)


def live_panel(panel: Panel, rows: pd.DataFrame) -> Panel:
    """Return the outcomes that a live record is scored on: a row's `tradable_return` wherever it has one."""
    tradable = rows["tradable_return"].to_numpy(float)
    is_known = ~np.isnan(tradable)
    if panel.yes_no or not is_known.any():
        return panel
    directions = np.where(is_known, np.sign(tradable), panel.directions).astype(np.int8)
    return replace(panel, directions=directions, returns=np.where(is_known, tradable, panel.returns))


def _interval(series: ScoreSeries, dates: int, most: float) -> Interval | None:
    return sequence_interval(series.estimate, dates, -most, most) if len(series.rows) else None


def record_of(live: Backtest, counts: LiveCounts, model: RankingEntry | None = None) -> LiveRecord:
    """Return the figures of a model's `live` answers, and with the `model`, those of its other answers."""
    timeline = live.panel.timeline
    dates, days = timeline.count_dates(live.asked), timeline.dates[live.asked & timeline.dated]
    record = LiveRecord(
        counts=counts,
        rows=int(live.asked.sum()),
        dates=dates,
        first=days.min().item() if len(days) else None,
        last=days.max().item() if len(days) else None,
        ic=_interval(live.ic(ALWAYS), dates, 1.0),
        sharpe=_interval(live.sharpe(ALWAYS), dates, MAX_SHARPE) if live.panel.has_returns else None,
    )
    if model is None:
        return record
    # The backtest is on its clean period if that has enough rows to be ranked on.
    others, cutoff = model.on_live_panel.restricted_to(~live.asked), model.cutoff.cutoff
    lacks_clean_rows = model.live_only or model.minimums.shortfall(timeline, cutoff, others.asked)
    period = ALWAYS if lacks_clean_rows else Period(cutoff)
    return replace(
        record,
        backtest=scores(others, period),
        backtest_is_clean=period != ALWAYS,
        is_below_backtest=is_clearly_below(live.ic(ALWAYS).estimate, dates, others.ic(period).estimate),
    )


def live_record(answers: LiveAnswers, panel: Panel, cost_bps: float, model: RankingEntry | None = None) -> LiveRecord:
    """Return the record of these answers on the `live_panel`. It needs the `model` only for its backtest."""
    if answers.answers.empty:
        return LiveRecord(answers.counts, first_missing=answers.first_missing)
    is_live, signal = answers.mask, answers.answers["signal"].reindex(range(len(panel))).to_numpy(float)
    due = int((answers.due | is_live).sum())
    return replace(
        record_of(Backtest(panel, signal, is_live, cost_bps), answers.counts, model),
        due=due,
        coverage=int(np.count_nonzero(np.abs(signal) > 0)) / due,
        first_missing=answers.first_missing,
    )
