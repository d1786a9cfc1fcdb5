"""The variance of a sum whose terms depend on each other in time, or through their subject.

Let s(1), ..., s(T) be the sums of the centred terms at each of T times of entry, and c(j) their orthonormal cosine
transform. Let G be the effective number of entries, which is T if all have equally many terms. For each of the
B = min(T - 1, 127) lowest frequencies above zero,

    I(j) = c(j)^2 * (T - 1) * G / (G - 1).

Where outcomes don't overlap, the variance is the mean of I(j), with min(B, G - 1) degrees of freedom. This is the
textbook equal-weighted cosine estimator. Up to 128 entries it equals the cluster-robust variance by entry.

Where outcomes overlap by h entries, the rest is this project's own method, and has no textbook source. Overlap allows
dependence but doesn't imply it: a new random signal each day has independent terms, whatever its horizon. A fixed
bandwidth, as in Newey-West, is too narrow for a lasting signal in a short sample and wastes power on a fresh one. So:

1. The candidate spectra are a flat one and f(j) = (1 + r * m(j)) / (1 + r), for 17 ratios r and 5 lengths near h.
   Here m is the spectrum of a moving sum of that length, smoothed, and f is 1 at frequency zero.
2. Each candidate gives the variance V = mean of I(j) / f(j). It is raised to the variance clustered by subject, less
   one standard error, if that is higher.
3. Each is weighted by its Whittle likelihood times a prior. With the chance that subjects are unrelated, the prior
   favours the candidates whose V is near the variance by subject. Otherwise it is uniform.
4. The result is the weighted mean of log V. The variance of log V among the candidates, added to its sampling
   variance, sets the degrees of freedom, so that doubt about the spectrum widens an interval by Student's t.

The tests compare it with statsmodels' cluster-robust and Newey-West estimators, and docs/evidence/error-rates.md
gives the coverage of its intervals.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.fft import dct
from scipy.special import digamma, softmax, zeta

MAX_COSINES = 127
# The spectra that are averaged over. Each is flat, plus a part that stays alike for some share of the overlap.
_SHARES_OF_THE_OVERLAP = (1.4, 1.0, 0.7, 0.5, 0.25)
_PERSISTENT_TO_FLAT = np.geomspace(0.5, 30_000, 17)
_FEWEST_CLUSTERS = 20


class Variance(NamedTuple):
    """An estimated variance, with its degrees of freedom."""

    value: float
    freedom: float


def effective_count(sizes: np.ndarray) -> float:
    """Return Kish's effective number of clusters of these sizes. It is below their number if the sizes differ."""
    return float(sizes.sum()) ** 2 / float(sizes @ sizes.astype(float))


def clustered_variance(deviations: np.ndarray, clusters: np.ndarray) -> Variance:
    """Return the cluster-robust variance of a sum (Liang and Zeger), from its terms less their mean.

    It is the sum of the clusters' squared totals times G / (G - 1), where G is their effective number.
    """
    numbers = pd.factorize(clusters)[0]
    sums, count = np.bincount(numbers, deviations), effective_count(np.bincount(numbers))
    if len(sums) < 2:
        return Variance(0.0, 0)
    return Variance(float(sums @ sums) * count / (count - 1), count - 1)


@lru_cache(maxsize=256)
def _spectra(moments: int, cosines: int, overlap: float) -> np.ndarray:
    """Return each candidate spectrum at the cosines' frequencies, scaled to 1 at frequency 0. The first is flat."""
    frequencies = 2 * np.sin(np.pi * np.arange(1, cosines + 1) / (2 * moments))
    spectra = [np.ones(cosines)]
    for share in _SHARES_OF_THE_OVERLAP:
        # A moving sum's spectrum without its ripples: flat at first, and then falling as the frequency squared.
        persistent = 1 / np.sqrt(1 + (frequencies * share * math.sqrt(overlap**2 - 1)) ** 4 / 4)
        spectra += [(1 + ratio * persistent) / (1 + ratio) for ratio in _PERSISTENT_TO_FLAT]
    return np.array(spectra)


def _log_bias(freedom: float) -> float:
    """Return by how much the log of an estimated variance falls short of the true one's log, on average."""
    return math.log(freedom / 2) - float(digamma(freedom / 2))


def _log_spread(freedom: float) -> float:
    """Return the variance of the log of a variance that is estimated with these degrees of freedom."""
    return float(zeta(2, freedom / 2))


def _prior_without_shared_risk(log_variances: np.ndarray, freedom: float, by_subject: Variance) -> np.ndarray:
    """Return the candidates' prior weights if subjects are unrelated: by how near each is to the variance by subject.

    With too few subjects to estimate that variance, all the weight is on the flat spectrum.
    """
    if by_subject.freedom < _FEWEST_CLUSTERS or not by_subject.value:
        return np.eye(1, len(log_variances))[0]
    spread = _log_spread(freedom) + _log_spread(by_subject.freedom)
    return softmax(-((log_variances - math.log(by_subject.value)) ** 2) / (2 * spread))


def long_run_variance(
    sums: np.ndarray, sizes: np.ndarray, overlap: float, by_subject: Variance, chance_unrelated: float
) -> tuple[Variance, float]:
    """Return the long-run variance of a total, by the module's formulas, and the chance that subjects are unrelated.

    `sums` holds the centred terms' sum at each time of entry, and `sizes` counts those terms. `overlap` is how many
    times of entry one outcome spans. `by_subject` is the variance if different subjects are unrelated.
    `chance_unrelated` is the prior chance that they are, and the posterior chance is returned.
    """
    moments, count = len(sums), effective_count(sizes)
    if moments < 2:
        return Variance(0.0, 0), chance_unrelated
    squares = dct(sums, norm="ortho")[1 : MAX_COSINES + 1] ** 2 * (moments - 1) * count / (count - 1)
    freedom = max(min(len(squares), count - 1), 1.0)
    if overlap <= 1 or not squares.any():
        return Variance(float(squares.mean()), freedom), chance_unrelated

    spectra = _spectra(moments, len(squares), overlap)
    logs = np.log((squares / spectra).mean(axis=1))
    likelihood = softmax(-freedom / 2 * (logs + np.log(spectra).mean(axis=1)))
    unrelated = chance_unrelated * _prior_without_shared_risk(logs, freedom, by_subject) * likelihood
    posterior = unrelated + (1 - chance_unrelated) / len(logs) * likelihood
    total_weight = posterior.sum()
    if by_subject.value:
        # Less one standard error, or the larger of two noisy estimates would be too large.
        logs = np.maximum(logs, math.log(by_subject.value) - math.sqrt(_log_spread(by_subject.freedom)))
    centre = float(np.average(logs, weights=posterior))
    spread = float(np.average((logs - centre) ** 2, weights=posterior)) + _log_spread(freedom)
    # The degrees of freedom that give a log this spread.
    matched = min(2 / spread + 1 / math.sqrt(1 + spread / 2), freedom)
    variance = Variance(math.exp(centre + _log_bias(freedom) - _log_bias(matched)), matched)
    return variance, float(unrelated.sum() / total_weight)
