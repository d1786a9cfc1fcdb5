"""Time `recall-pipeline rows` on made-up daily prices and headlines, at a quarter of a size and at all of it.

python -m benchmarks.market_rows [--tickers 3000] [--years 10] [--headlines 1000000]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.commands import timed

MODES = {"a row a day": ["--every", "day"], "a row a headline": ["--events", "--calendar", "XNYS"]}
WORDS = np.array(["orders", "profit", "margin", "demand", "costs", "exports", "rose", "fell", "held", "slowed"])


def write_inputs(folder: Path, tickers: int, years: int, headlines: int) -> None:
    import exchange_calendars

    random = np.random.default_rng(0)
    names = np.array([f"T{number:04}" for number in range(tickers)])
    sessions = exchange_calendars.get_calendar("XNYS", start=f"{2025 - years}-01-01", end="2024-12-31").sessions
    closes = 50 * np.exp(random.normal(0, 0.02, (tickers, len(sessions))).cumsum(axis=1)).ravel()
    prices = {
        "date": np.tile(sessions.to_numpy("M8[D]"), tickers),
        "ticker": pa.array(names).take(np.arange(len(closes)) // len(sessions)),
        "open": (closes * random.normal(1, 0.005, len(closes))).round(3),
        "close": closes.round(3),
        "adj_close": (0.9 * closes).round(4),
        "volume": random.integers(1000, 10**7, len(closes)),
    }
    pyarrow.csv.write_csv(pa.table(prices), folder / "prices.csv")
    seconds = random.integers(0, (sessions[-1] - sessions[0]).total_seconds(), headlines)
    news = {
        "date": np.datetime_as_string(sessions[0].to_numpy().astype("M8[s]") + seconds, timezone="UTC"),
        "ticker": random.choice(names, headlines),
        "headline": [f"Story {n}, {' '.join(random.choice(WORDS, 9))}" for n in range(headlines)],
    }
    pd.DataFrame(news).to_csv(folder / "news.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"tickers": 3000, "years": 10, "headlines": 1_000_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    costs = {}
    print("| Rows | Tickers | Headlines | Input, MiB | Output, MiB | Seconds | Peak, MiB |\n" + "|---" * 7 + "|")
    for divisor in (4, 1):
        tickers, headlines = options.tickers // divisor, options.headlines // divisor
        with tempfile.TemporaryDirectory() as scratch:
            prices, news, rows = (Path(scratch, name) for name in ("prices.csv", "news.csv", "rows.jsonl"))
            write_inputs(Path(scratch), tickers, options.years, headlines)
            for mode, arguments in MODES.items():
                cost = timed("rows", prices, "--texts", news, "--to", rows, "--force", *arguments)
                costs[mode, divisor] = cost.seconds, cost.peak_mib
                sizes = (prices.stat().st_size + news.stat().st_size) / 2**20, rows.stat().st_size / 2**20
                figures = " | ".join(f"{figure:,.0f}" for figure in (tickers, headlines, *sizes, *costs[mode, divisor]))
                print(f"| {mode} | {figures} |", flush=True)
    for mode in MODES:
        time, memory = np.divide(costs[mode, 1], costs[mode, 4])
        print(f"For {mode}, 4 times the input takes {time:.1f} times the time and {memory:.1f} times the memory.")


if __name__ == "__main__":
    main()
