"""Ranks within groups, and a test of correlation that holds in small samples."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.indexers import BaseIndexer
from scipy.special import ndtr

_PERMUTATIONS = 100_000
# Below this many deviations the normal tail is close enough, and no result turns on it.
_WORTH_PERMUTING = 2.0


def centred(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each value less the mean of its group. `groups` holds a number from 0 for each value."""
    return values - (np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups]


def unit_scale(values: np.ndarray) -> np.ndarray:
    """Return the values divided by their root mean square. Values that are all zero stay zero."""
    size = np.sqrt(values @ values / max(len(values), 1))
    return values / size if size > 1e-9 else np.zeros(len(values))


def centred_ranks(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each value's rank within its group, less the group's mean rank. Tied values get their mean rank."""
    if not len(values):
        return np.zeros(0)
    order = np.argsort(values)
    # numpy sorts small integers by radix.
    order = order[np.argsort(groups[order].astype(np.min_scalar_type(groups.max())), kind="stable")]
    ordered, group = values[order], groups[order]
    is_new = np.concatenate([[True], (ordered[1:] != ordered[:-1]) | (group[1:] != group[:-1])])
    edges, sizes = np.append(np.flatnonzero(is_new), len(values)), np.bincount(groups)
    ranks = np.empty(len(values))
    ranks[order] = ((edges[:-1] + edges[1:]) / 2)[np.cumsum(is_new) - 1] - (sizes.cumsum() - sizes / 2)[group]
    return ranks


def quantiles(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each value's centred rank within its group, divided by the group's size: between -1/2 and 1/2."""
    return centred_ranks(values, groups) / np.bincount(groups)[groups]


class _Windows(BaseIndexer):
    def get_window_bounds(
        self, num_values: int, min_periods: Any, center: Any, closed: Any, step: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.index_array, np.arange(1, num_values + 1, dtype=np.int64)


def _rank_since(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return each value's centred rank among the values from its position in `starts` up to itself."""
    ranks = pd.Series(values).rolling(_Windows(starts.astype(np.int64)), min_periods=1).rank().to_numpy()
    return ranks - (np.arange(len(values)) - starts + 2) / 2


def runs(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, the position at which its run of equal keys starts, and the position after its end.

    The rows must be sorted by the keys.
    """
    is_new = np.ones(len(keys[0]), bool)
    is_new[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    edges, run = np.append(np.flatnonzero(is_new), len(is_new)), np.cumsum(is_new) - 1
    return edges[run], edges[run + 1]


def quantiles_so_far(values: np.ndarray, groups: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return each value's expanding-window rank, as a centred quantile between -1/2 and 1/2.

    A value is ranked among those of its group whose step is no later than its own, so nothing looks ahead.
    """
    order = np.lexsort((steps, groups))
    values, groups, steps = values[order], groups[order], steps[order]
    group_starts = runs(groups)[0]
    starts, ends = runs(groups, steps)
    ranks = _rank_since(values, group_starts)
    if (ends - starts > 1).any():
        # A centred rank is a sum of comparisons. Add those with the later rows of the same step.
        ranks = ranks + _rank_since(values[::-1], len(values) - ends[::-1])[::-1]
    found = np.empty(len(values))
    found[order] = ranks / (ends - group_starts)
    return found


@lru_cache(maxsize=32)
def _permutations(size: int) -> np.ndarray:
    return np.random.default_rng(size).permuted(np.tile(np.arange(size, dtype=np.uint8), (_PERMUTATIONS, 1)), axis=1)


def permutation_p(first: np.ndarray, second: np.ndarray) -> float:
    """Return the one-sided p-value that two short series are positively correlated, by a permutation test.

    Both must have a mean of 0 and a mean square of 1. The test draws 100,000 fixed permutations. The normal
    approximation is used for a weak correlation, and for one that no permutation reaches.
    """
    observed = float(first @ second)
    deviations = observed / len(first) * np.sqrt(len(first) - 1)
    if deviations < _WORTH_PERMUTING:
        return float(ndtr(-deviations))
    as_high = np.count_nonzero(first[_permutations(len(first))] @ second >= observed - 1e-9)
    return (as_high + 1) / (_PERMUTATIONS + 1) if as_high else min(1 / _PERMUTATIONS, float(ndtr(-deviations)))
