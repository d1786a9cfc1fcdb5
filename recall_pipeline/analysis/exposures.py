"""What a signal might only be repeating: the study's factors and groups, and each subject's own past returns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from recall_pipeline.analysis.past_returns import past_returns
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.ranks import centred, quantiles
from recall_pipeline.tables.numbering import first_rows

_MOST_DEVIATIONS = 3


@dataclass(frozen=True)
class Factor:
    """`values` and `steps` have one value a bet, with NaN for unknown. A past return is named by its span."""

    name: str
    values: np.ndarray
    steps: np.ndarray
    is_past_return: bool = False

    @cached_property
    def quantiles_by_moment(self) -> np.ndarray:
        """Return each bet's centred quantile of the factor among the bets with its entry. An unknown value gets 0."""
        known, found = ~np.isnan(self.values), np.zeros(len(self.values), np.float32)
        found[known] = quantiles(self.values[known], self.steps[known])
        return found

    @cached_property
    def z_scores_by_moment(self) -> np.ndarray:
        """Return each bet's z-score among the bets with its entry, winsorised at 3. An unknown value gets 0."""
        known, found = ~np.isnan(self.values), np.zeros(len(self.values), np.float32)
        steps = self.steps[known]
        gaps = centred(self.values[known], steps)
        deviations = np.sqrt(np.bincount(steps, gaps**2) / np.bincount(steps).clip(1))
        found[known] = (gaps / np.where(deviations > 0, deviations, np.inf)[steps]).clip(
            -_MOST_DEVIATIONS, _MOST_DEVIATIONS
        )
        return found


@dataclass(frozen=True)
class Groups:
    """`numbers` has each bet's position in `names`. The bets with no group are a group with an empty name."""

    column: str
    names: list[str]
    numbers: np.ndarray


@dataclass(frozen=True)
class Exposures:
    """The factors and the groups that a signal is checked against."""

    factors: list[Factor]
    groups: Groups | None = None

    @classmethod
    def of(cls, panel: Panel, columns: pd.DataFrame | None = None, groups: str | None = None) -> "Exposures":
        """Return the study's factors and groups for each bet, with each subject's past returns as more factors.

        `columns` has a line for each of the panel's rows. Each column is a factor, but the one named `groups`.
        """
        columns = pd.DataFrame() if columns is None else columns
        steps = panel.bets.timeline.steps
        factors = [
            Factor(name, _by_bet(panel, columns[name].to_numpy(float)), steps) for name in columns if name != groups
        ]
        factors += [Factor(span, values, steps, True) for span, values in past_returns(panel.bets).items()]
        if groups is None:
            return cls(factors)
        numbers, names = columns[groups].astype("string").fillna("").factorize(sort=True)
        if panel.bet_of_row is not None:
            numbers = numbers[first_rows(panel.bet_of_row)]
        return cls(factors, Groups(groups, list(names), numbers))

    @property
    def named(self) -> list[str]:
        """Return the names of the factors' and groups' columns that the study gives, without the past returns."""
        names = [factor.name for factor in self.factors if not factor.is_past_return]
        return [*names, self.groups.column] if self.groups else names

    def unknown_on(self, bets: np.ndarray) -> list[str]:
        """Return the study's columns that are blank on most of these bets, or have only one value on them."""
        columns = {factor.name: factor.values[bets] for factor in self.factors if not factor.is_past_return}
        if self.groups:
            numbers = self.groups.numbers[bets]
            columns[self.groups.column] = np.where((np.array(self.groups.names) == "")[numbers], np.nan, numbers)
        return [
            name
            for name, values in columns.items()
            if np.isnan(values).mean() > 0.5 or np.nanmin(values) == np.nanmax(values)
        ]

    @property
    def has_past_returns(self) -> bool:
        """Return whether any factor is one of the subjects' past returns."""
        return any(factor.is_past_return for factor in self.factors)


def _by_bet(panel: Panel, values: np.ndarray) -> np.ndarray:
    """Return the mean of `values` over each bet's rows, ignoring NaN."""
    if panel.bet_of_row is None:
        return values
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.bincount(panel.bet_of_row, np.where(known, values, 0)) / np.bincount(panel.bet_of_row, known)
