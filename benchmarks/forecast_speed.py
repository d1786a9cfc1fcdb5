"""Time `forecast` beside its requests alone, in a study with a million cached replies.

The server is on loopback, in another process, and answers at once with a fixed reply.
"""

import argparse
import json
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from benchmarks.commands import timed
from benchmarks.growth import fill_cache
from recall_pipeline import open_model
from recall_pipeline_tests.support.stand_in import Pretender, StandIn, chat_reply
from recall_pipeline_tests.support.studies import made_up_rows, write_study

MODELS, OPEN_ROWS, AT_ONCE = ("a", "b", "c"), 500, 8
OPEN = {"target_direction": None, "deadline": "2099-01-01"}


def _serve(pipe) -> None:
    replies = {name: json.dumps(chat_reply(name, Pretender(), "", 20)) for name in MODELS}
    with StandIn({name: Pretender() for name in MODELS}) as server:
        server.fault = lambda seen: (200, replies[seen.body["model"]], {}) if "chat" in seen.path else None
        pipe.send(server.provider(max_concurrency=AT_ONCE))
        pipe.recv()


def _requests_alone(provider: dict, bodies: list[dict]) -> float:
    """Send the same requests, as many at once, and keep nothing."""
    own = threading.local()

    def send(body: dict) -> None:
        if not hasattr(own, "session"):
            own.session = requests.Session()
            own.session.trust_env = False
        own.session.post(f"{provider['base_url']}/chat/completions", json=body).json()

    started = time.perf_counter()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(send, bodies))
    return time.perf_counter() - started


def main(folder: Path, replies: int, mornings: int) -> None:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=_serve, args=(theirs,), daemon=True).start()
    provider, out = ours.recv(), folder / "out"
    resolved = replies // len(MODELS) // OPEN_ROWS * OPEN_ROWS
    rows = made_up_rows(resolved + mornings * OPEN_ROWS, OPEN_ROWS, days_apart=1)
    fill_cache(out, MODELS, provider, [row["prompt"] for row in rows[:resolved]])
    chats = [open_model(name, "lab", cache=out / "cache", **provider).probe_result.chat for name in MODELS]
    models = [{"id": name, "provider": "lab", "cutoff": "2017-12-31"} for name in MODELS]
    settings = {"models": models, "providers": {"lab": provider}}

    # Start-up is a forecast of one row that is answered already.
    tiny = write_study(folder / "tiny", [rows[0] | OPEN], **settings)
    start_up = min(timed("forecast", tiny, "--out", folder / "tiny" / "out").seconds for _ in range(3))
    for first in range(resolved, len(rows), OPEN_ROWS):
        open_rows = [row | OPEN for row in rows[first : first + OPEN_ROWS]]
        cost = timed("forecast", write_study(folder, rows[:first] + open_rows, **settings), "--out", out)
        alone = _requests_alone(provider, [chat.body(row["prompt"]) for chat in chats for row in open_rows])
        print(
            f"{cost.seconds:.2f} s and {cost.peak_mib:.0f} MiB, of which start-up is {start_up:.2f} s. "
            f"The rest is {(cost.seconds - start_up) / alone:.2f} x the {alone:.2f} s of its requests alone"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replies", type=int, default=1_000_000)
    parser.add_argument("--mornings", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), options.replies, options.mornings)
