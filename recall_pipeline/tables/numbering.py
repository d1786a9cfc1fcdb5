"""Numbers for the distinct values of several columns at once."""

import numpy as np
import pandas as pd


def group_numbers(*columns: pd.Series | np.ndarray) -> np.ndarray:
    """Return a number for each distinct combination of the columns' values, in order of first appearance."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        if len(distinct) > 1:
            numbers = pd.factorize(numbers * len(distinct) + codes)[0]
    return numbers


def first_rows(numbers: np.ndarray) -> np.ndarray:
    """Return the position at which each number first appears."""
    first = np.empty(numbers.max() + 1, int)
    first[numbers[::-1]] = np.arange(len(numbers))[::-1]
    return first
