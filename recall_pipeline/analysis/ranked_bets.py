"""The bets behind one IC, with their signals and outcomes as ranks, so that other correlations can be taken on them.

As in the IC itself, a bet is either in a cross-section or alone, and the two kinds are ranked in different ways.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recall_pipeline.analysis.exposures import Factor
from recall_pipeline.metrics import ic
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.periods import Period
from recall_pipeline.stats.ranks import centred, quantiles, quantiles_so_far, unit_scale
from recall_pipeline.stats.score_series import ScoreSeries
from recall_pipeline.tables.numbering import group_numbers


@dataclass(frozen=True)
class CrossSectionBets:
    """`bets` holds positions among the panel's bets. The other arrays have one value for each of those.

    `signal` and `outcomes` are centred quantiles at each moment.
    """

    bets: np.ndarray
    steps: np.ndarray
    signal: np.ndarray
    outcomes: np.ndarray

    def ranks_of(self, factor: Factor) -> np.ndarray:
        """Return each bet's quantile of the factor at its entry, centred on the mean of these bets at that entry."""
        return centred(factor.quantiles_by_moment[self.bets], self.steps)

    def peers(self, groups: np.ndarray) -> np.ndarray:
        """Return a number for each bet, which is the same for bets with the same group and entry."""
        return group_numbers(self.steps, groups[self.bets])

    def terms(self, signal: np.ndarray, outcomes: np.ndarray, kept: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return one term for each `kept` bet, whose mean is the correlation of these ranks within entries."""
        steps = self.steps[kept]
        return unit_scale(centred(signal[kept], steps)) * unit_scale(centred(outcomes[kept], steps))


@dataclass(frozen=True)
class LoneBets:
    """The bets outside cross-sections. `bets` holds their positions, and each other array one value for each.

    `signal` is a centred quantile among the earlier bets of the same pool, and `outcomes` one among the whole pool.
    """

    bets: np.ndarray
    steps: np.ndarray
    signal: np.ndarray
    outcomes: np.ndarray
    pools: np.ndarray

    @classmethod
    def of(cls, backtest: Backtest, bets: np.ndarray, pools: np.ndarray) -> "LoneBets":
        """Return the bets at these positions, with their signals and outcomes ranked within their `pools`."""
        panel = backtest.panel.bets
        steps = panel.timeline.steps[bets]
        signal = quantiles_so_far(backtest.bet_signal[bets], pools, steps)
        return cls(bets, steps, signal, quantiles(panel.outcomes[bets], pools), pools)

    def ranks_of(self, factor: Factor) -> np.ndarray:
        """Return each bet's centred quantile of the factor among its pool's bets so far. An unknown value gets 0."""
        values, ranks = factor.values[self.bets], np.zeros(len(self.bets))
        known = ~np.isnan(values)
        if known.any():
            ranks[known] = quantiles_so_far(values[known], self.pools[known], self.steps[known])
        return ranks

    def peers(self, groups: np.ndarray) -> np.ndarray:
        """Return a number for each bet, which is the same for bets of the same group."""
        return group_numbers(groups[self.bets])

    def terms(self, signal: np.ndarray, outcomes: np.ndarray, kept: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return one term for each `kept` bet, whose mean is these ranks' correlation by recursive demeaning."""
        return ic.terms_over_time(signal[kept], outcomes[kept], self.pools[kept], self.steps[kept])


Part = CrossSectionBets | LoneBets


class RankedBets:
    """One signal's bets over one period."""

    def __init__(self, backtest: Backtest, period: Period) -> None:
        self.backtest, self.period = backtest, period
        self.panel: Panel = backtest.panel.bets
        self._found = backtest.bet_terms(period)
        # Each bet's term of the IC, or NaN.
        self.terms = self._found.terms
        self.scored = ~np.isnan(self.terms)

    @cached_property
    def in_cross_sections(self) -> CrossSectionBets:
        """Return the scored bets that are in cross-sections, with their quantiles at each entry."""
        all_steps = self.panel.timeline.steps
        bets = np.flatnonzero(self.scored & self._found.wide)
        steps = all_steps[bets]
        signal = self._found.ranks[bets] / np.bincount(steps)[steps]
        outcomes = self.panel.outcome_ranks[bets] / np.bincount(all_steps)[steps]
        return CrossSectionBets(bets, steps, signal, outcomes)

    @cached_property
    def alone(self) -> LoneBets:
        """Return the scored bets that are in no cross-section, with their quantiles over time."""
        bets = np.flatnonzero(self.scored & ~self._found.wide)
        if not len(bets):
            return LoneBets(bets, bets, np.zeros(0), np.zeros(0), bets)
        return LoneBets.of(self.backtest, bets, ic.past_groups(self.panel, bets))

    @property
    def parts(self) -> list[Part]:
        """Return the bets in cross-sections and the lone bets, leaving out a kind that has none."""
        parts: list[Part] = [self.in_cross_sections, self.alone]
        return [part for part in parts if len(part.bets)]

    @cached_property
    def is_across_subjects(self) -> bool:
        """Return whether at least half of the period's bets are in cross-sections."""
        return self.backtest.is_across_subjects(self.period)

    def scattered(self, parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """Return one value for each of the panel's bets, from pairs of positions and values. The others get NaN."""
        found = np.full(len(self.terms), np.nan)
        for bets, values in parts:
            found[bets] = values
        return found

    def correlation(self, terms: np.ndarray) -> ScoreSeries:
        """Return the series that averages a correlation's terms, one for each of the panel's bets, as the IC does."""
        return self.backtest.averaged(self._found._replace(terms=terms))

    def mean(self, bets: np.ndarray, values: np.ndarray) -> ScoreSeries:
        """Return the series of these bets' mean value. In a dense panel each entry counts once, and else each bet."""
        timeline = self.panel.timeline
        if not self.panel.is_dense:
            return ScoreSeries(timeline, self.scattered([(bets, values)]))
        steps, moments = timeline.steps[bets], len(timeline.by_moment.steps)
        with np.errstate(invalid="ignore"):
            means = np.bincount(steps, values, moments) / np.bincount(steps, minlength=moments)
        return ScoreSeries(timeline.by_moment, means)

    def ic_of(self, bets: np.ndarray) -> ScoreSeries:
        """Return the IC of the bets at these positions, which keep the ranks that they have among all bets."""
        series = self.mean(bets, self.terms[bets])
        return series if self.panel.is_dense else replace(series, noise=1.0)
