"""The OpenAI-style Batch API. Each step is recorded before it is taken, so that no batch is submitted twice."""

import json
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from recall_pipeline.backends.cache.replies import Reply, ReplyCache
from recall_pipeline.backends.hosted.batch import batch_results
from recall_pipeline.backends.hosted.http import faults
from recall_pipeline.backends.hosted.http.client import Client
from recall_pipeline.backends.hosted.request_templates import Call
from recall_pipeline.errors import ModelError, TransitError
from recall_pipeline.store import write_text
from recall_pipeline.study.sources import Source

# These are a fifth and a half of OpenAI's limits, as the replies are many times larger and are read into memory.
MAX_REQUESTS = 10_000
MAX_BYTES = 100 * 10**6
# A server may still be making a batch after its response to our request was lost.
SECONDS_TO_APPEAR = 10.0
FIRST_POLL_SECONDS = 0.5
_LONGEST_POLL_SECONDS = 60
_ENDED = ("completed", "failed", "expired", "cancelled")
_QUEUE_FULL = re.compile(r"token_limit_exceeded|enqueued token", re.IGNORECASE)
# OpenAI says "Limit: 90,000 enqueued tokens", and Azure "the configured limit of 30K".
_QUEUE_SIZE = re.compile(r"[Ll]imit(?::| of) (\d[\d,]*)([KMB]?)")
_MULTIPLES = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9}


class QueueFull(TransitError):
    """The provider rejected a batch, at no cost, because the account has too many tokens queued for the model."""

    @property
    def stated_tokens(self) -> int | None:
        size = _QUEUE_SIZE.search(str(self))
        return int(size[1].replace(",", "")) * _MULTIPLES[size[2]] if size else None


def _raise_if_queue_is_full(path: Path, problem: str) -> None:
    if _QUEUE_FULL.search(problem):
        path.unlink()
        raise QueueFull(problem)


def pause_before(attempt: int) -> float:
    """Return the seconds to wait before this attempt, by exponential backoff."""
    return min(FIRST_POLL_SECONDS * 1.5 ** min(attempt, 50), _LONGEST_POLL_SECONDS)


class BatchRecord(msgspec.Struct):
    """The stored record of an uploaded file of requests. With no `batch_id`, it may or may not have become a batch."""

    file_id: str
    endpoint: str
    keys: list[str]
    tried_at: float
    batch_id: str | None = None


def batch_records(cache: ReplyCache) -> dict[Path, BatchRecord]:
    found = {}
    for path in sorted(cache.path.parent.glob(f"{cache.path.stem}.batch-*.json")):
        try:
            found[path] = msgspec.json.decode(path.read_bytes(), type=BatchRecord)
        except FileNotFoundError:
            pass  # Another run has just collected it.
        except msgspec.DecodeError:
            raise ModelError(f"{path} is damaged. Restore it, or delete it to submit its requests again.") from None
    return found


def submitted_keys(cache: ReplyCache) -> set[bytes]:
    """Return the keys of the requests in batches that are not yet collected."""
    return {bytes.fromhex(key) for record in batch_records(cache).values() for key in record.keys}


class Batches:
    """Submits and collects batches. A record is kept until its replies are stored or it is known to have none."""

    def __init__(self, source: Source, client: Client, cache: ReplyCache) -> None:
        self._source = source
        self._client = client
        self._cache = cache

    def submitted(self, keys: Set[str]) -> dict[Path, BatchRecord]:
        """Return the batches of earlier runs that hold any of these requests."""
        found = {}
        for path, record in batch_records(self._cache).items():
            if keys.isdisjoint(record.keys):
                continue
            if record.batch_id or self._find_batch(path, record):
                found[path] = record
            else:
                path.unlink()
        return found

    def submit(self, calls: Sequence[Call]) -> Iterator[tuple[Path, BatchRecord]]:
        for chunk, lines in _request_files(calls):
            path = self._cache.path.with_suffix(f".batch-{uuid.uuid4().hex}.json")
            yield path, self._submit(path, chunk, lines)

    def collect(
        self, path: Path, record: BatchRecord, on_poll: Callable[[], None]
    ) -> tuple[dict[str, Reply], str | None]:
        """Wait for a batch to end and store its replies. Return them, with a description of any problem."""
        replies: dict[str, Reply] = {}
        for attempt in range(self._client.provider.max_retries + 1):
            if attempt:
                self._client.waiter.sleep(pause_before(attempt), f"the results of batch {record.batch_id}")
            batch = self._await(path, record, on_poll)
            results = batch_results.download(self._client, batch, set(record.keys))
            replies |= results.replies
            self._store(results.replies)
            if not results.shortfall:
                break
        else:
            return replies, (
                f"Batch {record.batch_id} is paid for, but its results can't all be fetched ({results.shortfall}). "
                f"If {self._client.name} no longer has them, delete {path} to buy the missing ones again."
            )
        problem = None
        if batch["status"] != "completed":
            problem = f"Batch {record.batch_id} {batch['status']}."
            if batch.get("errors"):
                errors = self._client.describe(Reply(json.dumps(batch["errors"]).encode(), faults.UNREACHED))
                problem = f"Batch {record.batch_id} {batch['status']}: {errors}."
            if not replies:
                _raise_if_queue_is_full(path, problem)
        path.unlink()
        return replies, problem

    def _store(self, replies: dict[str, Reply]) -> None:
        """Store a batch's outcomes if it answered any request. If it refused all, the account may be at fault."""
        if any(reply.status == 200 for reply in replies.values()):
            kept = [(bytes.fromhex(key), reply) for key, reply in replies.items() if is_outcome(reply)]
            self._cache.put(kept, replace=True)

    def _json(self, reply: Reply, *needed: str) -> dict[str, Any]:
        if reply.status == 401:
            self._client.raise_if_final(reply, self._source.name)
        try:
            document = json.loads(reply.body) if reply.status == 200 else None
        except ValueError:
            document = None
        if not isinstance(document, dict) or not all(key in document for key in needed):
            raise ModelError(
                f"The Batch API at {self._client.name} refused a request ({self._client.describe(reply)}). "
                "If it has none, remove `batch = true`."
            )
        return document

    def _submit(self, path: Path, calls: Sequence[Call], lines: bytes) -> BatchRecord:
        upload = self._client.manage("/files", data={"purpose": "batch"}, files={"file": ("requests.jsonl", lines)})
        file_id = self._json(upload, "id")["id"]
        endpoint = f"/v1{calls[0].request.path}"
        record = BatchRecord(file_id, endpoint, [call.key.hex() for call in calls], time.time())
        _save(path, record)
        parameters = {"input_file_id": file_id, "endpoint": endpoint, "completion_window": "24h"}
        try:
            response = self._client.manage("/batches", retry=False, json=parameters)
        except TransitError as error:
            if not self._find_batch(path, record):
                _raise_if_queue_is_full(path, str(error))
                raise
            return record
        if response.status != 200:
            _raise_if_queue_is_full(path, self._client.describe(response))
            path.unlink()
        record.batch_id = self._json(response, "id")["id"]
        _save(path, record)
        return record

    def _find_batch(self, path: Path, record: BatchRecord) -> bool:
        """Look for a batch that was made from the record's file. Save its id, and return whether there is one."""
        seconds_left = min(record.tried_at + SECONDS_TO_APPEAR - time.time(), SECONDS_TO_APPEAR)
        pauses = [0, seconds_left] if seconds_left > 0 else [0]
        for pause in pauses:
            self._client.waiter.sleep(pause, f"{self._client.name} to show whether it took a batch")
            for batch in self._listed():
                if batch.get("input_file_id") == record.file_id:
                    record.batch_id = batch["id"]
                    _save(path, record)
                    return True
        return False

    def _listed(self) -> Iterator[dict[str, Any]]:
        after = ""
        while True:
            page = self._json(self._client.manage(f"/batches?limit=100{after}"), "data")
            yield from page["data"] or ()
            if not page.get("has_more") or not page["data"]:
                return
            after = f"&after={quote(page['data'][-1]['id'], safe='')}"

    def _await(self, path: Path, record: BatchRecord, on_poll: Callable[[], None]) -> dict[str, Any]:
        polls = 0
        while True:
            on_poll()
            reply = self._client.manage(f"/batches/{quote(record.batch_id or '', safe='')}")
            if reply.status == 404:
                raise ModelError(
                    f"{self._client.name} doesn't know batch {record.batch_id}. Use the key that submitted it, "
                    f"or delete {path} to submit its requests again."
                )
            batch = self._json(reply, "status")
            if batch["status"] in _ENDED:
                return batch
            done = (batch.get("request_counts") or {}).get("completed", 0)
            what = f"batch {record.batch_id} at {self._client.name}, which goes on if this run is stopped"
            self._client.waiter.say(what, f"({done} of {len(record.keys)} requests done)")
            self._client.waiter.sleep(pause_before(polls))
            polls += 1


def is_outcome(reply: Reply) -> bool:
    """Return whether a reply is an answer or a refusal, as opposed to a transient fault."""
    return reply.status == 200 or (400 <= reply.status <= 500 and not faults.is_throttled(reply))


def _save(path: Path, record: BatchRecord) -> None:
    write_text(path, msgspec.json.encode(record).decode())


def _request_files(calls: Sequence[Call]) -> Iterator[tuple[list[Call], bytes]]:
    """Yield the calls in groups, each with its JSONL file. A file has one endpoint and keeps to the size limits."""
    by_path = defaultdict(list)
    for call in calls:
        by_path[call.request.path].append(call)
    for path, same_path in by_path.items():
        chunk: list[Call] = []
        lines = bytearray()
        for call in same_path:
            line = msgspec.json.encode(
                {"custom_id": call.key.hex(), "method": "POST", "url": f"/v1{path}", "body": call.body}
            )
            if chunk and (len(chunk) == MAX_REQUESTS or len(lines) + len(line) > MAX_BYTES):
                yield chunk, bytes(lines)
                chunk = []
                lines = bytearray()
            chunk.append(call)
            lines += line + b"\n"
        yield chunk, bytes(lines)
