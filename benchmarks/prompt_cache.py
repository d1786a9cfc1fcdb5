"""Measure the bill for rows that share their date's news, at a loopback server that copies OpenAI's prompt cache."""

import argparse
import datetime as dt
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from recall_pipeline_tests.backends.hosted.caching_stand_in import PromptCaching, news_panel
from recall_pipeline_tests.support.stand_in import Pretender, StandIn
from recall_pipeline_tests.support.studies import write_study

HERE = Path(__file__).parents[1]
DATES, STOCKS = 40, 25
# The model, whether its cache has breakpoints and paid writes, and the share of requests that can hit.
CASES = [
    ("gpt-6-astra", True, 1.0),
    ("gpt-6-astra", True, 0.7),
    ("gpt-6-astra", True, 0.0),
    ("gpt-5.4-mini", False, 1.0),
]
# Five minutes at the preset's 300 requests a minute, the least that a prefix is kept.
_LIFETIME = 1500


def _rows() -> list[dict]:
    """Return the rows in order of date, as `recall-pipeline rows` writes them."""
    prompts = news_panel(DATES, STOCKS)
    return [
        {
            "prompt": prompts[stock * DATES + day],
            "target_direction": 1 if (stock + day) % 2 else -1,
            "date": str(dt.date(2026, 9, 1) + dt.timedelta(day)),
            "subject": f"S{stock}",
        }
        for day in range(DATES)
        for stock in range(STOCKS)
    ]


def bill(checkout: Path, name: str, breakpoints: bool, hit_rate: float) -> float:
    with tempfile.TemporaryDirectory() as scratch, StandIn({name: Pretender()}) as server:
        caching = PromptCaching(server, breakpoints, 0.2, _LIFETIME, hit_rate)
        models = [{"id": name, "provider": "openai", "cutoff": "2026-08-01"}]
        write_study(
            Path(scratch), _rows(), models=models, providers={"openai": server.provider()}, recall={"max_rows": 0}
        )
        variables = os.environ | {"PYTHONPATH": str(checkout)}
        command = [sys.executable, "-m", "recall_pipeline", "run"]
        subprocess.run(command, cwd=scratch, env=variables, check=True, capture_output=True)
        return caching.bill(name)


def main(other: Path | None) -> None:
    for name, breakpoints, hit_rate in CASES:
        ours = bill(HERE, name, breakpoints, hit_rate)
        line = f"{name}, where {hit_rate:.0%} of requests can hit: ${ours:.2f}"
        if other:
            theirs = bill(other, name, breakpoints, hit_rate)
            line += f", {1 - ours / theirs:.0%} less than the ${theirs:.2f} of {other}"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="such as a worktree of the last release")
    main(parser.parse_args().beside)
