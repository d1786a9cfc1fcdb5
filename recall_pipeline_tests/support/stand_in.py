"""An OpenAI-compatible server on loopback, whose models' truth and faults are known."""

import json
import random
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# A status, a body and headers. Status 0 drops the connection, and a body that is an iterator trickles.
Response = tuple[int, Any, dict[str, str]]


def coin(name: str, prompt: str) -> int:
    """Return a random direction that is always the same for this model and prompt."""
    return random.Random(f"{name} {prompt}").choice([1, -1])


@dataclass
class Pretender:
    """`answer` gives a direction or a whole reply. `echo` is a layout (B, C, D), "ignored", "shifted" or None.

    With `in_schema`, it enforces a JSON schema, and that gives the fields of its reply to a prompt.
    """

    answer: Callable[[str], int | str] | None = None
    remembers: Callable[[str], bool] = lambda prompt: False
    logprobs: str | None = "sane"
    echo: str | None = None
    answers_as: str | None = None
    in_schema: Callable[[str], dict] | None = None


@dataclass
class Seen:
    time: float
    path: str
    body: dict | None
    key: str | None
    port: int
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The last message, whose content may come in parts, or the prompt to echo."""
        body = self.body or {}
        content = body["messages"][-1]["content"] if "messages" in body else body.get("prompt", "")
        return content if isinstance(content, str) else "".join(part["text"] for part in content)

    @property
    def prompt(self) -> str:
        return self.text.rsplit("\n\n", 1)[0] if "messages" in (self.body or {}) else self.text


def split_tokens(text: str) -> list[str]:
    return re.findall(r"\s*(?:[^\W\d]+|\S)|\s+", text)


def _tops(name: str, model: Pretender, prompt: str, count: int, width: int) -> list[list[float]]:
    """Return, for each token, its log-probability and then those of the alternatives."""
    draw = random.Random(zlib.crc32(f"{name} {prompt}".encode()))
    scale = 0.1 if model.remembers(prompt) else 1.0
    if model.logprobs == "zeros":
        return [[0.0] + [-9999.0] * (width - 1)] * count
    return [[-draw.random() * scale] + [-1 - rank - draw.random() for rank in range(width - 1)] for _ in range(count)]


def chat_reply(name: str, model: Pretender, prompt: str, width: int) -> dict:
    answer = model.answer(prompt) if model.answer else coin(name, prompt)
    content = answer if isinstance(answer, str) else f"Direction: {answer}\nConfidence: 0.65"
    choice: dict[str, Any] = {"message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
    if model.logprobs and width:
        pieces = split_tokens(content)
        items = [
            {
                "token": piece,
                "logprob": top[0],
                "bytes": list(piece.encode()),
                "top_logprobs": [{"token": f"t{n}", "logprob": v, "bytes": [116, 48 + n]} for n, v in enumerate(top)],
            }
            for piece, top in zip(pieces, _tops(name, model, prompt, len(pieces), width), strict=True)
        ]
        choice["logprobs"] = {"content": items}
    usage = {"prompt_tokens": len(split_tokens(prompt)), "completion_tokens": len(split_tokens(content))}
    return {"model": model.answers_as or name, "choices": [choice], "usage": usage}


def _held_to_schema(model: Pretender, seen: Seen) -> Pretender:
    if not model.in_schema or "response_format" not in seen.body:
        return model
    wanted = model.in_schema(seen.prompt)
    fields = {}
    for name, kind in seen.body["response_format"]["json_schema"]["schema"]["properties"].items():
        choices = kind.get("enum")
        fields[name] = choices[0] if choices and wanted.get(name) not in choices else wanted.get(name, 0)
    return replace(model, answer=lambda prompt: json.dumps(fields))


def echo_reply(name: str, model: Pretender, body: dict) -> dict | None:
    if model.echo is None or ("prompt_logprobs" in body) != (model.echo == "C"):
        return None
    pieces = ["", *split_tokens(body["prompt"])]
    tops = [None, *_tops(name, model, body["prompt"], len(pieces) - 1, 5)]
    usage = {"prompt_tokens": len(pieces), "completion_tokens": 1}
    reply: dict[str, Any] = {"model": model.answers_as or name, "choices": [{"text": " up"}], "usage": usage}
    if model.echo == "C":
        reply["choices"][0]["prompt_logprobs"] = [
            {str(n): {"logprob": v, "rank": n + 1, "decoded_token": piece} for n, v in enumerate(top)} if top else None
            for piece, top in zip(pieces, tops, strict=True)
        ]
        return reply
    if model.echo != "D":
        pieces = [*pieces, " up"]
        tops = [*tops, [-0.5, -2.0]]
    if model.echo == "ignored":
        pieces = pieces[-1:]
        tops = tops[-1:]
    # Values that are one position out belong to other tokens, and so are low.
    penalty = 6 if model.echo == "shifted" else 0
    logprobs = {
        "tokens": pieces,
        "token_logprobs": [top[0] - penalty if top else None for top in tops],
        "top_logprobs": [{f"t{n}": value for n, value in enumerate(top)} if top else None for top in tops],
    }
    if model.echo == "D":
        reply["prompt"] = [{"logprobs": logprobs}]
    else:
        reply["choices"][0]["logprobs"] = logprobs
    return reply


def _form(kind: str, raw: bytes) -> dict:
    parts = message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + raw).get_payload()
    return {part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True) for part in parts}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        key = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        kind = self.headers.get("Content-Type", "")
        sent = None
        if kind.startswith("multipart/"):
            sent = _form(kind, raw)
        elif raw:
            sent = json.loads(raw)
        seen = Seen(time.monotonic(), self.path, sent, key, self.client_address[1], dict(self.headers))
        status, body, headers = self.server.respond(seen)
        if not status:
            self.close_connection = True
            return
        if isinstance(body, Iterator):
            self.send_response(status)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.writelines(piece.encode() for piece in body)
            return
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(data)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass


class StandIn(ThreadingHTTPServer):
    """The server. If `fault` returns a response for a request, that is sent instead of the model's reply."""

    request_queue_size = 256

    def __init__(self, models: dict[str, Pretender] | None = None, latency: float = 0.0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.models = models or {}
        self.latency = latency
        self.fault: Callable[[Seen], Response | None] = lambda seen: None
        self.seen: list[Seen] = []
        # The usage of each chat reply that a model made, whether or not it arrived, and whether it was in a batch.
        self.billed: list[tuple[dict, bool]] = []
        self.most_at_once = self._at_once = 0
        self._lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def provider(self, **settings: object) -> dict:
        return {"base_url": self.url, "requests_per_minute": 600_000, "max_calls": 1_000_000, **settings}

    def respond(self, seen: Seen) -> Response:
        with self._lock:
            self.seen.append(seen)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            response = self.fault(seen) or self.answer(seen)
            time.sleep(max(seen.time + self.latency - time.monotonic(), 0))
            return response
        finally:
            with self._lock:
                self._at_once -= 1

    def answer(self, seen: Seen, batched: bool = False) -> Response:
        if seen.body is None:
            return 200, {"data": [{"id": name, "created": time.time()} for name in self.models]}, {}
        name = seen.body["model"]
        if name not in self.models:
            return 404, {"error": {"message": f"The model {name} does not exist"}}, {}
        if seen.path.endswith("/chat/completions"):
            width = int(seen.body.get("top_logprobs") or seen.body.get("logprobs") or 0)
            reply = chat_reply(name, _held_to_schema(self.models[name], seen), seen.prompt, width)
            self.billed.append((reply["usage"], batched))
            return 200, reply, {}
        reply = echo_reply(name, self.models[name], seen.body)
        return (200, reply, {}) if reply else (400, {"error": "unknown field"}, {})
