"""Download an ended batch's replies, and tell whether they are all there."""

import json
from dataclasses import dataclass, field
from typing import Any

from recall_pipeline.backends.cache.replies import Reply
from recall_pipeline.backends.hosted.http import faults
from recall_pipeline.backends.hosted.http.client import Client
from recall_pipeline.backends.hosted.http.completion import decode_completion
from recall_pipeline.errors import TransitError

# A reply from a batch has no duration, so this value of its `seconds` marks it.
BATCHED = -1.0


@dataclass
class BatchReplies:
    """A batch's replies, by their requests' keys in hex. `shortfall` says why some paid replies may be missing."""

    replies: dict[str, Reply]
    shortfall: str | None


def download(client: Client, batch: dict[str, Any], keys: set[str]) -> BatchReplies:
    errors = _read_file(client, batch.get("error_file_id"), keys)
    output = _read_file(client, batch.get("output_file_id"), keys)
    replies = {key: reply for key, reply in (errors.lines | output.lines).items() if reply}
    shortfall = output.fault or errors.fault
    # A file may be cut at the end of a line, and its id may appear later than the batch's status.
    answered = (batch.get("request_counts") or {}).get("completed")
    if answered:
        missing = answered - len(output.lines)
    elif batch["status"] == "completed":
        missing = len(keys) - len(errors.lines | output.lines)
    else:
        missing = 0
    if missing > 0 and not shortfall:
        shortfall = f"{missing} of them are left out"
    return BatchReplies(replies, shortfall)


@dataclass
class _File:
    """The lines of one results file, by key. A request that expired has a line but no reply."""

    lines: dict[str, Reply | None] = field(default_factory=dict)
    fault: str | None = None


def _read_file(client: Client, file_id: str | None, keys: set[str]) -> _File:
    if not file_id:
        return _File()
    try:
        content = client.download(file_id)
    except TransitError as error:
        return _File(fault=str(error))
    if content.status != 200:
        return _File(fault=client.describe(content))
    found = _File()
    for line in filter(bytes.strip, content.body.splitlines()):
        try:
            outcome = json.loads(line.decode(errors="replace"), strict=False)
            if outcome["custom_id"] in keys:
                found.lines[outcome["custom_id"]] = _reply(outcome.get("response"))
        except (ValueError, KeyError, TypeError):
            found.fault = "what came is cut short, or is not a file of results"
    return found


def _reply(response: dict[str, Any] | None) -> Reply | None:
    if not response:
        return None
    body = json.dumps(response["body"]).encode()
    status = int(response["status_code"])
    if status == 200:
        status = faults.embedded_status(decode_completion(body))
    return Reply(body, status, BATCHED)
