"""Which questions of recall a model is asked. It may remember one series and not the next, so this is successive
halving over subjects: each round spends its questions on those that the model has recalled best so far."""

import datetime as dt
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from recall_pipeline.memory.recall import CalendarResiduals
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.ranks import quantiles


class Round(NamedTuple):
    """`date_shares` divides its questions among the dates long before the cutoff, in the year up to it, and after."""

    budget_share: float
    subjects: int
    date_shares: tuple[float, float, float]


_ALL_DATES = (0.45, 0.15, 0.4)
# The first round only looks for subjects, which the dates after the cutoff can't show.
_ROUNDS = (Round(0.5, 20, (0.8, 0.2, 1e-9)), Round(0.2, 4, _ALL_DATES), Round(0.3, 2, _ALL_DATES))
# A subject with fewer rows could not be tested alone, so it is asked about last.
_ROWS_TO_TEST_ALONE = 10
# The mean product of two centred quantiles is a twelfth of their correlation.
_QUANTILE_VARIANCE = 12


def _first_subjects(subjects: np.ndarray) -> np.ndarray:
    """Return the first round's subjects: a fixed random choice, in which those with enough rows come first."""
    sizes = np.bincount(subjects)
    present = np.flatnonzero(sizes)
    draws = np.random.default_rng(0).random(len(sizes))
    order = np.lexsort((draws[present], sizes[present] < _ROWS_TO_TEST_ALONE))
    return present[order][: _ROUNDS[0].subjects]


def _favouring_large_moves(panel: Panel, rows: np.ndarray, candidates: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return sampling keys that put large moves first, since those get written about.

    A move must be large for its season, or knowing the season would look like memory.
    """
    residuals = CalendarResiduals.of(panel, rows[np.isin(panel.subjects[rows], candidates)]).values[rows]
    return keys / (0.05 + np.abs(residuals).round(1)) ** 2


def _agreement_by_subject(panel: Panel, rows: np.ndarray, recalled: np.ndarray) -> np.ndarray:
    """Return a rough z-score of how well each subject's answers so far agree with the outcomes, in sign and rank."""
    count, known = panel.subjects[rows].max() + 1, ~np.isnan(recalled)
    said, rows = recalled[known], rows[known]
    subjects = panel.subjects[rows]
    in_rank = _QUANTILE_VARIANCE * quantiles(said, subjects) * quantiles(panel.outcomes[rows], subjects)
    agreement = np.bincount(subjects, np.sign(said) * panel.directions[rows] + in_rank, count)
    return agreement / np.sqrt(np.maximum(np.bincount(subjects, minlength=count), 1))


def ask_recall_questions(
    panel: Panel,
    rows: np.ndarray,
    sampling_keys: np.ndarray,
    cutoff: dt.date,
    budget: int,
    ask: Callable[[np.ndarray], np.ndarray],
) -> None:
    """Put up to `budget` of these rows' questions to `ask`, by successive halving over subjects. Return nothing.

    A question of recall names only a subject and its dates. Questions are spread over the year before `cutoff`, the
    time before that and the time after it, and favour large moves, which are the likeliest to be remembered.

    `ask` is given ascending positions in `rows`, and returns the model's signals. Each round keeps the subjects that
    were recalled best so far. `sampling_keys` holds a number from 0 to 1 for each row, and lower ones are asked first.
    They stay the same as rows are added, so that little is asked anew.
    """
    if len(rows) <= budget:
        ask(np.arange(len(rows)))
        return
    subjects = panel.subjects[rows]
    candidates = _first_subjects(subjects)
    if panel.has_returns:
        sampling_keys = _favouring_large_moves(panel, rows, candidates, sampling_keys)
    days_after_cutoff = (panel.timeline.dates[rows] - np.datetime64(cutoff)).astype(int)
    periods = np.searchsorted(np.array([-365, 0]), days_after_cutoff)
    rounds = _ROUNDS if len(candidates) > _ROUNDS[-1].subjects else (Round(1.0, len(candidates), _ALL_DATES),)

    recalled, is_asked, share_spent = np.full(len(rows), np.nan), np.zeros(len(rows), bool), 0.0
    for number, this_round in enumerate(rounds):
        if number > 0:
            agreement = _agreement_by_subject(panel, rows, recalled)[candidates]
            candidates = candidates[np.argsort(-agreement, kind="stable")][: this_round.subjects]
        share_spent += this_round.budget_share
        count = round(share_spent * budget) - int(is_asked.sum())
        unasked = np.flatnonzero(~is_asked & np.isin(subjects, candidates))
        if len(unasked) < count:  # Only then do the other subjects get a turn.
            unasked = np.flatnonzero(~is_asked)
        keys = sampling_keys[unasked]
        # Each subject's periods take turns, and a period with a larger share gets its turns sooner.
        turns = pd.Series(keys).groupby([subjects[unasked], periods[unasked]]).rank(method="first").to_numpy()
        turns = turns / np.array(this_round.date_shares)[periods[unasked]]
        order = np.lexsort((keys, turns, ~np.isin(subjects[unasked], candidates)))
        chosen = np.sort(unasked[order[:count]])
        recalled[chosen] = ask(chosen)
        is_asked[chosen] = True
