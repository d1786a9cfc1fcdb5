"""What the ranking is given of each model."""

import datetime as dt
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from recall_pipeline.memory.cutoff import with_live_answers
from recall_pipeline.memory.findings import EffectiveCutoff, Mask
from recall_pipeline.memory.inflation import ModelSignal
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.mia.trust_result import Link
from recall_pipeline.stats.timeline import Timeline


@dataclass(frozen=True)
class Minimums:
    """The fewest clean rows and dates on which a model is ranked."""

    rows: int = 30
    dates: int = 5

    def shortfall(self, timeline: Timeline, cutoff: dt.date, covered: np.ndarray | bool = True) -> str | None:
        """Return a message if too few of the `covered` rows or their dates are after the cutoff, and otherwise None."""
        clean = timeline.clean(cutoff) & covered
        rows, dates = int(clean.sum()), timeline.count_dates(clean)
        if rows >= self.rows and dates >= self.dates:
            return None
        return f"too few clean rows: {rows} on {dates} dates after {cutoff}, and it needs {self.rows} on {self.dates}"


@dataclass(frozen=True)
class RankingEntry(ModelSignal):
    """`signs` are those of memory that it shows on its own. `barred` says why it may not be ranked, and
    `eliminated` how it lost a race. `live` marks the rows that it answered before their deadlines, if there are any,
    and `live_only` says why no other row is clean for it."""

    cutoff: EffectiveCutoff
    signs: list[str]
    link: Link = "none"
    masked: Backtest | None = None
    mask: Mask | None = None
    planted: bool = False
    barred: str | None = None
    eliminated: str | None = None
    minimums: Minimums = field(default_factory=Minimums)
    live: np.ndarray | None = None
    live_only: str | None = None
    was_raced: bool = False
    live_panel: Panel | None = None

    @property
    def on_live_panel(self) -> Backtest:
        """The same signal on the returns that live records use, which are the tradable ones where rows have them."""
        own = self.backtest
        return Backtest(self.live_panel or own.panel, own.signal, own.asked, own.cost_bps, own.probability)

    def with_live(self, live: np.ndarray) -> "RankingEntry":
        """Return the model with the rows in this mask marked as answered before their deadlines.

        A fall among those rows can't be memory, so its sign and its move of the cutoff are taken back.
        """
        if not live.any():
            return self
        cutoff = with_live_answers(self.cutoff, self.backtest, live)
        taken_back = set(self.cutoff.signs) - set(cutoff.signs)
        return replace(self, live=live, cutoff=cutoff, signs=[sign for sign in self.signs if sign not in taken_back])

    @property
    def as_ranked(self) -> "RankingEntry":
        """Return the model as the leaderboard takes it: with only its clean and live rows, and a cutoff before all."""
        if self.live is None and not self.live_only:
            return self
        return self._with_only_clean_rows

    @cached_property
    def _with_only_clean_rows(self) -> "RankingEntry":
        timeline, cutoff = self.backtest.panel.timeline, self.cutoff.cutoff
        clean = np.zeros(len(timeline.dates), bool) if self.live_only else timeline.clean(cutoff)
        if self.live is not None:
            clean |= self.live
            eve_of_first = timeline.earliest[self.live].min().item() - dt.timedelta(days=1)
            cutoff = eve_of_first if self.live_only else min(cutoff, eve_of_first)
        # A model that sees the present may have read part of a row's `return` before it answered.
        backtest = self.on_live_panel if self.live_only else self.backtest
        return replace(self, backtest=backtest.restricted_to(clean), cutoff=replace(self.cutoff, cutoff=cutoff))
