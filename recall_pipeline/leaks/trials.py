"""Trials: the variants that were judged on a study's rows, so that the correction for many models can count them all.

A trial keeps a small sample of its clean rows and its answers to them. The sample is the rows with the lowest hashes
(a bottom-k MinHash sketch), so two trials that share rows also share the rows of their samples.
"""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from recall_pipeline.tables.numbering import group_numbers

_SAMPLE_ROWS = 512
_LINE = np.dtype([("key", "<u8"), ("outcome", "i1"), ("signal", "<f4")])
# Two trials are on much the same rows if one has this share of the other's, and the outcomes there are this alike.
_SHARED_ROWS, _OUTCOMES_CORRELATION = 0.5, 0.5
# Restated prompts change a few answers. Variants that agree this often would also be lucky together.
_SAME_ANSWERS = 0.95


@dataclass(frozen=True)
class Trial:
    """One variant of a model. `wording` is a hash of how it was asked, or '' if that is unknown."""

    model: str
    wording: str
    last_judged: dt.date
    clean_rows: int
    sample: bytes

    @property
    def lines(self) -> np.ndarray:
        return np.frombuffer(self.sample, _LINE)


def row_keys(rows: pd.DataFrame) -> np.ndarray:
    """Return a hash of each row's subject and date, which other wording, other ids and added rows leave unchanged."""
    groups = group_numbers(rows["subject"], rows["date"])
    parts = rows[["subject"]].assign(day=rows["date"].to_numpy("M8[D]").view(int))
    return pd.util.hash_pandas_object(parts.assign(number=parts.groupby(groups).cumcount()), index=False).to_numpy()


def trial_of(
    model: str, wording: str, day: dt.date, rows: pd.DataFrame, signal: np.ndarray, clean: np.ndarray
) -> Trial:
    """Return the trial of a model that gave `signal` on these rows, and was judged on those that are `clean`."""
    keys = row_keys(rows)
    chosen = np.flatnonzero(clean)
    chosen = chosen[np.argsort(keys[chosen])[:_SAMPLE_ROWS]]
    lines = np.empty(len(chosen), _LINE)
    lines["key"], lines["outcome"] = keys[chosen], rows["target_direction"].to_numpy()[chosen]
    lines["signal"] = signal[chosen]
    return Trial(model, wording, day, int(clean.sum()), lines.tobytes())


class _Shared(NamedTuple):
    first: np.ndarray
    second: np.ndarray


def _signal(lines: np.ndarray) -> np.ndarray:
    return np.nan_to_num(lines["signal"])


def _is_unusual(signal: np.ndarray) -> np.ndarray:
    """Return which answers are not the commonest one."""
    values, counts = np.unique(signal, return_counts=True)
    return signal != values[counts.argmax()]


def _answers_agree(shared: _Shared) -> bool | None:
    """Return whether the answers are nearly all the same, or None if each model gave only one answer.

    Variants that mostly pass, or mostly say "up", are compared on their other rows.
    """
    ours, theirs = _signal(shared.first), _signal(shared.second)
    is_telling = _is_unusual(ours) | _is_unusual(theirs)
    if not is_telling.any():
        return None
    return bool(np.isclose(ours, theirs, rtol=1e-3, atol=0)[is_telling].mean() >= _SAME_ANSWERS)


def _shared_lines(first: Trial, second: Trial) -> _Shared | None:
    """Return the two samples' lines for the same rows, or None unless they were judged on much the same rows."""
    ours, theirs = first.lines, second.lines
    # A sample that leaves out rows is complete only up to its highest key.
    ends = [each.lines["key"][-1] for each in (first, second) if len(each.lines) < each.clean_rows]
    if ends:
        ours, theirs = ours[ours["key"] <= min(ends)], theirs[theirs["key"] <= min(ends)]
    _, in_ours, in_theirs = np.intersect1d(ours["key"], theirs["key"], assume_unique=True, return_indices=True)
    if not len(in_ours) or len(in_ours) < _SHARED_ROWS * min(len(ours), len(theirs)):
        return None
    shared = _Shared(ours[in_ours], theirs[in_theirs])
    outcomes, others = shared.first["outcome"], shared.second["outcome"]
    # The same answers with other outcomes were tried at another horizon or entry.
    if np.array_equal(outcomes, others) or (_is_unusual(_signal(shared.first)).any() and _answers_agree(shared)):
        return shared
    # Another market may have the same names and dates.
    if np.ptp(outcomes) and np.ptp(others) and np.corrcoef(outcomes, others)[0, 1] >= _OUTCOMES_CORRELATION:
        return shared
    return None


def is_same_variant(first: Trial, second: Trial) -> bool:
    """Return whether two trials are one: the same words, answers and outcomes, on much the same rows."""
    if first.wording and second.wording and first.wording != second.wording:
        return False
    shared = _shared_lines(first, second)
    if shared is None or np.mean(shared.first["outcome"] == shared.second["outcome"]) < _SAME_ANSWERS:
        return False
    agree = _answers_agree(shared)
    return first.model == second.model if agree is None else agree


def with_trial(trials: Sequence[Trial], new: Trial) -> list[Trial]:
    """Return the trials with this one added, or in the place of its earlier judgement."""
    others = [each for each in trials if not is_same_variant(each, new)]
    return sorted([*others, new], key=lambda each: (each.last_judged, each.model))


def earlier_trials(recorded: Sequence[Trial], present: Sequence[Trial]) -> list[Trial]:
    """Return the recorded trials that are none of the `present` models, and share the rows of any of them."""
    return [
        trial
        for trial in recorded
        if trial not in present
        and any(_shared_lines(trial, each) for each in present)
        and not any(is_same_variant(trial, each) for each in present)
    ]
