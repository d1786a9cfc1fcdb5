"""The end of recall: up, down and "unknown" depend on the outcome until some date, and not after it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from recall_pipeline.memory import thresholds
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.changepoint import DateRange
from recall_pipeline.stats.estimates import ALPHA


@dataclass(frozen=True)
class Posterior:
    """The chance that each of the days on which an outcome was known is the last one remembered."""

    days: np.ndarray
    chances: np.ndarray

    @property
    def range(self) -> DateRange:
        places = np.searchsorted(self.chances.cumsum(), [0.5, ALPHA / 2, 1 - ALPHA / 2])
        return DateRange(*self.days[places].tolist())

    @property
    def shows_an_end(self) -> bool:
        """Whether the answers show an end at all, against even odds that memory outlasts the last question."""
        return bool(self.chances[-1] < ALPHA * self.chances[:-1].mean()) if len(self.days) > 1 else False


def _log_marginal(counts: np.ndarray) -> np.ndarray:
    """The Dirichlet-multinomial log likelihood of counts of the three answers, under Jeffreys' prior."""
    return (gammaln(counts + 0.5) - gammaln(0.5)).sum(-1) - gammaln(counts.sum(-1) + 1.5) + gammaln(1.5)


def _directions(recalled: np.ndarray) -> np.ndarray:
    """1 for up, -1 for down and 0 for "unknown". A model that nearly always says one is read against its median."""
    given = recalled[recalled != 0]
    if len(given) and np.ptp(given) and max((given > 0).mean(), (given < 0).mean()) >= thresholds.ONE_SIDED:
        return np.where(recalled == 0, 0, np.where(recalled > np.median(given), 1, -1))
    return np.sign(recalled).astype(int)


def last_remembered(panel: Panel, recalled: np.ndarray, chosen: np.ndarray) -> Posterior | None:
    """A Bayesian change point, with a flat prior on its day. None if no chosen row was asked about."""
    timeline = panel.timeline
    rows = np.flatnonzero(chosen & timeline.dated & ~np.isnan(recalled))
    if not len(rows):
        return None
    days, places = np.unique(timeline.resolved_on[rows], return_inverse=True)
    # Rows that share an outcome count as one.
    weights = 1 / np.minimum(np.bincount(places)[places] * timeline.overlap, timeline.dependence.cluster_size)
    counts = np.zeros((len(days), 2, 3))
    np.add.at(counts, (places, (panel.directions[rows] > 0).astype(int), _directions(recalled[rows]) + 1), weights)
    before = counts.cumsum(0)
    earlier = [np.zeros_like(before)]
    earlier += [before[(np.arange(len(days)) * share).astype(int)] for share in thresholds.RATE_CHANGES]
    remembering = logsumexp([(_log_marginal(old) + _log_marginal(before - old)).sum(1) for old in earlier], 0)
    chances = softmax(remembering + _log_marginal((before[-1] - before).sum(1)))
    return Posterior(days, chances)
