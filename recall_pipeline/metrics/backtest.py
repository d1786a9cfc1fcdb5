"""One signal's measures over any period."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recall_pipeline.metrics import ic, portfolio
from recall_pipeline.metrics.brier import brier_skill
from recall_pipeline.metrics.panel import SUBJECTS_FOR_A_CROSS_SECTION, Panel
from recall_pipeline.stats.periods import ALWAYS, Period
from recall_pipeline.stats.ranks import quantiles_so_far
from recall_pipeline.stats.score_series import ScoreSeries

# Centred quantiles lie between -1/2 and 1/2, so this is their mean size.
_MEAN_QUANTILE = 0.25


class BetTerms(NamedTuple):
    """`terms` has each bet's term of the IC, or NaN. `wide` marks the bets in cross-sections, and `ranks` has their
    signals' centred ranks there. `varies` marks the moments whose signals differ."""

    terms: np.ndarray
    wide: np.ndarray
    ranks: np.ndarray
    varies: np.ndarray


class Backtest:
    """One signal on a panel's rows, with its IC, its other measures and its portfolio over any period.

    Each array has one value a row. `signal` has NaN for no answer. `asked` marks the rows that the model covers,
    answered or not. `probability` is the chance of up or yes, where the model states one.

    The measures work on bets. Rows with the same subject, entry, exit and outcome are one bet, with their mean signal.
    """

    def __init__(
        self,
        panel: Panel,
        signal: np.ndarray,
        asked: np.ndarray | None = None,
        cost_bps: float = 0,
        probability: np.ndarray | None = None,
    ) -> None:
        self.panel, self.signal, self.cost_bps = panel, signal, cost_bps
        self.asked = ~np.isnan(signal) if asked is None else asked
        self.probability = np.broadcast_to(np.nan, len(signal)) if probability is None else probability
        self._bets = panel.bets
        self._timeline = panel.bets.timeline
        self._ics: dict[Period, ScoreSeries] = {}
        self._ic_bets: dict[Period, np.ndarray] = {}
        self._tracks: dict[Period, portfolio.Track] = {}

    def restricted_to(self, rows: np.ndarray) -> "Backtest":
        """Return a backtest of the same signal, as if only the rows in this mask had been asked."""
        probability = np.where(rows, self.probability, np.nan) if self.states_probabilities else None
        return Backtest(self.panel, np.where(rows, self.signal, np.nan), self.asked & rows, self.cost_bps, probability)

    @cached_property
    def bet_signal(self) -> np.ndarray:
        """Return each bet's signal: the mean of its answered rows' signals, or NaN if it has none."""
        bet_of_row, answered = self.panel.bet_of_row, ~np.isnan(self.signal)
        if bet_of_row is None:
            return self.signal
        with np.errstate(invalid="ignore"):
            means = np.bincount(bet_of_row, np.nan_to_num(self.signal)) / np.bincount(bet_of_row, answered)
        return means.round(12)  # Or the mean of equal signals might differ from them.

    @cached_property
    def _bet_asked(self) -> np.ndarray:
        bet_of_row = self.panel.bet_of_row
        return self.asked if bet_of_row is None else np.bincount(bet_of_row, self.asked) > 0

    def _as_rows(self, bets: np.ndarray) -> np.ndarray:
        """Return a mask of the rows behind these bets' signals. A blank row counts only if its whole bet is blank."""
        bet_of_row = self.panel.bet_of_row
        if bet_of_row is None:
            return bets
        return self.asked & bets[bet_of_row] & (np.isnan(self.signal) == np.isnan(self.bet_signal)[bet_of_row])

    def _count(self, bets: np.ndarray) -> np.ndarray:
        """Return how many of these bets each time of entry has."""
        return np.bincount(self._timeline.steps[bets], minlength=len(self._bets.wide_moments))

    def _in(self, period: Period) -> np.ndarray:
        return self._bet_asked & self._timeline.within(period)

    def _in_cross_sections(self, bets: np.ndarray) -> np.ndarray:
        """Return a mask of those of these bets that share their entry with enough others of them to be ranked."""
        if not self._bets.wide_moments.any():
            return np.zeros_like(bets)
        wide = self._bets.wide_moments & (self._count(bets) >= SUBJECTS_FOR_A_CROSS_SECTION)
        return bets & wide[self._timeline.steps]

    @cached_property
    def _wide(self) -> np.ndarray:
        return self._in_cross_sections(self._bet_asked)

    def is_across_subjects(self, period: Period = ALWAYS) -> bool:
        """Return whether at least half of its bets are in cross-sections: five or more subjects with one entry."""
        bets = self._in(period)
        bets = bets if bets.any() else self._bet_asked
        return bool(bets.any() and 2 * np.count_nonzero(bets & self._wide) >= np.count_nonzero(bets))

    def _ranked(self, bets: np.ndarray) -> ic.CrossSections:
        signal = ic.with_picks(self._bets, np.where(bets, self.bet_signal, np.nan), bets)
        return ic.across_subjects(self._bets, signal)

    @cached_property
    def _all_ranked(self) -> ic.CrossSections:
        return self._ranked(self._wide)

    def bet_terms(self, period: Period) -> BetTerms:
        """Return each bet's term of the IC in the period, with the ranks behind those terms.

        A bet in a cross-section gets its term of Spearman's correlation there. The others get those of `ic.over_time`,
        or of `ic.of_questions` if they are scattered yes/no questions.
        """
        bets, steps = self._in(period), self._timeline.steps
        wide = bets & self._wide
        terms, ranks, varies = np.full(len(bets), np.nan), np.zeros(len(bets)), np.zeros(steps.max() + 1, bool)
        if wide.any():
            # A cutoff can fall between the exits of one moment's bets, which are then ranked again.
            is_whole = not (self._wide & ~bets & (self._count(wide) > 0)[steps]).any()
            wide = wide if is_whole else self._in_cross_sections(bets)
            found = self._all_ranked if is_whole else self._ranked(wide)
            terms, ranks, varies = np.where(wide, found.terms, np.nan), found.ranks, found.varies
        thin = np.flatnonzero(bets & ~wide)
        groups, answered = ic.past_groups(self._bets, thin), ~np.isnan(self.bet_signal[thin])
        thin = thin[answered]
        signal, outcomes = self.bet_signal[thin], self._bets.outcomes[thin]
        if self._bets.is_scattered_questions:
            terms[thin] = ic.of_questions(signal, outcomes, steps[thin])
        else:
            terms[thin] = ic.over_time(signal, outcomes, groups[answered], steps[thin])
        return BetTerms(terms, wide, ranks, varies)

    def ic(self, period: Period) -> ScoreSeries:
        """Return the information coefficient in the period: the rank correlation of signal and outcome.

        In a dense panel each cross-section counts once, as in alphalens. Elsewhere each bet counts once.
        """
        if period not in self._ics:
            found = self.bet_terms(period)
            self._ic_bets[period] = ~np.isnan(found.terms)
            self._ics[period] = self.averaged(found)
        return self._ics[period]

    def averaged(self, found: BetTerms) -> ScoreSeries:
        """Return the series whose mean averages these terms as the IC does: by entry in a dense panel, else by bet."""
        if self._bets.is_dense:
            return self._by_moment(found.terms, found.wide, found.varies)
        return ScoreSeries(self._timeline, found.terms, 1.0)

    def _by_moment(self, terms: np.ndarray, wide: np.ndarray, varies: np.ndarray) -> ScoreSeries:
        """Return the terms' mean at each entry. One with no cross-section is weighted by its share of a usual one."""
        moments, known = self._timeline.by_moment, ~np.isnan(terms)
        sizes, is_wide = self._count(known), self._count(wide) > 0
        used = sizes > 0
        sums = np.bincount(self._timeline.steps[known], terms[known], len(sizes))
        means = np.where(used, sums / sizes.clip(1), np.nan)
        if not used.any():
            return ScoreSeries(moments, means)
        usual = np.median(sizes[used & is_wide]) if (used & is_wide).any() else 1
        weights = np.where(is_wide, 1, sizes / usual)
        weights /= weights[used].mean()
        # The terms below have a plain mean that equals this weighted one.
        mean = np.average(means[used], weights=weights[used])
        null_variance = weights**2 / np.where(is_wide, sizes - 1, sizes).clip(1)
        # A constant signal scores exactly 0 with no variance, and would rank first by its lower bound. So one that
        # never varies keeps the variance of a random signal.
        if varies[used].any():
            null_variance[is_wide & ~varies] = 0
        return ScoreSeries(moments, weights * means + (1 - weights) * mean, float(null_variance[used].mean()))

    def ic_rows(self, period: Period) -> np.ndarray:
        """Return a mask of the rows that the period's IC is computed from."""
        self.ic(period)
        return self._as_rows(self._ic_bets[period])

    @cached_property
    def _moment_means(self) -> tuple[np.ndarray, np.ndarray]:
        # Rounded, so that a signal which sums to zero at every moment is seen to be constant.
        means = self._timeline.moment_means
        return means(self.bet_signal).round(12), means(np.where(self._bet_asked, self._bets.outcomes, np.nan))

    def of_the_market(self) -> "Backtest":
        """Return the backtest of one series: each entry's mean signal, as a bet on that entry's mean outcome."""
        signal, outcomes = self._moment_means
        panel = Panel(self._timeline.by_moment, np.sign(np.nan_to_num(outcomes)).astype(np.int8), outcomes)
        return Backtest(panel, signal, cost_bps=self.cost_bps)

    def timing(self, period: Period) -> ScoreSeries:
        """Return the timing IC: the rank correlation over time of each entry's mean signal with its mean outcome.

        Where the bets are not in cross-sections, this is the IC itself.
        """
        if not self.is_across_subjects(period):
            return self.ic(period)
        moments, (signal, outcomes) = self._timeline.by_moment, self._moment_means
        steps = np.flatnonzero(moments.within(period) & ~np.isnan(signal))
        values = np.full(len(signal), np.nan)
        values[steps] = ic.over_time(signal[steps], outcomes[steps], np.zeros_like(steps), steps)
        return ScoreSeries(moments, values, 1.0)

    @cached_property
    def states_probabilities(self) -> bool:
        """Return whether more than half of its answers come with a probability."""
        return bool(2 * np.count_nonzero(~np.isnan(self.probability)) > np.count_nonzero(~np.isnan(self.signal)))

    def brier_skill(self, period: Period) -> ScoreSeries:
        """Return the Brier skill score of its probabilities in the period, against the base rate. Higher is better."""
        return brier_skill(self.panel, self.probability, self.asked & self.panel.timeline.within(period))

    def weights(self) -> np.ndarray:
        """Return each bet's portfolio weight among the bets with its time of entry. No weight uses a later signal.

        Across subjects, weights follow the signal's centred ranks, long and short, with a gross exposure of 1. A bet
        that is entered with too few others for that is ranked among earlier signals, and sized as in a typical
        cross-section. In a study of single series, each bet gets an equal weight, with the sign of its signal.
        """
        steps, signal = self._timeline.steps, self.bet_signal
        if not self.is_across_subjects():
            return np.sign(np.nan_to_num(signal)) / np.maximum(self._count(self._bet_asked), 1)[steps]
        weights = portfolio.long_short(self._bets, self._all_ranked.ranks)
        # A bet with few companions gets the size of one in a cross-section, and not a whole tranche.
        thin, sizes = np.flatnonzero(self._bet_asked & ~self._wide), self._count(self._wide)
        groups, answered = ic.past_groups(self._bets, thin), ~np.isnan(signal[thin])
        thin = thin[answered]
        ranks = quantiles_so_far(signal[thin], groups[answered], steps[thin])
        weights[thin] = ranks / _MEAN_QUANTILE / np.median(sizes[sizes > 0])
        return weights

    @cached_property
    def _trading(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each bet's profit, and each entry's turnover and share of the capital."""
        weights, held = self.weights(), self._bet_asked & self._timeline.dated
        returns = np.nan_to_num(self._bets.returns)
        traded = self._bets.holdings.traded(weights, returns, held)
        return weights * returns, traded, portfolio.capital_shares(self._bets, held)

    def priced(self, period: Period) -> np.ndarray:
        """Return a mask of the bets in the period's portfolio: those that were asked, are dated and have a return."""
        return self._in(period) & self._timeline.dated & ~np.isnan(self._bets.returns)

    def traded_rows(self, period: Period) -> np.ndarray:
        """Return a mask of the rows whose bets are in the period's portfolio."""
        return self._as_rows(self.priced(period))

    def track(self, period: Period) -> portfolio.Track:
        """Return the portfolio's returns in the period, after `cost_bps` is charged on its turnover."""
        if period not in self._tracks:
            timeline, bets, (profits, traded, shares) = self._timeline, self.priced(period), self._trading
            gross = np.bincount(timeline.steps, np.where(bets, profits, 0))
            returns = np.where(self._count(bets) > 0, gross - traded * self.cost_bps / 1e4, np.nan)
            moments = timeline.by_moment
            self._tracks[period] = portfolio.Track(moments, returns, shares, traded, self._bets.holdings.own_overlap)
        return self._tracks[period]

    def gross_track(self, period: Period) -> portfolio.Track:
        """Return the portfolio's returns in the period, before trading costs."""
        track = self.track(period)
        return replace(track, returns=track.returns + track.traded * self.cost_bps / 1e4)

    def sharpe(self, period: Period) -> ScoreSeries:
        """Return the portfolio's annualised Sharpe ratio in the period, after costs."""
        return self.track(period).sharpe

    def performance(self, period: Period) -> portfolio.Performance | None:
        """Return the portfolio's figures in the period, after costs. None without returns, or with too few dates.

        A portfolio that can be long on balance is also compared with buy-and-hold.
        """
        found = self.track(period).performance() if self.panel.has_returns else None
        if found is None or self.is_across_subjects():
            return found
        return replace(found, buy_and_hold=self._buy_and_hold(period))

    @cached_property
    def _always_long(self) -> "Backtest":
        return Backtest(self.panel, np.where(self.asked, 1.0, np.nan), self.asked, self.cost_bps)

    def _buy_and_hold(self, period: Period) -> portfolio.BuyAndHold:
        held, limits = self._always_long.sharpe(period), (-portfolio.MAX_SHARPE, portfolio.MAX_SHARPE)
        return portfolio.BuyAndHold(
            sharpe=held.estimate.interval(*limits),
            lead=(self.sharpe(period) - held).interval(*limits),
            long_share=float((self.bet_signal[self.priced(period)] > 0).mean()),
        )
