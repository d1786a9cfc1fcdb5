"""Time `forecast` beside its requests alone, in a study with a million cached replies, on an instant server."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import local

import requests

from benchmarks.commands import timed
from benchmarks.growth import fill_cache
from recall_pipeline_tests.stand_in import Pretender, StandIn
from recall_pipeline_tests.studies import made_up_rows, write_study

MODELS, OPEN_ROWS, AT_ONCE = 3, 500, 8


def _requests_alone(server: StandIn, bodies: list[dict]) -> float:
    """Send the same requests, as many at once, and keep nothing."""
    own = local()

    def send(body: dict) -> None:
        if not hasattr(own, "session"):
            own.session = requests.Session()
        own.session.post(f"{server.url}/chat/completions", json=body).json()

    started = time.perf_counter()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(send, bodies))
    return time.perf_counter() - started


def main(folder: Path, replies: int, mornings: int) -> None:
    resolved = replies // MODELS // OPEN_ROWS * OPEN_ROWS
    rows = made_up_rows(resolved + mornings * OPEN_ROWS, OPEN_ROWS, days_apart=1)
    models = [{"id": f"m{number}", "provider": "lab", "cutoff": "2017-12-31"} for number in range(MODELS)]
    with StandIn({model["id"]: Pretender() for model in models}) as server:
        settings = {"models": models, "providers": {"lab": server.provider(max_concurrency=AT_ONCE)}}
        fill_cache(folder / "out", server, [row["prompt"] for row in rows[:resolved]])
        # Start-up is a forecast of one row that is answered already.
        tiny = write_study(folder / "tiny", [rows[0] | {"target_direction": None}], **settings)
        start_up = min(timed("forecast", tiny, "--out", folder / "tiny" / "out").seconds for _ in range(3))
        for first in range(resolved, len(rows), OPEN_ROWS):
            open_rows = [row | {"target_direction": None} for row in rows[first : first + OPEN_ROWS]]
            study = write_study(folder, rows[:first] + open_rows, **settings)
            server.seen.clear()
            cost = timed("forecast", study, "--out", folder / "out")
            bodies = [seen.body for seen in server.seen]
            alone = _requests_alone(server, bodies)
            print(
                f"{cost.seconds:.2f} s and {cost.peak_mib:.0f} MiB, of which start-up is {start_up:.2f} s. The rest is "
                f"{(cost.seconds - start_up) / alone:.2f} x the {alone:.2f} s of its {len(bodies):,} requests alone"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replies", type=int, default=1_000_000)
    parser.add_argument("--mornings", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), options.replies, options.mornings)
