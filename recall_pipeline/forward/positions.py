"""The portfolio weights of a model's signals on open rows, by the same rules as its backtest's."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import SUBJECTS_FOR_A_CROSS_SECTION, Panel
from recall_pipeline.tables.numbering import group_numbers

# What weights need of a model's earlier rows. records.parquet has them all.
HISTORY_COLUMNS = ["date", "entry_time", "exit_time", "subject", "target_direction", "return", "signal"]


def _with_unknown_outcomes(open_rows: pd.DataFrame) -> pd.DataFrame:
    """No weight depends on an outcome, but rows are taken to be one bet only where they share one."""
    is_unnamed = open_rows["subject"] == ""
    bets = group_numbers(
        open_rows["entry_time"], open_rows["exit_time"], open_rows["subject"], is_unnamed.cumsum().where(is_unnamed, 0)
    )
    return open_rows.assign(target_direction=1, **{"return": bets + 1.0})[HISTORY_COLUMNS]


def _backtest(rows: pd.DataFrame) -> Backtest:
    outcomes = rows["return"].fillna(rows["target_direction"])
    filled = rows.assign(outcome_date=pd.NaT, earliest=rows["date"], horizon=0, yes_no=False, **{"return": outcomes})
    return Backtest(Panel.of(filled), rows["signal"].to_numpy(float), np.ones(len(rows), bool))


def _row_weights(backtest: Backtest) -> np.ndarray:
    """The rows of one bet share its weight."""
    weights, bets = backtest.weights(), backtest.panel.bet_of_row
    return weights if bets is None else (weights / np.bincount(bets))[bets]


def open_weights(open_rows: pd.DataFrame, across_subjects: bool, history: Callable[[], pd.DataFrame]) -> np.ndarray:
    """Return the weight of each row's `signal` among the rows that are entered with it.

    `across_subjects` says whether the study's signals are ranked against each other. `history` loads the model's
    resolved rows, which are needed only for a row that has too few companions for that.
    """
    rows = _with_unknown_outcomes(open_rows)
    alone = _backtest(rows)
    if across_subjects and alone.panel.bets.wide_moments.all():
        return _row_weights(alone)
    earlier = history()
    earlier = earlier[~earlier["entry_time"].isin(rows["entry_time"])]
    if earlier.empty:
        return _row_weights(alone)
    times = dict.fromkeys(["date", "entry_time", "exit_time"], "M8[s]")
    return _row_weights(_backtest(pd.concat([earlier.astype(times), rows.astype(times)])))[len(earlier) :]


def tradable_weights(
    rows: pd.DataFrame, can_trade: pd.Series, across_subjects: bool, history: Callable[[], pd.DataFrame]
) -> pd.Series:
    """Return the weight of each row that `can_trade`, and NaN for the others.

    In a cross-section the others take no part, since a rank would make a position of no answer. Where signs are
    traded, their share of the capital stays idle.
    """
    is_ranked = rows.groupby("entry_time")["subject"].transform("size") >= SUBJECTS_FOR_A_CROSS_SECTION
    counted = rows.assign(signal=rows["signal"].where(can_trade))[can_trade | ~is_ranked]
    weights = pd.Series(open_weights(counted, across_subjects, history), counted.index)
    return weights.reindex(rows.index).where(can_trade)
