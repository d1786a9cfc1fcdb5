"""Four hosted models on 200 rows and an instant server, through each interface, and beside another checkout."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from recall_pipeline import Guard
from recall_pipeline_tests.support.stand_in import Pretender, StandIn
from recall_pipeline_tests.support.studies import made_up_rows, write_study

HERE = Path(__file__).parents[1]
ROUNDS = 3


def seconds(folder: Path, checkout: Path, *arguments: object) -> float:
    started = time.perf_counter()
    variables = os.environ | {"PYTHONPATH": str(checkout)}
    subprocess.run(
        [sys.executable, "-m", *map(str, arguments)], cwd=folder, env=variables, check=True, capture_output=True
    )
    return time.perf_counter() - started


def main(folder: Path, other: Path | None) -> None:
    with StandIn({f"m{n}": Pretender() for n in range(4)}) as server:
        models = [{"id": name, "provider": "lab", "cutoff": "2019-12-31"} for name in server.models]
        write_study(folder, made_up_rows(200), models=models, providers={"lab": server.provider()})
        (folder / "dagster.yaml").write_text((HERE / "dagster.yaml").read_text())
        checkouts = [HERE, other] if other else [HERE]
        runs = [
            [
                seconds(folder, each, "recall_pipeline", "run", "--out", f"out{turn}{n}")
                for n, each in enumerate(checkouts)
            ]
            for turn in range(ROUNDS)
        ]
        ours, *theirs = map(statistics.median, zip(*runs, strict=True))
        print(f"run: {ours:.1f} s" + "".join(f", {ours / each:.2f} x the {each:.1f} s of {other}" for each in theirs))
        for command in ("run", "check"):
            print(f"{command} again: {seconds(folder, HERE, 'recall_pipeline', command, '--out', 'out00'):.1f} s")
        select = ["asset", "materialize", "-m", "recall_pipeline.definitions", "--select", "*", "--partition", "m0"]
        print(f"dagster asset materialize, one model: {seconds(folder, HERE, 'dagster', *select):.1f} s")
        guard = Guard.load(folder / "out00", "m0")
        for count, turns in ((1, 50), (1000, 1)):
            started = time.perf_counter()
            for turn in range(turns):
                guard.score([f"Case {count} {turn} {n} went" for n in range(count)])
            print(
                f"Guard.score on {count} new: {1000 * (time.perf_counter() - started) / turns / count:.1f} ms a prompt"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="such as a worktree of the last release")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().beside)
