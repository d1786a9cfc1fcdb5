"""The IC by year, in a rolling window, and against the returns that follow a row's own."""

import datetime as dt
from dataclasses import dataclass

import numpy as np

from recall_pipeline.analysis.ranked_bets import LoneBets, RankedBets
from recall_pipeline.metrics.figures import FEWEST_BETS, figure
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.estimates import Interval
from recall_pipeline.stats.ranks import quantiles
from recall_pipeline.stats.score_series import ScoreSeries

LAGS = (1, 2, 3, 5, 10)
_FEWEST_DATES = 5
_ROLLING_POINTS = 30
# The rolling window holds this share of the dates, and at least this many.
_WINDOW_SHARE, _SHORTEST_WINDOW = 1 / 4, 30
# A lag is given if this share of the bets has an outcome that many steps later.
_FOLLOWED_SHARE = 0.5


@dataclass(frozen=True)
class PeriodIC:
    """The IC of the bets that were entered from `first` to `last`."""

    first: dt.date
    last: dt.date
    bets: int
    ic: Interval


@dataclass(frozen=True)
class LaggedIC:
    """The IC against the subject's return `lag` holding periods after the row's own."""

    lag: int
    ic: Interval


@dataclass(frozen=True)
class Steadiness:
    """Each list is empty where the rows can't fill it. `window` counts the dates in each rolling window."""

    years: list[PeriodIC]
    window: int
    rolling: list[PeriodIC]
    decay: list[LaggedIC]


def _between(series: ScoreSeries, days: np.ndarray, bets: np.ndarray) -> PeriodIC | None:
    """Return the IC on these consecutive `days`, or None if they are too few. `bets` counts each day's bets."""
    if len(days) < _FEWEST_DATES or bets.sum() < FEWEST_BETS:
        return None
    dates = series.timeline.dates
    within = (dates >= days[0]) & (dates <= days[-1])
    found = figure(ScoreSeries(series.timeline, np.where(within, series.values, np.nan), series.noise))
    return PeriodIC(days[0].item(), days[-1].item(), int(bets.sum()), found) if found else None


def _by_year(series: ScoreSeries, days: np.ndarray, bets: np.ndarray) -> list[PeriodIC]:
    years = days.astype("M8[Y]")
    found = (_between(series, days[years == year], bets[years == year]) for year in np.unique(years))
    return [each for each in found if each]


def _rolling(series: ScoreSeries, days: np.ndarray, bets: np.ndarray, window: int) -> list[PeriodIC]:
    if len(days) < 2 * window:
        return []
    starts = np.unique(np.linspace(0, len(days) - window, _ROLLING_POINTS).astype(int))
    found = (_between(series, days[start : start + window], bets[start : start + window]) for start in starts)
    return [each for each in found if each]


def _next_bets(panel: Panel) -> np.ndarray:
    """Return, for each bet, its subject's bet that is entered as it is left, or -1. A last -1 maps -1 to itself."""
    holdings = panel.holdings
    bet_of_holding = np.full(len(holdings.steps) + 1, -1)
    bet_of_holding[holdings.opens] = np.arange(len(panel))
    return np.append(bet_of_holding[holdings.rolls_into], -1)


def _against(ranked: RankedBets, later: np.ndarray) -> ScoreSeries:
    """Return the IC of each bet's signal for the outcome of the bet at its position in `later`."""
    panel, terms = ranked.panel, []
    for part in ranked.parts:
        others = later[part.bets]
        kept = others >= 0
        if not kept.any():
            continue
        if isinstance(part, LoneBets):
            outcomes = np.zeros(len(kept))
            outcomes[kept] = quantiles(panel.outcomes[others[kept]], part.pools[kept])
        else:
            steps = panel.timeline.steps
            outcomes = panel.outcome_ranks[others] / np.bincount(steps)[steps[others]]
        terms.append((part.bets[kept], part.terms(part.signal, outcomes, kept)))
    return ranked.correlation(ranked.scattered(terms))


def decay(ranked: RankedBets) -> list[LaggedIC]:
    """Return the IC against the subject's return 0, 1, 2, 3, 5 and 10 holding periods after the bet's own.

    The list stops at the first lag that under half of the bets reach, and is empty if that is the lag of 1.
    """
    own = figure(ranked.backtest.ic(ranked.period))
    # A question that is asked again has the same answer, and no next one.
    if ranked.panel.yes_no or own is None:
        return []
    next_bets, later, found = _next_bets(ranked.panel), np.arange(len(ranked.panel)), []
    for lag in range(1, max(LAGS) + 1):
        later = next_bets[later]
        if lag not in LAGS:
            continue
        followed = np.count_nonzero(ranked.scored & (later >= 0))
        if followed < max(_FOLLOWED_SHARE * ranked.scored.sum(), FEWEST_BETS):
            break
        lagged = figure(_against(ranked, later))
        if lagged:
            found.append(LaggedIC(lag, lagged))
    return [LaggedIC(0, own), *found] if found else []


def steadiness(ranked: RankedBets) -> Steadiness:
    """Return the IC in each calendar year, in a rolling window, and against later returns."""
    timeline, series = ranked.panel.timeline, ranked.backtest.ic(ranked.period)
    bets = np.bincount(timeline.day_numbers[ranked.scored & timeline.dated], minlength=len(timeline.days))
    days, bets = timeline.days[bets > 0], bets[bets > 0]
    window = max(int(len(days) * _WINDOW_SHARE), _SHORTEST_WINDOW)
    return Steadiness(_by_year(series, days, bets), window, _rolling(series, days, bets, window), decay(ranked))
