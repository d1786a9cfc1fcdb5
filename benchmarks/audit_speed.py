"""`audit` of a large panel from CSV to the report, and one model's tables beside alphalens-reloaded's."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from alphalens import performance, utils

from benchmarks.commands import timed
from recall_pipeline.analysis.blend import CleanSignal
from recall_pipeline.analysis.exposures import Exposures
from recall_pipeline.analysis.steadiness import LAGS
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.results.analysis import analyse
from recall_pipeline.stats.periods import ALWAYS

SECTORS = 10


def made_up_panel(stocks: int, days: int) -> pd.DataFrame:
    dates = pd.bdate_range("2016-01-04", periods=days).repeat(stocks)
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "date": dates,
            "subject": [f"S{n}" for n in range(stocks)] * days,
            "return": random.normal(0, 0.02, len(dates)).round(6),
            "sector": [f"G{n % SECTORS}" for n in range(stocks)] * days,
            "value": random.normal(size=len(dates)).round(4),
        }
    )


def signal_of(rows: pd.DataFrame, number: int) -> np.ndarray:
    return (number * rows["return"].to_numpy() / 2 + np.random.default_rng(number + 1).normal(size=len(rows))).round(4)


def alphalens_tables(rows: pd.DataFrame, signal: np.ndarray) -> float:
    """The CPU seconds for the IC by year, by group and at each lag, the quantiles' returns and the portfolio."""
    names = {"subject": "asset", "return": "1D", "sector": "group"}
    table = rows.drop(columns="value").rename(columns=names).assign(factor=signal).set_index(["date", "asset"])
    later = {f"{lag + 1}D": table["1D"].groupby("asset").shift(-lag) for lag in LAGS}
    with_lags = table.assign(**later).dropna()
    started = time.process_time()
    table["factor_quantile"] = utils.quantize_factor(table)
    performance.mean_return_by_quantile(table)
    performance.mean_information_coefficient(with_lags, by_time="YE")
    performance.mean_information_coefficient(table, by_group=True)
    performance.factor_returns(table.assign(factor=table["factor"].groupby("date").rank()))
    return time.process_time() - started


def our_tables(rows: pd.DataFrame, signal: np.ndarray) -> float:
    """The CPU seconds for the same with intervals, and for the rest of a model's analysis."""
    times = {"earliest": rows["date"], "entry_time": rows["date"], "outcome_date": pd.NaT, "exit_time": pd.NaT}
    table = rows.assign(**times, horizon=0, target_direction=np.sign(rows["return"]), yes_no=False)
    started = time.process_time()
    panel = Panel.of(table)
    exposures = Exposures.of(panel, rows[["value", "sector"]], "sector")
    analyse(CleanSignal(Backtest(panel, signal), ALWAYS), exposures, ["", *sorted(rows["subject"].unique())])
    return time.process_time() - started


def beside_alphalens(rows: pd.DataFrame) -> None:
    """Each starts from the table as it wants it."""
    signal = signal_of(rows, 1)
    theirs, ours = alphalens_tables(rows, signal), our_tables(rows, signal)
    print(f"One model's tables: {ours:.2f} s, {theirs / ours:.1f} x as fast as alphalens' {theirs:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("models", 5), ("stocks", 500), ("days", 2000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--cutoff", default="2019-12-31")
    options = parser.parse_args()
    panel = made_up_panel(options.stocks, options.days)
    beside_alphalens(panel)
    with tempfile.TemporaryDirectory() as scratch:
        dated, file = panel.assign(date=panel["date"].dt.strftime("%Y-%m-%d")), Path(scratch) / "answers.csv"
        parts = (dated.assign(model=f"m{n}", signal=signal_of(panel, n)) for n in range(options.models))
        pyarrow.csv.write_csv(pa.concat_tables(map(pa.Table.from_pandas, parts)), file)
        study = "--cutoff", options.cutoff, "--cost-bps", 5, "--factor", "value", "--groups", "sector"
        cost = timed("audit", file, *study, "--out", Path(scratch) / "out")
    print(f"{options.models * len(panel):,} answers to the report: {cost.seconds:.1f} s and {cost.peak_mib:.0f} MiB")
