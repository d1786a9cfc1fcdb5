"""Time a forecast's requests against the same requests sent bare, with an empty reply cache and with a full one.

The server is on loopback, in another process, and answers at once with a fixed reply.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import pandas as pd
import requests

from recall_pipeline.answers.runner import BackendRunner
from recall_pipeline.backends.cache import Reply
from recall_pipeline.backends.registry import open_backend
from recall_pipeline.rows.questions import as_questions
from recall_pipeline.study.settings import Settings
from recall_pipeline.study.sources import resolve_source
from recall_pipeline_tests.stand_in import Pretender, StandIn, chat_reply

MODELS = ("a", "b", "c")
ROWS = 500
AT_ONCE = 8
REPEATS = 5


def _serve(pipe) -> None:
    replies = {name: json.dumps(chat_reply(name, Pretender(), "", 20)) for name in MODELS}
    with StandIn({name: Pretender() for name in MODELS}) as server:
        server.fault = lambda seen: (200, replies[seen.body["model"]], {}) if "chat" in seen.path else None
        pipe.send(server.provider(max_concurrency=AT_ONCE))
        pipe.recv()


def _open(provider: dict, name: str, folder: Path):
    settings = Settings.model_validate({"models": [{"id": name, "provider": "lab"}], "providers": {"lab": provider}})
    source = resolve_source(settings.models[0], settings, folder)
    backend = open_backend(source, folder, folder / "limits", folder / "spending")
    backend.urgent = True
    return backend


def _through_the_runner(provider: dict, folder: Path, prompts: list[str]) -> None:
    rows = pd.DataFrame({"row_id": prompts, "date": pd.NaT, "prompt": prompts, "text": ""})
    for name in MODELS:
        lines = BackendRunner(_open(provider, name, folder)).answers(as_questions("forecast", rows, tokens=False))
        assert lines["signal"].notna().all()


def _bare(provider: dict, bodies: list[dict]) -> None:
    local = threading.local()

    def post(body: dict) -> None:
        if not hasattr(local, "session"):
            local.session = requests.Session()
            local.session.trust_env = False
        local.session.post(f"{provider['base_url']}/chat/completions", json=body).json()

    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(post, bodies))


def _timed(work, *arguments) -> tuple[float, float]:
    wall, processor = time.perf_counter(), time.process_time()
    work(*arguments)
    return time.perf_counter() - wall, time.process_time() - processor


def main(folder: Path, cached: int) -> None:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=_serve, args=(theirs,), daemon=True).start()
    provider = ours.recv()
    old = Reply(json.dumps(chat_reply("a", Pretender(), "", 0)).encode())
    for name in MODELS:
        _open(provider, name, folder / "full").cache.put((os.urandom(32), old) for _ in range(cached // len(MODELS)))
    chats = [_open(provider, name, folder / "empty").probe_result.chat for name in MODELS]
    times: dict[str, list] = {"bare": [], "empty": [], "full": []}
    for repeat in range(REPEATS):
        prompts = [f"On day {repeat}, stock {number} reported. It went" for number in range(ROWS)]
        times["bare"].append(_timed(_bare, provider, [chat.body(prompt) for chat in chats for prompt in prompts]))
        for cache in ("empty", "full"):
            times[cache].append(_timed(_through_the_runner, provider, folder / cache, prompts))
    for label, pairs in times.items():
        wall, processor = map(median, zip(*pairs, strict=True))
        print(f"{label}: {wall:.2f} s, and {processor:.2f} s of the client's processor")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
