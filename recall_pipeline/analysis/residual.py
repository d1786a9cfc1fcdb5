"""The residual IC: the partial rank correlation of signal and outcome, given the factors and the groups.

Both are residualised, and not the signal alone. A factor then leaves a false edge only as far as both fits miss.
"""

from dataclasses import replace

import numpy as np
from numpy.polynomial.legendre import legvander

from recall_pipeline.analysis.exposures import Exposures, Factor
from recall_pipeline.analysis.ranked_bets import CrossSectionBets, LoneBets, RankedBets
from recall_pipeline.metrics.figures import FEWEST_BETS
from recall_pipeline.stats.ranks import centred, quantiles
from recall_pipeline.stats.score_series import ScoreSeries
from recall_pipeline.tables.numbering import group_numbers

# A noisy copy's rank is a curve in its factor's rank, so each factor enters as a polynomial where there are the bets.
_HIGHEST_DEGREE, _BETS_A_COEFFICIENT = 3, 25
# A moment gets loadings of its own if it has this many bets for each factor, beyond one for each group.
_BETS_A_LOADING = 5
# A signal that copies a factor may follow it in steps, which no polynomial fits. So it is also averaged in bins.
# Each bin takes one bet's worth of the signal with it, so all the factors' bins together take about 2%.
_BETS_A_BIN = 100
# What is left of a signal is scaled up as if it had at least this share of the signal's deviation.
_LEAST_SHARE_LEFT = 0.1
# A fit on earlier bets is renewed this often. Its ridge penalty is about one bet's worth, so that it can start at once.
_REFITS, _RIDGE = 100, 0.3


def _polynomials(factors: list[np.ndarray], bets: int) -> list[np.ndarray]:
    """Return Legendre polynomials of each factor's ranks. They have a mean of 0 on evenly spread ranks."""
    degree = int(np.clip(bets // (_BETS_A_COEFFICIENT * max(len(factors), 1)), 1, _HIGHEST_DEGREE))
    return [column for ranks in factors for column in legvander(2 * ranks, degree).T[1:]]


def _signal_by_bins(part: CrossSectionBets, factor: Factor, count: int) -> list[np.ndarray]:
    """Return the signal's mean in bins of the factor's rank at its entry, and of its value. Blanks are one bin."""
    values = factor.values[part.bets]
    known = ~np.isnan(values)
    overall = np.zeros(len(values))
    overall[known] = quantiles(values[known], np.zeros(known.sum(), int))
    bins = (np.where(known, (ranks + 0.5) * count, count) for ranks in (factor.quantiles_by_moment[part.bets], overall))
    return [part.signal - centred(part.signal, each.astype(int)) for each in bins]


def _less_pooled_fit(targets: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    """Return the residuals of `targets`, or of each of its lines, from a least-squares regression on the columns."""
    if not columns:
        return targets
    design = np.array(columns)
    loadings = np.linalg.lstsq(design @ design.T, design @ targets.T, rcond=1e-12)[0]
    return targets - loadings.T @ design


def _less_earlier_fit(target: np.ndarray, columns: list[np.ndarray], steps: np.ndarray) -> np.ndarray:
    """Return recursive residuals: each stretch of bets less what a ridge regression on the earlier ones predicts."""
    if not columns:
        return target
    design, residuals = np.array(columns), target.copy()
    squares, products = _RIDGE * np.eye(len(columns)), np.zeros(len(columns))
    for stretch in np.array_split(np.argsort(steps, kind="stable"), min(_REFITS, len(steps))):
        values = design[:, stretch]
        residuals[stretch] -= np.linalg.solve(squares, products) @ values
        squares += values @ values.T
        products += values @ target[stretch]
    return residuals


def _less_fit_by_moment(targets: np.ndarray, columns: list[np.ndarray], steps: np.ndarray) -> np.ndarray:
    """Return the residuals of a regression at each entry, by Gram-Schmidt. Columns of zeros change nothing."""
    remaining = [*columns, *targets]
    for _ in columns:
        column = remaining.pop(0)
        squares = np.bincount(steps, column**2)
        squares[squares < 1e-10] = np.inf
        remaining = [other - (np.bincount(steps, other * column) / squares)[steps] * column for other in remaining]
    return np.array(remaining)


def _shrinkage(residuals: np.ndarray, signal: np.ndarray) -> float:
    """Return a factor under 1 if little of the signal is left, since a correlation would magnify the fit's error."""
    least = _LEAST_SHARE_LEFT * signal.std()
    return min(float(residuals.std() / least), 1.0) if least else 1.0


def _in_cross_sections(
    part: CrossSectionBets, exposures: Exposures, groups: np.ndarray | None, kept: np.ndarray
) -> tuple[np.ndarray, int]:
    peers = part.steps if groups is None else part.peers(groups)
    factors = [part.ranks_of(factor) for factor in exposures.factors]
    # Among a few subjects, a rank leaves out much of what a factor's value says.
    values = [factor.z_scores_by_moment[part.bets] for factor in exposures.factors]
    named = [factor for factor in exposures.factors if not factor.is_past_return]
    bins = max(len(peers) // (_BETS_A_BIN * max(len(named), 1)), 1)
    by_bins = [column for factor in named for column in _signal_by_bins(part, factor, bins)]
    columns = [centred(column, peers) for column in [*_polynomials(factors, len(peers)), *values, *by_bins]]
    targets = _less_pooled_fit(np.array([centred(part.signal, peers), centred(part.outcomes, peers)]), columns)
    freedom = np.bincount(part.steps, 1 - 1 / np.bincount(peers)[peers])
    is_large = (freedom >= _BETS_A_LOADING * len(factors))[part.steps]
    linear = [np.where(is_large, centred(ranks, peers), 0) for ranks in factors]
    signal, outcomes = _less_fit_by_moment(targets, linear, part.steps)
    return part.terms(signal, outcomes, kept) * _shrinkage(signal[kept], part.signal), len(columns)


def _alone(
    ranked: RankedBets, part: LoneBets, exposures: Exposures, groups: np.ndarray | None, kept: np.ndarray
) -> tuple[np.ndarray, int]:
    if exposures.groups and groups is None:
        # A group's mean over the whole period would look ahead, so each bet is ranked within its group instead.
        part = LoneBets.of(ranked.backtest, part.bets, group_numbers(part.pools, part.peers(exposures.groups.numbers)))
    columns = _polynomials([part.ranks_of(factor) for factor in exposures.factors], len(part.bets))
    # Loadings from the whole period would let "minus the price" seem to foresee a random walk.
    signal, outcomes = _less_earlier_fit(part.signal, columns, part.steps), _less_pooled_fit(part.outcomes, columns)
    if groups is not None:
        peers = group_numbers(part.steps, groups[part.bets])
        signal, outcomes = centred(signal, peers), centred(outcomes, peers)
    return part.terms(signal, outcomes, kept), len(columns)


def _with_a_peer(ranked: RankedBets, groups: np.ndarray) -> np.ndarray:
    """Return a mask of the scored bets that share their entry with another scored bet of their group."""
    bets, found = np.flatnonzero(ranked.scored), np.zeros(len(groups), bool)
    peers = group_numbers(ranked.panel.timeline.steps[bets], groups[bets])
    found[bets] = np.bincount(peers)[peers] > 1
    return found


def has_peers(ranked: RankedBets, exposures: Exposures) -> bool:
    """Return whether enough bets share their entry with another of their group, which shows that group's move."""
    if exposures.groups is None:
        return False
    with_a_peer = _with_a_peer(ranked, exposures.groups.numbers).sum()
    return bool(with_a_peer >= FEWEST_BETS or 2 * with_a_peer > ranked.scored.sum())


def residual_ic(ranked: RankedBets, exposures: Exposures) -> ScoreSeries:
    """Return the partial rank correlation of signal and outcome, with the factors and groups regressed out of both.

    With groups, only the bets that share their entry with another of their group count, since nothing else shows the
    group's move. If those are too few (see `has_peers`), all count, and only a fixed bet on a group is taken out.
    """
    if not exposures.factors and not exposures.groups:
        return ranked.backtest.ic(ranked.period)
    groups = exposures.groups.numbers if exposures.groups and has_peers(ranked, exposures) else None
    counted = ranked.scored if groups is None else _with_a_peer(ranked, groups)
    terms, coefficients = [], 0
    for part in ranked.parts:
        kept = counted[part.bets]
        if not kept.any():
            continue
        if isinstance(part, LoneBets):
            found, fitted = _alone(ranked, part, exposures, groups, kept)
        else:
            found, fitted = _in_cross_sections(part, exposures, groups, kept)
        terms.append((part.bets[kept], found))
        coefficients += fitted
    series, bets = ranked.correlation(ranked.scattered(terms)), int(ranked.scored.sum())
    # Each fitted coefficient uses up one bet.
    return replace(series, noise=series.noise * bets / max(bets - coefficients, 1))
