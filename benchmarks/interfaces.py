"""Time a day's work through the command line, Dagster's command line and Python, on a small study and a large one.

Each has five Python models that answer at once, a race, costs, a factor and groups. Half of its dates are live.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import HERE, Cost, add_beside_option, timed_program
from recall_pipeline_tests.support.studies import write_study

MODELS = [f"m{number}" for number in range(5)]
SIZES = {"small": (15, 80), "large": (300, 400)}
AGENT = """
import zlib

def predict(prompt, as_of):
    return zlib.crc32(prompt.encode()) % 201 - 100
"""
FORECAST_IN_THE_PAST = """
import pandas, time_machine
from recall_pipeline import forecast

with time_machine.travel(pandas.Timestamp("{day}")):
    assert len(forecast())
"""


def made_up_rows(stocks: int, days: int) -> pd.DataFrame:
    """The stocks come and go, and are held for three days."""
    random, dates = np.random.default_rng(7), pd.bdate_range("2021-03-01", periods=days)
    rows = pd.DataFrame({"date": dates.repeat(stocks), "subject": [f"S{n}" for n in range(stocks)] * days})
    rows["outcome_date"] = rows["date"] + pd.offsets.BDay(3)
    rows["prompt"] = "News of " + rows["subject"] + " on " + rows["date"].astype(str) + ". It went"
    rows["sector"], rows["size"] = rows["subject"].str[-1], random.lognormal(size=len(rows))
    rows["return"] = 0.02 * random.standard_t(4, len(rows))
    return rows[random.random(len(rows)) < 0.9]


def cli(*arguments: str) -> list[str]:
    return ["-m", "recall_pipeline", *arguments]


def dagster(selection: str, *arguments: str) -> list[str]:
    return [
        "-m",
        "dagster",
        "asset",
        "materialize",
        "-m",
        "recall_pipeline.definitions",
        "--select",
        selection,
        *arguments,
    ]


def python(call: str) -> list[str]:
    return ["-c", f"import recall_pipeline; recall_pipeline.{call}"]


def main(folder: Path, stocks: int, days: int, checkout: Path, only_days: bool) -> None:
    rows = made_up_rows(stocks, days)
    dates = rows["date"].unique()
    agent = {"provider": "python", "call": "agent:predict", "cutoff": "2020-12-31"}
    models = [{"id": name, "prompt_template": name + " {prompt}", **agent} for name in MODELS]
    settings = {"cost_bps": 3, "factors": ["size"], "groups": "sector", "race": {"finalists": 3}}
    write_study(folder, Path("rows.csv"), models=models, providers={"python": {"max_calls": 10**7}}, **settings)
    (folder / "agent.py").write_text(AGENT)
    shutil.copy(HERE / "dagster.yaml", folder)

    def write_rows(first_open: int, last: int) -> None:
        known = rows.assign(**{"return": rows["return"].where(rows["date"] < dates[first_open])})
        if first_open == last:  # A morning, which the commands must find to be still ahead.
            is_open = known["return"].isna()
            deadlines = pd.Series("2099-01-01", known.index).where(is_open)
            known = known.assign(outcome_date=known["outcome_date"].mask(is_open), deadline=deadlines)
        known[known["date"] <= dates[last]].to_csv(folder / "rows.csv", index=False)

    def run(command: list[str]) -> Cost:
        return timed_program([sys.executable, *command], folder, {"PYTHONPATH": str(checkout)})

    def report(name: str, *commands: list[str]) -> None:
        seconds, peaks, processor_seconds = zip(*map(run, commands), strict=True)
        print(f"  {name}: {Cost(sum(seconds), max(peaks), sum(processor_seconds))}", flush=True)

    write_rows(days // 2, days - 5)
    report("the first run, with its race", cli("run"))
    run(["-c", FORECAST_IN_THE_PAST.format(day=dates[days // 2])])
    leaders = pd.read_csv(folder / "out" / "summary.csv")["model"][:3]
    mornings = {
        "command line": [cli("forecast")],
        "Python": [python("forecast()")],
        "Dagster, three commands": [dagster("*forecasts", "--partition", name) for name in leaders],
    }
    for number, (name, commands) in enumerate(mornings.items()):
        write_rows(days - 4 + number, days - 4 + number)
        if not only_days:
            report(f"forecast, {name}", *commands)
    report("verify", cli("verify"))
    report("run, with the live record", cli("run"))
    write_rows(days - 1, days - 1)
    report("run, a day later", cli("run"))
    if only_days:
        return
    write_rows(days - 2, days - 1)
    report("the same in Dagster, one model", dagster("*", "--partition", leaders[0]))

    random = np.random.default_rng(8)
    answers = pd.concat(rows.assign(model=name, signal=random.normal(size=len(rows))) for name in MODELS)
    answers.assign(answered_at=answers["date"]).drop(columns="prompt").to_csv(folder / "answers.csv", index=False)
    options = "--cost-bps", "3", "--factor", "size", "--groups", "sector"
    report("audit, command line", cli("audit", "answers.csv", "--out", "a", *options))
    report("audit, Python", python("audit('answers.csv', out='b', cost_bps=3, factors=['size'], groups='sector')"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=list(SIZES), nargs="+", default=list(SIZES))
    parser.add_argument("--only-days", action="store_true", help="leave out the mornings, Dagster's command and audit")
    add_beside_option(parser)
    given = parser.parse_args()
    for size in given.size:
        stocks, days = SIZES[size]
        for each in [HERE, *given.beside]:
            print(f"{stocks} stocks and {days} days, in {each}")
            with tempfile.TemporaryDirectory() as scratch:
                main(Path(scratch), stocks, days, each, given.only_days)
