"""The weights that `forecast` writes are those that the backtest later trades."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline.forward.positions import HISTORY_COLUMNS, open_weights
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.study.layout import Layout


@given(st.sampled_from([1, 3, 12]), st.lists(st.integers(0, 11), min_size=1, max_size=9), st.integers(0, 1000))
def test_open_rows_get_the_weights_of_the_later_backtest(usual, todays_subjects, seed):
    random = np.random.default_rng(seed)
    bets = [(day, subject) for day in range(20) for subject in range(usual)] + [(20, each) for each in todays_subjects]
    days, subjects = np.array(bets).T
    table = pd.DataFrame({"date": np.datetime64("2024-01-01") + days, "subject": [f"S{each}" for each in subjects]})
    table["return"] = random.normal(0, 0.02, (21, 12))[days, subjects]
    rows = read_rows(table.assign(prompt="It went"), Layout()).assign(signal=random.normal(size=len(table)))
    later = Backtest(Panel.of(rows), rows["signal"].to_numpy())
    is_open = days == 20

    open_rows = rows[is_open].drop(columns=["target_direction", "return"])
    weights = open_weights(open_rows, usual >= 5, lambda: rows.loc[~is_open, HISTORY_COLUMNS])
    by_bet = pd.Series(weights).groupby(subjects[is_open], sort=False).sum()
    assert by_bet.tolist() == pytest.approx(later.weights()[-len(by_bet) :])
