"""Measure how near the client comes to a provider's limits, against a loopback server with 200 ms of latency."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import timed
from recall_pipeline_tests.support.stand_in import Pretender, StandIn
from recall_pipeline_tests.support.studies import made_up_rows, write_study

LATENCY = 0.2
_PROBE_CALLS = 10


def _run(folder: Path, servers: list[StandIn], rows: int, **limits: int) -> list[np.ndarray]:
    """Run a study, and return the times at which each server received its requests, leaving out the probes."""
    study = write_study(
        folder,
        made_up_rows(rows, days_apart=2),
        recall={"max_rows": 0},
        models=[{"id": f"m{n}", "name": "m", "provider": f"p{n}", "cutoff": "2019-12-31"} for n in range(len(servers))],
        providers={f"p{n}": server.provider(**limits) for n, server in enumerate(servers)},
    )
    timed("run", study, "--out", folder / "out")
    return [np.sort([seen.time for seen in server.seen[_PROBE_CALLS:]]) for server in servers]


def main(folder: Path) -> None:
    for name, per_minute, at_once, rows in (("rate", 1200, 16, 1400), ("concurrency", 600_000, 16, 1400)):
        with StandIn({"m": Pretender()}, LATENCY) as server:
            (times,) = _run(folder / name, [server], rows, requests_per_minute=per_minute, max_concurrency=at_once)
        allowed = min(per_minute / 60, at_once / LATENCY)
        busiest = (np.searchsorted(times, times + 60) - np.arange(len(times))).max()
        print(
            f"Bound by {name}: {(len(times) - 1) / np.ptp(times) / allowed:.0%} of the {allowed:.0f} a second allowed; "
            f"at most {busiest} of {per_minute} in a minute, and {server.most_at_once} of {at_once} at once"
        )
    with StandIn({"m": Pretender()}, LATENCY) as first, StandIn({"m": Pretender()}, LATENCY) as second:
        both = _run(folder / "two", [first, second], 600, requests_per_minute=600)
    print(f"Two providers take {np.ptp(np.concatenate(both)) / max(map(np.ptp, both)):.2f} x the time of one")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
