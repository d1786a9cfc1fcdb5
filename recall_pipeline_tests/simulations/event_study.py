"""An event study on random walks, made by `recall-pipeline rows --events` and read back as any rows are."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from recall_pipeline.cli.main import main
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.stats.periods import ALWAYS
from recall_pipeline.study.layout import Layout
from recall_pipeline_tests.simulations.shapes import shows_edge

STOCKS = 8
# New York is open on each of these.
DAYS = pd.bdate_range("2023-01-03", "2023-06-30").difference(
    pd.to_datetime(["2023-01-16", "2023-02-20", "2023-04-07", "2023-05-29", "2023-06-19"])
)


def event_rows(seed):
    """Headlines come before the open or at noon. One at noon states the move since the open."""
    draw, names = np.random.default_rng(seed), [f"S{number}" for number in range(STOCKS)]
    market, own = (draw.normal(0, 0.007, (len(DAYS) * 3, width)) for width in (1, STOCKS))
    levels = 100 * np.exp((market + own).cumsum(axis=0))
    opens, noons, closes = (levels[part::3].ravel() for part in range(3))
    days, tickers = DAYS.repeat(STOCKS).strftime("%Y-%m-%d"), np.tile(names, len(DAYS))
    prices = pd.DataFrame({"date": days, "ticker": tickers, "open": opens, "close": closes})
    moves = {"08:00": draw.normal(0, 0.01, len(days)), "12:00": noons / opens - 1}
    news = pd.concat(
        pd.DataFrame({"date": days + f" {time}", "ticker": tickers, "headline": [f"Moved {each:.6f}" for each in move]})
        for time, move in moves.items()
    ).sample(frac=0.6, random_state=seed)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        files = {name: Path(scratch) / name for name in ("prices.csv", "news.csv", "rows.jsonl")}
        prices.to_csv(files["prices.csv"], index=False)
        news.to_csv(files["news.csv"], index=False)
        options = ["--events", "--calendar", "XNYS", "--text-timezone", "America/New_York", "--history", "0"]
        arguments = ["rows", files["prices.csv"], "--texts", files["news.csv"], "--to", files["rows.jsonl"], *options]
        assert main(list(map(str, arguments))) == 0
        return read_rows(files["rows.jsonl"], Layout())


def fading_the_headline(seed):
    rows = event_rows(seed)
    backtest = Backtest(Panel.of(rows), -rows["text"].str.removeprefix("Moved ").astype(float).to_numpy())
    ic = backtest.ic(ALWAYS).estimate
    return {
        "edge shown": shows_edge(ic),
        "mean IC": ic.value,
        "Sharpe above 0": backtest.performance(ALWAYS).sharpe.lo > 0,
    }
