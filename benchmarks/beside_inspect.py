"""One hosted model from rows to report, beside Inspect on the same rows, on a loopback server that answers at once.

Inspect only asks each row and scores its answer. `run` also asks its questions of recall, and for top-20 logprobs.
"""

import argparse
import json
import statistics
import tempfile
import zlib
from functools import cache
from pathlib import Path

from benchmarks.commands import HERE, Cost, add_beside_option, timed, timed_program
from recall_pipeline_tests.support.stand_in import Pretender, Response, Seen, StandIn, chat_reply
from recall_pipeline_tests.support.studies import made_up_rows, write_study

CONNECTIONS, DATES, DISTINCT_REPLIES = 32, 200, 97
TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import pattern
from inspect_ai.solver import generate

@task
def directions():
    return Task(json_dataset("samples.jsonl"), solver=generate(), scorer=pattern(r"Direction: (-?1)"))
"""


@cache
def _reply(number: int, top_logprobs: int) -> str:
    reply = chat_reply("m", Pretender(), str(number), top_logprobs)
    reply["usage"]["total_tokens"] = sum(reply["usage"].values())  # Inspect requires it.
    return json.dumps(reply)


class InstantServer(StandIn):
    """It picks from ready replies, since making one with its logprobs takes as long as a client's whole request."""

    def answer(self, seen: Seen, batched: bool = False) -> Response:
        if seen.body is None or not seen.path.endswith("/chat/completions"):
            return super().answer(seen, batched)
        number = zlib.crc32(seen.prompt.encode()) % DISTINCT_REPLIES
        return 200, _reply(number, seen.body.get("top_logprobs", 0)), {}


def time_inspect(inspect: Path, folder: Path, server: StandIn) -> Cost:
    options = ["--model", "openai-api/lab/m", "--max-connections", CONNECTIONS, "--display", "none"]
    variables = {"LAB_BASE_URL": server.url, "LAB_API_KEY": "none"}
    return timed_program([inspect, "eval", "task.py", *options], folder, variables)


def compare(folder: Path, count: int, inspect: Path, checkouts: list[Path], rounds: int) -> None:
    rows = made_up_rows(count, max(count // DATES, 1))
    with InstantServer({"m": Pretender()}) as server:
        model = {"id": "m", "provider": "lab", "cutoff": "2019-12-31"}
        study = write_study(
            folder, rows, models=[model], providers={"lab": server.provider(max_concurrency=CONNECTIONS)}
        )
        samples = ({"input": row["prompt"], "target": str(row["target_direction"])} for row in rows)
        (folder / "samples.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in samples))
        (folder / "task.py").write_text(TASK)

        costs: dict[str, list[Cost]] = {str(name): [] for name in ["Inspect", *checkouts]}
        for turn in range(rounds):
            server.seen.clear()
            costs["Inspect"].append(time_inspect(inspect, folder, server))
            if len(server.seen) != count:  # It exits with 0 even if its task fails.
                raise SystemExit(f"Inspect sent {len(server.seen)} requests for {count} rows.")
            for number, checkout in enumerate(checkouts):
                out = folder / f"out-{turn}-{number}"
                costs[str(checkout)].append(timed("run", study, "--out", out, checkout=checkout))

    print(f"{count:,} rows, the median of {rounds}")
    medians = {name: Cost(*map(statistics.median, zip(*each, strict=True))) for name, each in costs.items()}
    peer = medians.pop("Inspect")
    print(f"  Inspect: {peer}")
    for name, cost in medians.items():
        speed, memory = peer.seconds / cost.seconds, cost.peak_mib / peer.peak_mib
        print(f"  {name}: {cost}; {speed:.1f} x as fast, with {memory:.2f} x the memory", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inspect", type=Path, help="the command `inspect`, after `pip install inspect-ai openai`")
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 4000])
    parser.add_argument("--rounds", type=int, default=3)
    add_beside_option(parser)
    given = parser.parse_args()
    for size in given.rows:
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch), size, given.inspect.absolute(), [HERE, *given.beside], given.rounds)
