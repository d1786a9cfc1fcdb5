"""A model's record on the rows that it answered before their deadlines, beside its backtest."""

import datetime as dt
from dataclasses import astuple, dataclass, field

import numpy as np

from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.portfolio import MAX_SHARPE
from recall_pipeline.ranking.board import Scores
from recall_pipeline.ranking.measures import scores
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.stats.estimates import Interval
from recall_pipeline.stats.periods import ALWAYS, Period
from recall_pipeline.stats.score_series import ScoreSeries
from recall_pipeline.stats.sequential import is_clearly_below, sequence_interval


@dataclass(frozen=True)
class LiveCounts:
    """What became of a model's recorded answers that are not scored as live.

    `open` ones still lack an outcome, and `overdue` are those of them that are no later than some resolved row.
    `dropped` ones are about rows that the study no longer has. `repeated` ones follow another answer to their
    row. The last two count among the live answers: `stated` ones have only the user's word for their time, and
    `after_entry` ones came over a day after their row's entry.
    """

    open: int = 0
    overdue: int = 0
    dropped: int = 0
    late: int = 0
    reworded: int = 0
    other_model: int = 0
    repeated: int = 0
    stated: int = 0
    after_entry: int = 0

    @property
    def missing(self) -> int:
        """The answers that came in time, and should have been scored by now."""
        return self.overdue + self.dropped + self.reworded + self.other_model

    def __add__(self, other: "LiveCounts") -> "LiveCounts":
        return LiveCounts(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class LiveRecord:
    """The intervals of `ic` and `sharpe` are those of a confidence sequence.

    `backtest` is on the model's other rows: the clean ones if `backtest_is_clean`, and otherwise all of them.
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


@dataclass(frozen=True)
class LedgerSummary:
    """`unscored` counts the lines of each model that has no result, or that the study no longer lists."""

    seal: str
    lines: int
    unscored: dict[str, int] = field(default_factory=dict)


def _interval(series: ScoreSeries, dates: int, most: float) -> Interval | None:
    return sequence_interval(series.estimate, dates, -most, most) if len(series.rows) else None


def _backtest(model: RankingEntry, live: np.ndarray) -> tuple[Backtest, Period]:
    """Its answers that are not live, and their clean period if that has enough rows to be ranked on."""
    others, cutoff = model.backtest.restricted_to(~live), model.cutoff.cutoff
    lacks_clean_rows = model.live_only or model.minimums.shortfall(others.panel.timeline, cutoff, others.asked)
    return others, ALWAYS if lacks_clean_rows else Period(cutoff)


def live_record(model: RankingEntry, counts: LiveCounts) -> LiveRecord:
    if model.live is None:
        return LiveRecord(counts)
    live, panel = model.backtest.restricted_to(model.live), model.backtest.panel
    dates, days = panel.timeline.count_dates(model.live), panel.timeline.dates[model.live & panel.timeline.dated]
    others, period = _backtest(model, model.live)
    live_ic, backtest_ic = live.ic(ALWAYS).estimate, others.ic(period).estimate
    return LiveRecord(
        counts=counts,
        rows=int(model.live.sum()),
        dates=dates,
        first=days.min().item() if len(days) else None,
        last=days.max().item() if len(days) else None,
        ic=_interval(live.ic(ALWAYS), dates, 1.0),
        sharpe=_interval(live.sharpe(ALWAYS), dates, MAX_SHARPE) if panel.has_returns else None,
        backtest=scores(others, period),
        backtest_is_clean=period != ALWAYS,
        is_below_backtest=is_clearly_below(live_ic, dates, backtest_ic),
    )
