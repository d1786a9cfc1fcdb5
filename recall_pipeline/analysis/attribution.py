"""Where an edge comes from: which quantiles of the signal, which leg, which groups and which subjects."""

from dataclasses import dataclass, replace

import numpy as np

from recall_pipeline.analysis.exposures import Groups
from recall_pipeline.analysis.ranked_bets import RankedBets
from recall_pipeline.metrics.figures import FEWEST_BETS, figure, ratio, unbounded_figure
from recall_pipeline.stats.estimates import Interval
from recall_pipeline.stats.ranks import centred, centred_ranks

QUANTILES = 5
MOST_GROUPS = 30
# "A few subjects" are a fifth of them, and at most this many.
_FEW_SUBJECTS = 5


@dataclass(frozen=True)
class Quantile:
    """`number` runs from 1, for the lowest signals. `outcome` is their mean return, which in cross-sections is
    beyond that of their moment. Without returns, it is the share that went up."""

    number: int
    bets: int
    outcome: Interval


@dataclass(frozen=True)
class Legs:
    """What the long and the short positions add to the yearly return before costs."""

    long: Interval | None
    short: Interval | None


@dataclass(frozen=True)
class GroupFigures:
    """`ic` is within the group. `contribution` is what the group adds to the yearly return before costs."""

    name: str
    bets: int
    ic: Interval
    contribution: Interval | None


@dataclass(frozen=True)
class Concentration:
    """`best` are the subjects that add most to the IC, out of `subjects`.

    The figures pick as many subjects on each half of the dates and score them on the other half, because the best
    few of any list look special with hindsight. `share` is their part of the IC, and is given if that is above 0.
    """

    best: list[str]
    subjects: int
    ic_of_best: Interval
    ic_of_others: Interval
    share: Interval | None


def _quantile_numbers(ranked: RankedBets) -> tuple[np.ndarray, np.ndarray]:
    """Return the bets that are put in quantiles, and each one's quantile from 1. Equal signals stay together."""
    if not ranked.is_across_subjects:
        return ranked.alone.bets, np.ceil((ranked.alone.signal + 0.5) * QUANTILES).astype(int)
    part = ranked.in_cross_sections
    sizes = np.bincount(part.steps)[part.steps]
    # The edges of pandas.qcut, which alphalens uses.
    positions = (part.signal * sizes + (sizes - 1) / 2) / (sizes - 1)
    return part.bets, np.ceil((positions * QUANTILES).round(9)).clip(1).astype(int)


def quantile_outcomes(ranked: RankedBets) -> list[Quantile]:
    """Return the mean outcome in each fifth of the signal, lowest first. Empty unless two fifths have enough bets."""
    panel, (bets, numbers) = ranked.panel, _quantile_numbers(ranked)
    outcomes = panel.returns[bets] if panel.has_returns else (panel.directions[bets] > 0).astype(float)
    known = ~np.isnan(outcomes)
    bets, numbers, outcomes = bets[known], numbers[known], outcomes[known]
    if panel.has_returns and ranked.is_across_subjects:
        outcomes = centred(outcomes, panel.timeline.steps[bets])
    found = []
    for number in range(1, QUANTILES + 1):
        chosen = numbers == number
        if chosen.sum() < FEWEST_BETS:
            continue
        if panel.has_returns:
            outcome = unbounded_figure(ranked.mean(bets[chosen], outcomes[chosen]))
        else:
            outcome = panel.timeline.dependence.share(outcomes[chosen], bets[chosen])
        if outcome:
            found.append(Quantile(number, int(chosen.sum()), outcome))
    return found if len(found) > 1 else []


class Profits:
    """The profit of each bet in the portfolio, before costs.

    In a cross-section it is counted beyond the moment's mean return. That changes no total, since the weights sum
    to 0, and keeps the market's move out of every part.
    """

    def __init__(self, ranked: RankedBets) -> None:
        backtest, panel = ranked.backtest, ranked.panel
        self.bets = np.flatnonzero(backtest.priced(ranked.period))
        self.weights, self._steps = backtest.weights()[self.bets], panel.timeline.steps[self.bets]
        returns = panel.returns[self.bets]
        if backtest.is_across_subjects():
            is_hedged = np.abs(np.bincount(self._steps, self.weights)) < 1e-9
            returns = np.where(is_hedged[self._steps], centred(returns, self._steps), returns)
        self._profits, self._track = self.weights * returns, backtest.track(ranked.period)

    def contribution(self, chosen: np.ndarray) -> Interval | None:
        """Return what the bets in the mask `chosen` add to the yearly return, before costs. None if they are few."""
        if np.count_nonzero(self.weights[chosen]) < FEWEST_BETS:
            return None
        whole = self._track.returns
        sums = np.bincount(self._steps[chosen], self._profits[chosen], len(whole))
        return unbounded_figure(replace(self._track, returns=np.where(np.isnan(whole), np.nan, sums)).annual_return)

    def legs(self) -> Legs:
        """Return what the long positions and the short ones each add to the yearly return, before costs."""
        return Legs(self.contribution(self.weights > 0), self.contribution(self.weights < 0))


def _terms_within_groups(ranked: RankedBets, groups: Groups) -> np.ndarray:
    """Return each bet's term of Spearman's correlation within its group and entry, or NaN where it has none."""
    part = ranked.in_cross_sections
    peers = part.peers(groups.numbers)
    signal, outcomes = centred_ranks(part.signal, peers), centred_ranks(ranked.panel.outcomes[part.bets], peers)
    signal_squares, outcome_squares = np.bincount(peers, signal**2), np.bincount(peers, outcomes**2)
    spread = np.sqrt(signal_squares * outcome_squares)
    scale = np.where(outcome_squares > 0, np.bincount(peers) / np.where(spread, spread, 1), np.nan)
    return ranked.scattered([(part.bets, signal * outcomes * scale[peers])])


def by_group(ranked: RankedBets, groups: Groups, profits: Profits | None) -> list[GroupFigures]:
    """Return the IC and the part of the yearly return of each of the largest groups, in the order of their names.

    In a dense panel the bets are ranked again within each group. Elsewhere they keep their ranks among all bets.
    """
    is_ranked_again = ranked.panel.is_dense and ranked.is_across_subjects
    terms = _terms_within_groups(ranked, groups) if is_ranked_again else ranked.terms
    scored = np.flatnonzero(~np.isnan(terms))
    numbers = groups.numbers[scored]
    sizes, found = np.bincount(numbers), []
    traded_numbers = groups.numbers[profits.bets] if profits else numbers
    for number in sorted(np.argsort(-sizes, kind="stable")[:MOST_GROUPS]):
        if sizes[number] < FEWEST_BETS:
            continue
        bets = scored[numbers == number]
        series = ranked.mean(bets, terms[bets])
        # At least the noise of a random signal, whose terms each have a variance of 1.
        ic = figure(replace(series, noise=len(series.rows) / len(bets)))
        contribution = profits.contribution(traded_numbers == number) if profits else None
        if ic:
            found.append(GroupFigures(groups.names[number], len(bets), ic, contribution))
    return found


def _share_of_the_ic(ranked: RankedBets, bets: np.ndarray, is_picked: np.ndarray) -> Interval | None:
    whole = ranked.ic_of(bets)
    if whole.estimate.interval().lo <= 0:
        return None
    part = ranked.mean(bets, np.where(is_picked, ranked.terms[bets], 0))
    return unbounded_figure(ratio(whole.timeline, part.values, whole.values))


def concentration(ranked: RankedBets, names: list[str]) -> Concentration | None:
    """Return how much of the IC comes from the best few subjects, by two-fold cross-validation over the dates.

    `names` has the subjects' names by their numbers. The result is None unless several subjects recur often.
    """
    panel = ranked.panel
    bets = np.flatnonzero(ranked.scored & (panel.subjects > 0) & panel.timeline.dated)
    subjects, steps, terms = panel.subjects[bets], panel.timeline.steps[bets], ranked.terms[bets]
    count = int(np.count_nonzero(np.bincount(subjects)))
    few = min(count // _FEW_SUBJECTS, _FEW_SUBJECTS)
    # A question that is asked again has one outcome, so doing well on it twice shows nothing.
    if not few or panel.yes_no:
        return None

    def best_among(chosen: np.ndarray) -> np.ndarray:
        present = np.flatnonzero(np.bincount(subjects[chosen]))
        return present[np.argsort(-np.bincount(subjects[chosen], terms[chosen])[present], kind="stable")[:few]]

    is_early = steps <= np.median(steps)
    is_picked = np.where(is_early, np.isin(subjects, best_among(~is_early)), np.isin(subjects, best_among(is_early)))
    if min(is_picked.sum(), (~is_picked).sum()) < FEWEST_BETS:
        return None

    of_best, of_others = figure(ranked.ic_of(bets[is_picked])), figure(ranked.ic_of(bets[~is_picked]))
    if not of_best or not of_others:
        return None
    best = [names[number] for number in best_among(np.ones(len(bets), bool))]
    return Concentration(best, count, of_best, of_others, _share_of_the_ic(ranked, bets, is_picked))
