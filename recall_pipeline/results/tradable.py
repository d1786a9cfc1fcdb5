"""A model's edge and profit on `tradable_return`, and whether its profit has lasted."""

from dataclasses import dataclass, replace

import numpy as np

from recall_pipeline.analysis.blend import CleanSignal
from recall_pipeline.analysis.costs import costs
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.figures import FEWEST_BETS, NO_LIMIT, figure, unbounded_figure
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.results.analysis_types import Profit, Tradable, YearlyReturn
from recall_pipeline.stats.score_series import ScoreSeries

_FEWEST_ENTRIES_A_YEAR = 5


@dataclass(frozen=True)
class TradableReturns:
    """`panel` has `tradable_return` as its returns. Only its `known` rows may be scored."""

    panel: Panel
    known: np.ndarray

    @classmethod
    def of(cls, stated: Panel, returns: np.ndarray | None) -> "TradableReturns | None":
        """Return None if no row has a tradable return."""
        if returns is None or stated.yes_no or np.isnan(returns).all():
            return None
        known = ~np.isnan(returns)
        # A panel with many blank returns would be scored on its directions alone, so the blanks get stand-ins.
        filled = np.where(known, returns, stated.outcomes)
        return cls(replace(stated, directions=np.sign(filled).astype(np.int8), returns=filled), known)

    def backtest(self, stated: Backtest) -> Backtest:
        """Return the same signal, scored on the tradable returns.

        It trades as much as before, since a position can be held from one row's first price to the next row's.
        """
        kept = self.on_known_rows(stated)
        return Backtest(self.panel, kept.signal, kept.asked, kept.cost_bps, kept.probability)

    def on_known_rows(self, stated: Backtest) -> Backtest:
        return stated if self.known[stated.asked].all() else stated.restricted_to(self.known)


def tradable_figures(stated: CleanSignal, traded: Backtest, returns: TradableReturns) -> Tradable | None:
    """Return the IC and the portfolio of `traded`, which is `returns.backtest`. None with too few rows."""
    period, answered = stated.period, stated.answered
    rows = int(np.count_nonzero(answered & returns.known))
    if not rows:
        return None
    after, before = traded.ic(period), returns.on_known_rows(stated.backtest).ic(period)
    ic, stated_ic = figure(after), figure(before)
    if not ic or not stated_ic:
        return None
    return Tradable(
        rows=rows,
        share=rows / int(answered.sum()),
        ic=ic,
        stated_ic=stated_ic,
        fall=(before - after).interval(),
        costs=costs(traded, period),
    )


def profit_over_time(clean: CleanSignal) -> Profit | None:
    """Return the yearly return after costs in each calendar year, and in each half of the entries.

    The halves are compared by Welch's test. None with too few entries for two halves.
    """
    track = clean.backtest.track(clean.period)
    entries = np.flatnonzero(~np.isnan(track.returns))
    if len(entries) < FEWEST_BETS:
        return None

    def net_return(some: np.ndarray) -> ScoreSeries:
        returns = np.full(len(track.returns), np.nan)
        returns[some] = track.returns[some]
        return replace(track, returns=returns).annual_return

    halves = np.array_split(entries, 2)
    earlier, later = (net_return(half) for half in halves)
    earlier_figure, later_figure = unbounded_figure(earlier), unbounded_figure(later)
    if not earlier_figure or not later_figure:
        return None
    years = track.moments.dates[entries].astype("M8[Y]")
    by_year = []
    for year in np.unique(years):
        in_year = entries[years == year]
        if len(in_year) >= _FEWEST_ENTRIES_A_YEAR and (found := unbounded_figure(net_return(in_year))):
            by_year.append(YearlyReturn(year.item().year, found))
    return Profit(
        years=by_year,
        later_from=track.moments.dates[halves[1][0]].item(),
        earlier=earlier_figure,
        later=later_figure,
        fall=(earlier.estimate - later.estimate).interval(-NO_LIMIT, NO_LIMIT),
    )
