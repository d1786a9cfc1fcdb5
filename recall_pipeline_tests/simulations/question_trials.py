"""Yes/no questions that are each asked once, on scattered dates, beside Spearman's test of all of them together."""

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.estimates import ALPHA
from recall_pipeline.stats.periods import ALWAYS
from recall_pipeline_tests.simulations.shapes import FIRST_DAY, shows_edge


def questions(count, is_named, random):
    """They lie unevenly on up to 138 dates. A third come true, and each runs for up to six months.

    Where they are many, a date's questions are a batch with a base rate of its own.
    """
    days = random.choice(365, min(count * 3 // 4, 138), replace=False)
    day = random.choice(days, count, p=random.dirichlet(np.full(len(days), 0.8)))
    dates = FIRST_DAY + day
    outcome_dates = dates + random.integers(3, 180, count)
    truth = random.standard_normal(count)
    if count >= 5 * len(days):
        truth = np.sqrt(0.6) * truth + np.sqrt(0.4) * random.standard_normal(365)[day]
    rows = pd.DataFrame(
        {
            "date": dates,
            "earliest": dates,
            "outcome_date": outcome_dates,
            "entry_time": dates,
            "exit_time": outcome_dates,
            "horizon": 0,
            "subject": np.arange(count).astype(str) if is_named else "",
            "target_direction": np.where(truth > 0.43, 1, -1),
            "return": np.nan,
            "yes_no": True,
        }
    )
    return Panel.of(rows), truth


def asked_once(count, skill, is_named, seed):
    """The model's probabilities are coarse, as an LLM's are."""
    random = np.random.default_rng(seed)
    panel, truth = questions(count, is_named, random)
    signal = np.round(np.tanh(skill * truth + np.sqrt(1 - skill**2) * random.standard_normal(count) - 0.4), 1)
    ours = Backtest(panel, signal).ic(ALWAYS).estimate
    theirs = spearmanr(signal, panel.directions, alternative="greater")
    return {
        "edge shown": shows_edge(ours),
        "by Spearman's test": 2 * theirs.pvalue < ALPHA,
        "IC within 0.03 of Spearman's": abs(ours.value - theirs.statistic) <= 0.03,
        "mean IC": ours.value,
        "Spearman's mean": theirs.statistic,
    }
