"""Time and memory from a million cached replies to the report, and for the runs of the days after."""

import argparse
import json
import tempfile
from collections.abc import Iterable
from itertools import cycle
from pathlib import Path

from benchmarks.commands import Cost, timed
from recall_pipeline import open_model
from recall_pipeline.backends.cache.replies import Reply
from recall_pipeline_tests.support.stand_in import Pretender, StandIn, chat_reply
from recall_pipeline_tests.support.studies import made_up_rows, write_study

MODELS, DATES = 10, 2500
_DISTINCT_REPLIES = 997


def fill_cache(out: Path, models: Iterable[str], provider: dict, prompts: list[str]) -> None:
    """As if every reply had been bought: ten tokens or so, each with its top 20."""
    for name in models:
        backend = open_model(name, "lab", cache=out / "cache", **provider)
        made = (chat_reply(name, Pretender(), str(n), 20) for n in range(_DISTINCT_REPLIES))
        replies = cycle([Reply(json.dumps(reply).encode()) for reply in made])
        backend.cache.put(zip(map(backend.probe_result.chat.key_of, prompts), replies, strict=False))
        backend.quote([])  # Indexes them, as buying does.


def main(folder: Path, rows: int) -> None:
    per_date = max(rows // DATES, 1)
    out = folder / "out"
    made = made_up_rows(rows + per_date, per_date, days_apart=1)
    models = [{"id": f"m{n}", "provider": "lab", "cutoff": f"{2019 + n % 4}-12-31"} for n in range(MODELS)]
    with StandIn({model["id"]: Pretender() for model in models}) as server:
        fill_cache(out, server.models, server.provider(), [row["prompt"] for row in made[:rows]])

        def run(name: str, count: int, first: Cost | None = None, **settings: object) -> Cost:
            study = write_study(folder, made[:count], models=models, providers={"lab": server.provider()}, **settings)
            cost = timed("run", study, "--out", out)
            ratio = f", {cost.seconds / first.seconds:.2f} x the first" if first else ""
            print(f"{name}: {cost.seconds:.1f} s and {cost.peak_mib:.0f} MiB{ratio}", flush=True)
            return cost

        no_recall = {"recall": {"max_rows": 0}}
        first = run(f"{rows * MODELS:,} replies", rows, **no_recall)
        run("Unchanged", rows, first, **no_recall)
        run("Another rank_by", rows, first, rank_by="accuracy", **no_recall)
        run("Another min_auc", rows, first, min_auc=0.7, **no_recall)
        run("One more day", rows + per_date, first, min_auc=0.7, **no_recall)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().rows)
