"""What trading a signal would have earned, in calendar time.

The bets entered at one moment are a tranche. Its weights have a gross of 1, and it gets a share of the capital.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.estimates import Interval
from recall_pipeline.stats.score_series import ScoreSeries
from recall_pipeline.stats.timeline import Timeline

# Where an interval has no end.
MAX_SHARPE = 999.0
_DAYS_A_YEAR = 365.25
_FEWEST_DATES = 3
# The capital is divided for as many tranches as are open at this quantile of the entries.
_USUALLY_OPEN = 0.75


@dataclass(frozen=True)
class BuyAndHold:
    """The Sharpe ratio of being long on all of a model's rows, at the same costs.

    `lead` is the model's ratio less that one, and `long_share` is the share of its bets on which it is long.
    """

    sharpe: Interval
    lead: Interval
    long_share: float


@dataclass(frozen=True)
class Performance:
    """`turnover` is what is bought and sold at each rebalancing, as a multiple of the capital that is rebalanced.

    `buy_and_hold` is given where the position is the signal's sign, and so can be long on balance.
    """

    annual_return: float
    sharpe: Interval
    drawdown: float
    turnover: float
    buy_and_hold: BuyAndHold | None = None


def long_short(panel: Panel, ranks: np.ndarray) -> np.ndarray:
    """Return weights in proportion to the centred ranks, whose absolute values sum to 1 at each time of entry."""
    steps = panel.timeline.steps
    gross = np.bincount(steps, np.abs(ranks))
    return ranks / np.where(gross, gross, 1)[steps]


def capital_shares(panel: Panel, held: np.ndarray) -> np.ndarray:
    """Return the share of the capital that goes to the `held` bets of each time of entry, which are a tranche.

    It is one over the number of tranches that are usually open at once, or over the number open then, if higher.
    """
    steps, count = panel.timeline.steps[held], panel.timeline.steps.max() + 1
    sizes = np.bincount(steps, minlength=count)
    if not len(steps):
        return np.ones(count)
    left = np.bincount(steps + panel.holdings.spans[held], 1 / sizes[steps], count)[:count]
    open_now = np.cumsum(np.sign(sizes) - left).round(9)
    return 1 / np.maximum(open_now, np.quantile(open_now[sizes > 0], _USUALLY_OPEN, method="lower")).clip(1)


@dataclass(frozen=True)
class Track:
    """A portfolio over one period. Each array has one value for each of `moments`.

    `returns` is each tranche's, after costs and over its whole horizon, and NaN where there is none. `own_overlap` is
    how many holdings of one subject are usually open at once.
    """

    moments: Timeline
    returns: np.ndarray
    shares: np.ndarray
    traded: np.ndarray
    own_overlap: int

    @cached_property
    def _tranches(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.returns))

    @cached_property
    def _profits(self) -> np.ndarray:
        """Return each tranche's profit, as a share of the whole capital."""
        return (self.returns * self.shares)[self._tranches]

    @cached_property
    def _periods(self) -> tuple[float, float] | None:
        """Return the number of periods in the track, and in a year. None with too few dates.

        Each tranche is a period, and so is each equally long stretch with no position.
        """
        calendar, tranches = self.moments.calendar, self._tranches
        entries = np.floor(calendar.trading_time(self.moments.entries[tranches]))
        days, firsts = np.unique(entries, return_index=True)
        if len(days) < _FEWEST_DATES:
            return None
        exits = np.floor(calendar.trading_time(self.moments.exits[tranches]))
        exits = np.maximum(np.maximum.reduceat(exits, firsts), days + 1)
        length = min(np.median(np.diff(days)), np.median(exits - days))
        idle = np.round((days[1:] - np.maximum.accumulate(exits)[:-1]).clip(0) / length).sum()
        tranches_a_day = len(tranches) / len(days)
        years = np.ptp(self.moments.dates[tranches].view(int)).clip(1) / _DAYS_A_YEAR
        a_year = (len(days) + idle - 1) / years
        return float((len(days) + idle) * tranches_a_day), float(a_year * tranches_a_day)

    @cached_property
    def _overlap(self) -> float:
        """Return how many consecutive tranches have the same risk, for annualising the Sharpe ratio.

        Overlapping tranches in one subject are taken to. Others do as far as their profits are correlated.
        """
        open_at_once = 1 / float(np.median(self.shares[self._tranches]))
        if open_at_once <= self.own_overlap or not self._profits.var():
            return open_at_once
        together = self.moments.dependence.variance_of_sum(self._profits, self._tranches).value
        return float(np.clip(together / (self._profits.var() * len(self._profits)), self.own_overlap, open_at_once))

    @cached_property
    def sharpe(self) -> ScoreSeries:
        """Return terms whose mean is the annualised Sharpe ratio, with no risk-free rate taken off.

        Each tranche's term is the ratio plus the tranche's influence on it. This is the delta method, so the interval
        allows for skew and fat tails.
        """
        terms = np.full(len(self.returns), np.nan)
        if self._periods is None:
            return ScoreSeries(self.moments, terms)
        (periods, a_year), profits = self._periods, self._profits
        mean = profits.sum() / periods
        deviation = math.sqrt(max(profits @ profits - periods * mean**2, 0) / (periods - 1))
        # Periods with no position have no term, so each tranche's term represents `stands_for` periods.
        yearly, stands_for = a_year / self._overlap, periods / len(profits)
        terms[self._tranches] = 0
        if deviation > 1e-9:
            ratio, scores = mean / deviation, (profits - mean) / deviation
            influence = scores - ratio / 2 * scores**2
            terms[self._tranches] = (ratio + (influence - influence.mean()) / stands_for) * math.sqrt(yearly)
        return ScoreSeries(self.moments, terms, yearly / stands_for)

    @property
    def annual_return(self) -> ScoreSeries:
        """Return terms whose mean is the yearly return: the mean profit of a period, times the periods in a year."""
        if self._periods is None:
            return ScoreSeries(self.moments, np.full(len(self.returns), np.nan))
        periods, a_year = self._periods
        return ScoreSeries(self.moments, self.returns * self.shares * len(self._tranches) / periods * a_year)

    @property
    def equity(self) -> np.ndarray:
        """Return the compounded value of 1 after each time of entry. A tranche's profit is booked at its entry."""
        return np.cumprod(np.maximum(1 + np.nan_to_num(self.returns * self.shares), 0))

    def performance(self) -> Performance | None:
        """Return the yearly return, Sharpe ratio, largest drawdown and mean turnover. None with under three dates."""
        if self._periods is None:
            return None
        (periods, a_year), curve = self._periods, self.equity
        return Performance(
            annual_return=float(self._profits.sum() / periods * a_year),
            sharpe=self.sharpe.estimate.interval(-MAX_SHARPE, MAX_SHARPE),
            drawdown=float((1 - curve / np.maximum.accumulate(curve.clip(1))).max()),
            turnover=float(self.traded[self._tranches].mean()),
        )
