"""A portfolio before and after its trading costs."""

from dataclasses import dataclass

from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.figures import NO_LIMIT, figure, ratio, unbounded_figure
from recall_pipeline.metrics.portfolio import MAX_SHARPE
from recall_pipeline.stats.estimates import Interval
from recall_pipeline.stats.periods import Period


@dataclass(frozen=True)
class Costs:
    """The returns are yearly. `breakeven_bps` is the cost at which the profit ends: 0 if there is no profit to end,
    and None if nothing is traded."""

    gross_return: Interval
    net_return: Interval
    gross_sharpe: Interval
    net_sharpe: Interval
    breakeven_bps: Interval | None

    @property
    def loses_money(self) -> bool:
        """Return whether the estimated yearly return after costs is below 0."""
        return self.net_return.value < 0

    @property
    def may_take_the_profit(self) -> bool:
        """Return whether costs take over half of the gross return, and the rest is not shown to be above 0."""
        return self.net_return.value < self.gross_return.value / 2 and self.net_return.lo <= 0


def costs(backtest: Backtest, period: Period) -> Costs | None:
    """Return the yearly return and the Sharpe ratio before and after costs, and the break-even cost.

    That cost is the gross profit over the amount traded. The result is None without returns, or with too few dates.
    """
    if not backtest.panel.has_returns:
        return None
    gross, net = backtest.gross_track(period), backtest.track(period)
    gross_return, net_return = (unbounded_figure(track.annual_return) for track in (gross, net))
    gross_sharpe, net_sharpe = (figure(track.sharpe, -MAX_SHARPE, MAX_SHARPE) for track in (gross, net))
    if not (gross_return and net_return and gross_sharpe and net_sharpe):
        return None
    breakeven = ratio(gross.moments, 1e4 * gross.returns * gross.shares, gross.traded * gross.shares)
    return Costs(gross_return, net_return, gross_sharpe, net_sharpe, figure(breakeven, 0.0, NO_LIMIT))
