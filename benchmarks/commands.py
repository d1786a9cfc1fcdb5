"""Time the command line as a user meets it."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).parents[1]


class Cost(NamedTuple):
    seconds: float
    peak_mib: float
    processor_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.processor_seconds:.1f} s of processor) and {self.peak_mib:,.0f} MiB"


def add_beside_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--beside",
        type=lambda path: Path(path).absolute(),
        action="append",
        default=[],
        metavar="CHECKOUT",
        help="also time another checkout, such as a worktree of the last release",
    )


def _seconds_of_ended_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def timed_program(command: Sequence[object], folder: Path, variables: Mapping[str, str]) -> Cost:
    """Run a program in `folder`. Return the cost of it and its children, with memory sampled ten times a second."""
    started, used_before = time.perf_counter(), _seconds_of_ended_children()
    peak = 0
    words = list(map(str, command))
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(words, cwd=folder, env={**os.environ, **variables}, stdout=output, stderr=output)
        status = None
        while status is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            with suppress(psutil.TimeoutExpired):
                status = process.wait(0.1)
        if status:
            output.seek(0)
            raise SystemExit(f"{' '.join(words)} failed:\n{output.read().decode(errors='replace')}")
    return Cost(time.perf_counter() - started, peak / 2**20, _seconds_of_ended_children() - used_before)


def timed(*arguments: object, checkout: Path = HERE) -> Cost:
    """Run one of our commands from a checkout, and return its cost."""
    # -P keeps the working folder, which may be another checkout, off the path.
    command = [sys.executable, "-P", "-m", "recall_pipeline", *arguments]
    return timed_program(command, Path.cwd(), {"PYTHONPATH": str(checkout)})
