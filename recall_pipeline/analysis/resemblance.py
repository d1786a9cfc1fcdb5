"""How closely a signal follows each factor, and the groups."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from recall_pipeline.analysis.exposures import Exposures, Factor, Groups
from recall_pipeline.analysis.ranked_bets import RankedBets
from recall_pipeline.metrics.figures import figure, ratio
from recall_pipeline.stats.estimates import Interval
from recall_pipeline.stats.ranks import centred, unit_scale

# A signal and a factor can both stay alike for much longer than an outcome does: up to this share of the period.
_MOST_PERSISTENT = 1 / 4


@dataclass(frozen=True)
class Resemblance:
    """The signal's rank correlation with a factor or a past return. With the groups, it is the correlation ratio."""

    name: str
    kind: Literal["factor", "past return", "groups"]
    correlation: Interval


def _ratio_of_sums(ranked: RankedBets, steps: np.ndarray, above: np.ndarray, below: np.ndarray) -> Interval | None:
    moments = ranked.panel.timeline.by_moment
    count = len(moments.steps)
    used = np.bincount(steps, minlength=count) > 0
    persistent = replace(moments, known_overlap=max(moments.overlap, int(used.sum() * _MOST_PERSISTENT)))
    sums = np.where(used, np.bincount(steps, above, count), np.nan)
    return figure(ratio(persistent, sums, np.bincount(steps, below, count)))


def _with_factor(ranked: RankedBets, factor: Factor) -> Interval | None:
    steps = np.concatenate([part.steps for part in ranked.parts])
    signal = np.concatenate([part.signal for part in ranked.parts])
    ranks = np.concatenate([part.ranks_of(factor) for part in ranked.parts])
    signal, ranks = unit_scale(signal - signal.mean()), unit_scale(ranks - ranks.mean())
    if not signal.any() or not ranks.any():
        return None
    return _ratio_of_sums(ranked, steps, signal * ranks, (signal**2 + ranks**2) / 2)


def _with_groups(ranked: RankedBets, groups: Groups) -> Interval | None:
    """Return the correlation ratio: the root of the share of the signal's variance between groups, beyond chance."""
    part = ranked.in_cross_sections if ranked.is_across_subjects else ranked.alone
    if not len(part.bets):
        return None
    peers, together = part.peers(groups.numbers), part.peers(np.zeros_like(groups.numbers))
    has_peers = np.bincount(peers)[peers] > 1

    def variances(sets: np.ndarray) -> np.ndarray:
        sizes = np.bincount(sets)[sets][has_peers]
        return centred(part.signal, sets)[has_peers] ** 2 * sizes / (sizes - 1)

    total = variances(together)
    share = _ratio_of_sums(ranked, part.steps[has_peers], total - variances(peers), total)
    if share is None:
        return None
    return Interval(*(max(end, 0.0) ** 0.5 for end in (share.value, share.lo, share.hi)))


def resemblances(ranked: RankedBets, exposures: Exposures) -> list[Resemblance]:
    """Return the signal's rank correlation with each factor and correlation ratio with the groups, largest first."""
    found = []
    for factor in exposures.factors:
        correlation = _with_factor(ranked, factor)
        if correlation:
            found.append(Resemblance(factor.name, "past return" if factor.is_past_return else "factor", correlation))
    if exposures.groups:
        correlation = _with_groups(ranked, exposures.groups)
        if correlation:
            found.append(Resemblance(exposures.groups.column, "groups", correlation))
    return sorted(found, key=lambda each: -abs(each.correlation.value))
