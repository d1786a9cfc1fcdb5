"""Time a whole study from prices and headlines, through the command line, Dagster's command line and Python.

Its three Python models answer at once. The same signals are then audited with their returns taken from the prices.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.commands import HERE, Cost, timed_program
from benchmarks.interfaces import AGENT, cli, dagster
from benchmarks.market_rows import write_inputs
from recall_pipeline_tests.support.studies import write_study

MODELS = ["m0", "m1", "m2"]
# Tickers, years and headlines.
SIZES = {"small": (12, 1, 1_000), "large": (200, 3, 100_000)}
AGENTS = [{"id": name, "prompt_template": name + " {prompt}", "cutoff": "2020-12-31"} for name in MODELS]
SETTINGS = {"cost_bps": 3, "providers": {"python": {"max_calls": 10**7}}}
MAKE_ROWS = """
rows = make_rows(pandas.read_csv("prices.csv"), pandas.read_csv("news.csv"), every="day", calendar="XNYS")
rows.to_parquet("rows.parquet")
"""
RUN = f"""
{AGENT}
models = [{{**model, "call": predict}} for model in {AGENTS}]
run(rows=pandas.read_parquet("rows.parquet"), models=models, out="from-python", **{SETTINGS})
"""
SHOW = """
results = load("out")
results._repr_html_()
results.show("m0", results.records["row_id"].iloc[-1])
"""
AUDIT = """
prices = pandas.read_csv("prices.csv")
audit(pandas.read_csv("signals.csv"), prices=prices, calendar="XNYS", cutoff="2020-12-31", out="audit-from-python")
"""


def python(code: str) -> list[str]:
    return ["-c", f"import pandas\nfrom recall_pipeline import audit, load, make_rows, run\n{code}"]


def main(folder: Path, tickers: int, years: int, headlines: int) -> None:
    write_inputs(folder, tickers, years, headlines)
    models = [{**model, "provider": "python", "call": "agent:predict"} for model in AGENTS]
    write_study(folder, Path("rows.jsonl"), models=models, **SETTINGS)
    (folder / "agent.py").write_text(AGENT)
    shutil.copy(HERE / "dagster.yaml", folder)

    def report(name: str, *commands: list[str], out: str = "out") -> None:
        variables = {"PYTHONPATH": str(HERE), "RECALL_OUT": out}
        costs = [timed_program([sys.executable, *command], folder, variables) for command in commands]
        seconds, peaks, processor_seconds = zip(*costs, strict=True)
        print(f"  {name}: {Cost(sum(seconds), max(peaks), sum(processor_seconds))}", flush=True)

    daily = "--every", "day", "--calendar", "XNYS"
    report("rows, command line", cli("rows", "prices.csv", "--texts", "news.csv", *daily, "--to", "rows.jsonl"))
    report("rows, Python", python(MAKE_ROWS))
    report("check, command line", cli("check"))
    report("run, command line", cli("run"))
    report("run, Dagster, three commands", *(dagster("*", "--partition", name) for name in MODELS), out="from-dagster")
    report("run, Python", python(RUN))
    report("the same again, with nothing to do", python(RUN))
    report("load and show, Python", python(SHOW))

    signals = pd.read_parquet(folder / "out" / "records.parquet", columns=["model", "date", "subject", "signal"])
    signals.to_csv(folder / "signals.csv", index=False)
    options = "--prices", "prices.csv", "--calendar", "XNYS", "--cutoff", "2020-12-31"
    report(f"audit of {len(signals):,} signals, command line", cli("audit", "signals.csv", *options), out="audit")
    report("the same in Python", python(AUDIT))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=list(SIZES), nargs="+", default=list(SIZES))
    for size in parser.parse_args().size:
        print("{} tickers, {} years and {:,} headlines".format(*SIZES[size]))
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch), *SIZES[size])
