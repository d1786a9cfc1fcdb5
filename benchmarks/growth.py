"""Time and memory from a million cached replies to the report, and for the runs of the days after."""

import argparse
import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from itertools import cycle
from pathlib import Path

from benchmarks.commands import HERE, add_beside_option, timed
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


def evict(folder: Path) -> None:
    """Have the operating system drop these files from its memory, as it has by the next morning."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main(folder: Path, rows: int, checkouts: list[Path], only_days: bool) -> None:
    per_date = max(rows // DATES, 1)
    made = made_up_rows(rows + per_date, per_date, days_apart=1)
    models = [{"id": f"m{n}", "provider": "lab", "cutoff": f"{2019 + n % 4}-12-31"} for n in range(MODELS)]
    outs = {checkout: folder / f"out-{number}" for number, checkout in enumerate(checkouts)}
    with StandIn({model["id"]: Pretender() for model in models}) as server:
        fill_cache(outs[HERE], server.models, server.provider(), [row["prompt"] for row in made[:rows]])
        for other in checkouts[1:]:
            shutil.copytree(outs[HERE], outs[other])

        def run(name: str, count: int, is_cold: bool = False, **settings: object) -> None:
            providers = {"lab": server.provider()}
            study = write_study(
                folder, made[:count], models=models, providers=providers, recall={"max_rows": 0}, **settings
            )
            print(name)
            for checkout, out in outs.items():
                if is_cold:
                    evict(out)
                print(f"  {checkout}: {timed('run', study, '--out', out, checkout=checkout)}", flush=True)

        run(f"{rows * MODELS:,} replies", rows)
        run("One more day, from a cold disk", rows + per_date, is_cold=True)
        if not only_days:
            run("Unchanged", rows + per_date)
            run("Another rank_by", rows + per_date, rank_by="accuracy")
            run("Another min_auc", rows + per_date, min_auc=0.7)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--only-days", action="store_true", help="leave out the runs with other settings")
    add_beside_option(parser)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), given.rows, [HERE, *given.beside], given.only_days)
