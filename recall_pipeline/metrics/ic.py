"""The information coefficient (IC): the rank correlation of signal and outcome. No constant lean earns any.

A bet is ranked against the others that are entered at its moment. One with too few of those is ranked against
earlier signals. So no rank depends on a later signal. Only scattered yes/no questions are all ranked together.
"""

from typing import NamedTuple

import numpy as np

from recall_pipeline.metrics.panel import SUBJECTS_FOR_A_CROSS_SECTION, Panel
from recall_pipeline.stats.ranks import centred_ranks, quantiles, quantiles_so_far, runs, unit_scale

# A subject is ranked against its own past if it has this many bets, or this share of them. A short series of its
# own would waste most of its bets on learning what is high and low.
_BETS_FOR_OWN_PAST, _SHARE_FOR_OWN_PAST = 100, 1 / 12
_KPSS_AT_ONE_PERCENT, _Z_AT_FIVE_PERCENT = 0.739, 1.645


class CrossSections(NamedTuple):
    """`ranks` has each bet's centred rank at its moment, or 0. `terms` has NaN for a bet that is in no cross-section,
    and each moment's mean term is its Spearman correlation. `varies` marks the moments whose signals differ."""

    ranks: np.ndarray
    terms: np.ndarray
    varies: np.ndarray


def with_picks(panel: Panel, signal: np.ndarray, in_cross_section: np.ndarray) -> np.ndarray:
    """Return the signal, with blanks set to 0 at each entry whose answers can't be ranked without them.

    A model that names only its picks gives equal answers, or fewer than five. Its blanks there mean "no position".
    Other blanks stay NaN, and are left out of the IC.
    """
    steps, answered = panel.timeline.steps, ~np.isnan(signal)
    blank = in_cross_section & ~answered
    if not blank.any():
        return signal
    alike = np.bincount(steps, np.abs(signal - panel.timeline.moment_means(signal)[steps]) > 1e-12) == 0
    too_few = np.bincount(steps, answered) < SUBJECTS_FOR_A_CROSS_SECTION
    return np.where(blank & (alike | too_few)[steps], 0, signal)


def across_subjects(panel: Panel, signal: np.ndarray) -> CrossSections:
    """Return the ranks and terms of Spearman's correlation of signal and outcome at each time of entry.

    Only bets whose signal is not NaN count. A constant signal scores 0. An entry with equal outcomes has no terms.
    """
    steps, answered = panel.timeline.steps, ~np.isnan(signal)
    ranks, outcomes = np.zeros(len(signal)), panel.outcome_ranks
    ranks[answered] = centred_ranks(signal[answered], steps[answered])
    if not answered.all():
        outcomes = np.zeros(len(signal))
        outcomes[answered] = centred_ranks(panel.outcomes[answered], steps[answered])
    signal_squares, outcome_squares = np.bincount(steps, ranks**2), np.bincount(steps, outcomes**2)
    spread = np.sqrt(signal_squares * outcome_squares)
    scale = np.where(outcome_squares > 0, np.bincount(steps, answered) / np.where(spread, spread, 1), np.nan)
    return CrossSections(ranks, np.where(answered, ranks * outcomes * scale[steps], np.nan), spread > 0)


def past_groups(panel: Panel, bets: np.ndarray) -> np.ndarray:
    """Return the group whose earlier signals each of these bets is ranked against.

    That is its subject's number if the subject has enough bets, and otherwise 0, the pool of all other subjects.
    """
    series = panel.series(bets)
    enough = min(_BETS_FOR_OWN_PAST, _SHARE_FOR_OWN_PAST * len(series))
    return np.where(np.bincount(series)[series] >= enough, series, 0)


def over_time(signal: np.ndarray, outcomes: np.ndarray, groups: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return one term a bet, whose mean is the rank correlation of signal and outcome over time, within groups.

    Each signal is ranked against its group's earlier signals, and each outcome is compared with its group's later
    outcomes. This is recursive demeaning. Centred on the whole sample, a signal that follows the price level would seem
    to foresee the moves (the Stambaugh bias).
    """
    if not len(signal):
        return np.zeros(0)
    return terms_over_time(quantiles_so_far(signal, groups, steps), quantiles(outcomes, groups), groups, steps)


def of_questions(signal: np.ndarray, outcomes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return one term a bet, whose mean is Spearman's correlation over all these questions together.

    A question that is asked once has no past of its own for a signal to follow. The questions may still share one,
    such as a market's. A signal that follows that wanders over time, and then gets the terms of `over_time`.
    """
    together = np.zeros(len(signal), int)
    ranks = unit_scale(quantiles(signal, together))
    if _wanders(ranks, steps):
        return over_time(signal, outcomes, together, steps)
    return ranks * unit_scale(quantiles(outcomes, together))


def _wanders(ranks: np.ndarray, steps: np.ndarray) -> bool:
    """Return whether these centred ranks' level persists from entry to entry, by either of two tests.

    The KPSS test finds a slow drift, and the lag-1 autocorrelation a level that comes back. Both use each entry's sum,
    since the questions of one date may be alike.
    """
    sums = np.bincount(steps, ranks)
    running_sums = sums.cumsum()[steps]
    drifts = running_sums @ running_sums > _KPSS_AT_ONE_PERCENT * len(ranks) * (sums @ sums)
    sums = sums[np.bincount(steps) > 0]
    products = sums[1:] * sums[:-1]
    return bool(drifts or products.sum() > _Z_AT_FIVE_PERCENT * np.sqrt(products @ products))


def terms_over_time(ranks: np.ndarray, outcome_ranks: np.ndarray, groups: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the terms of `over_time`, from signals and outcomes that are already centred ranks."""
    order = np.lexsort((steps, groups))
    ranks, outcome_ranks, groups, steps = ranks[order], unit_scale(outcome_ranks)[order], groups[order], steps[order]
    group_ends, moment_ends = runs(groups)[1], runs(groups, steps)[1]
    later = group_ends - moment_ends
    totals = np.concatenate([[0], np.cumsum(outcome_ranks)])
    later_means = (totals[group_ends] - totals[moment_ends]) / np.maximum(later, 1)
    # These forward deviations are uncorrelated, and nearly equally noisy however the signal drifts. The search for a
    # fall in the IC needs both.
    terms = np.empty(len(order))
    terms[order] = unit_scale(np.where(later > 0, ranks, 0)) * (outcome_ranks - later_means)
    return terms
