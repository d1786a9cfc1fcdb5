"""OpenAI's Files and Batch endpoints, after its API reference, as a fault for a stand-in."""

import json
import uuid
from urllib.parse import parse_qs, urlsplit

from recall_pipeline_tests.support.stand_in import Seen, split_tokens


class BatchApi:
    """A batch is done on its second poll, unless `held`. Results come out of order, and errors in their own file.

    With `queue_tokens`, a batch that would overfill the queue fails as at OpenAI, or with `fails_fast` as at Azure.
    """

    def __init__(self, server):
        self.server = server
        server.fault = self
        self.files = {}
        self.batches = []
        self.held = False
        self.expires_after = None
        self.row_fault = lambda seen: None
        self.on_create = lambda: None
        self.on_download = lambda content: None
        self.queue_tokens = None
        self.fails_fast = False
        self.states_limit = True

    def requests(self, batch):
        return [json.loads(line) for line in self.files[batch["input_file_id"]].splitlines()]

    def __call__(self, seen):
        url = urlsplit(seen.path)
        match url.path.split("/")[2:], seen.body:
            case ["files"], {"purpose": b"batch", "file": content}:
                return 200, {"id": self._store(content.decode()), "object": "file"}, {}
            case ["files", file_id, "content"], None:
                return self.on_download(self.files[file_id]) or (200, self.files[file_id], {})
            case ["batches"], {"input_file_id": _, "endpoint": _, "completion_window": "24h"}:
                batch = {"id": f"batch_{uuid.uuid4().hex}", "object": "batch", "status": "validating", **seen.body}
                if errors := self._queue_errors(batch):
                    if self.fails_fast:
                        return 400, {"error": errors[0]}, {}
                    batch["errors"] = {"object": "list", "data": errors}
                self.batches.append(batch)
                return self.on_create() or (200, batch, {})
            case ["batches"], None:
                newest_first = self.batches[::-1]
                (after,) = parse_qs(url.query).get("after", [None])
                start = [None, *(batch["id"] for batch in newest_first)].index(after)
                return 200, {"data": newest_first[start : start + 2], "has_more": start + 2 < len(newest_first)}, {}
            case ["batches", batch_id], None:
                return 200, self._advance(next(batch for batch in self.batches if batch["id"] == batch_id)), {}
        return None

    def _queue_errors(self, batch):
        if self.queue_tokens is None:
            return []
        queued = [one for one in self.batches if one["status"] in ("validating", "in_progress") and "errors" not in one]
        bodies = [line["body"] for one in [*queued, batch] for line in self.requests(one)]
        if sum(len(split_tokens(Seen(0, "", body, None, 0).text)) for body in bodies) <= self.queue_tokens:
            return []
        limit = f" Limit: {self.queue_tokens:,} enqueued tokens." if self.states_limit else ""
        return [{"code": "token_limit_exceeded", "message": f"The queue of m is full.{limit}"}]

    def _store(self, content):
        file_id = f"file-{uuid.uuid4().hex}"
        self.files[file_id] = content
        return file_id

    def _advance(self, batch):
        if batch["status"] == "validating":
            lines = self.requests(batch)
            ids_are_unique = len({line["custom_id"] for line in lines}) == len(lines)
            has_one_endpoint = {(line["method"], line["url"]) for line in lines} == {("POST", batch["endpoint"])}
            valid = ids_are_unique and has_one_endpoint and len(lines) <= 50_000 and "errors" not in batch
            batch["status"] = "in_progress" if valid else "failed"
        elif batch["status"] == "in_progress" and not self.held:
            self._finish(batch)
        return batch

    def _finish(self, batch):
        results = {"output_file_id": [], "error_file_id": []}
        for number, line in enumerate(self.requests(batch)):
            seen = Seen(0, line["url"], line["body"], None, 0)
            status, body, _ = self.row_fault(seen) or self.server.answer(seen, batched=True)
            outcome = {"response": {"status_code": status, "request_id": "r", "body": body}, "error": None}
            if self.expires_after is not None and number >= self.expires_after:
                status = 0
                outcome = {"response": None, "error": {"code": "batch_expired"}}
            lines = results["output_file_id" if status == 200 else "error_file_id"]
            lines.insert(0, json.dumps({"id": f"batch_req_{number}", "custom_id": line["custom_id"], **outcome}) + "\n")
        batch |= {name: self._store("".join(lines)) if lines else None for name, lines in results.items()}
        completed, failed = map(len, results.values())
        batch["request_counts"] = {"total": completed + failed, "completed": completed, "failed": failed}
        batch["status"] = "completed" if self.expires_after is None else "expired"
