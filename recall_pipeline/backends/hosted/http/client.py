"""An OpenAI-compatible HTTP client, which keeps to rate limits, retries transient faults and redacts the API key."""

import random
import re
import threading
import time
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import requests
from urllib3.exceptions import MaxRetryError, ProtocolError

from recall_pipeline.backends.cache.replies import Reply
from recall_pipeline.backends.hosted.costs.billing import Attempt, Billing
from recall_pipeline.backends.hosted.http import faults, keys
from recall_pipeline.backends.hosted.http.completion import decode_completion
from recall_pipeline.backends.hosted.http.rate_limits import MAX_PAUSE_SECONDS, RateLimiter
from recall_pipeline.backends.hosted.http.session import HttpSession
from recall_pipeline.backends.hosted.model_identity import ROUTE_HEADER, model_of_route, with_routed_model
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.errors import ModelError, TransitError, UnusableModel
from recall_pipeline.study.providers import Provider

# Anthropic lists models only on its own API, which takes the key in another header.
_ANTHROPIC_VERSION = "2023-06-01"
_SHORT_WAIT_SECONDS = 10


class NoReply(TransitError):
    """Every try failed. `reply` is the last failure, if the request itself may have caused it."""

    def __init__(self, message: str, reply: Reply | None = None) -> None:
        super().__init__(message)
        self.reply = reply


class ServerDied(TransitError):
    """The server accepted the request and then went down."""


class Client:
    """The client for one piece of work, which can be cancelled through its waiter."""

    def __init__(
        self, name: str, provider: Provider, limits: Path, billing: Billing | None = None, waiter: Waiter | None = None
    ) -> None:
        self.name = name
        self.provider = provider
        self.waiter = waiter or Waiter()
        self._limiter = RateLimiter(limits, provider, self.waiter)
        self._billing = billing
        self._thread_state = threading.local()

    def complete(self, path: str, body: dict[str, Any], retry: bool = True) -> Reply:
        """Return a completion or a refusal. Without `retry`, it tries again only after a short rate limit."""
        return keys.redact_reply(self._call(self.provider.base_url + path, {"json": body}, True, retry), self.provider)

    def manage(self, path: str, retry: bool = True, **content: Any) -> Reply:
        """Send a request that is not for a completion, as a POST if it has content, and return the reply."""
        return keys.redact_reply(self._call(self.provider.base_url + path, content, False, retry), self.provider)

    def download(self, file_id: str) -> Reply:
        """Return a file without redacting the API key. Each reply in the file is redacted when it is stored."""
        return self._call(f"{self.provider.base_url}/files/{quote(file_id, safe='')}/content", {}, False, True)

    def model_ids(self) -> list[str]:
        reply = self.manage("/models?limit=1000" if self.provider.maker == "anthropic" else "/models")
        if reply.status != 200:
            raise ModelError(f"{self.name} gave no model list ({self.describe(reply)}).")
        try:
            listing = msgspec.json.decode(reply.body)
            entries = listing if isinstance(listing, list) else listing["data"] or []
            return sorted({str(entry["id"]) for entry in entries})
        except (msgspec.DecodeError, KeyError, TypeError):
            raise ModelError(f"{self.name} gave a model list that can't be read.") from None

    def describe(self, reply: Reply) -> str:
        return faults.describe(reply, keys.known_keys(self.provider))

    def raise_if_final(self, reply: Reply, model: str) -> None:
        """Raise if the reply means that every request will fail: a bad key, or an unknown or retired model.

        Most messages leave out the reply's body, which may hold part of a key or an account's id.
        """
        if reply.status in (401, 403):
            variable = self.provider.api_key_env
            remedy = f"Check the key in {variable}" if variable else f"Set api_key_env in [providers.{self.name}]"
            if self.provider.key_code:
                remedy = f"Check what {self.provider.api_key_call} returns"
            raise ModelError(f"{self.name} refused the key (HTTP {reply.status}). {remedy}.")
        if reply.status == 410:
            raise UnusableModel(f"{self.name} has retired {model} (HTTP 410). Remove it from the study.")
        if faults.needs_another_api(reply):
            raise UnusableModel(
                f"{self.name} doesn't offer {model} for chat completions ({self.describe(reply)}). "
                "Reach it through a gateway that translates them, such as LiteLLM."
            )
        if faults.names_no_model(reply):
            raise UnusableModel(
                f"{self.name} has no chat model {model} for this account (HTTP {reply.status}). "
                "Check the id and base_url."
            )

    def _send(
        self, url: str, content: dict[str, Any], seconds: float, attempt: Attempt | None = None
    ) -> tuple[requests.Response, float]:
        key = self._thread_state.key = keys.required_key(self.name, self.provider, self.waiter)
        headers = keys.headers(self.name, self.provider)

        def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if key and self.provider.maker == "anthropic" and not content:
                request.headers.update({"x-api-key": key, "anthropic-version": _ANTHROPIC_VERSION})
            elif key:
                request.headers["Authorization"] = f"Bearer {key}"
            request.headers.update(headers)
            return request

        if not hasattr(self._thread_state, "session"):
            self._thread_state.session = HttpSession(self.name, self.waiter)
        with self._limiter.acquire():
            started = time.monotonic()
            if attempt:
                attempt.sent = True
            response = self._thread_state.session.exchange(
                "POST" if content else "GET", url, seconds, auth=authorise, **content
            )
        return response, time.monotonic() - started

    def _try(self, url: str, content: dict[str, Any], completion: bool) -> tuple[Reply, float | None]:
        """Try a request, and again if its key has expired. Return its reply, and the seconds that we should wait."""
        reply, asked_wait = self._try_once(url, content, completion)
        function = keys.KeyFunction.of(self.provider)
        if function and reply.status in (401, 403):
            function.expire(self._thread_state.key)
            if function.key(self.waiter) != self._thread_state.key:
                return self._try_once(url, content, completion)
        return reply, asked_wait

    def _try_once(self, url: str, content: dict[str, Any], completion: bool) -> tuple[Reply, float | None]:
        # A missing key should use up none of the budget.
        keys.required_key(self.name, self.provider, self.waiter)
        keys.headers(self.name, self.provider)
        if not completion or not self._billing:
            return self._exchange(url, content, completion, Attempt())
        with self._billing.charging(content["json"], self.waiter) as attempt:
            attempt.reply, asked_wait = self._exchange(url, content, completion, attempt)
            return attempt.reply, asked_wait

    def _exchange(
        self, url: str, content: dict[str, Any], completion: bool, attempt: Attempt
    ) -> tuple[Reply, float | None]:
        try:
            response, seconds = self._send(url, content, self.provider.timeout_seconds, attempt)
            if response.status_code == 202 and completion:
                return self._await_queued(response), None
        except requests.RequestException as error:
            if any(isinstance(cause, MaxRetryError) for cause in error.args):
                attempt.sent = False  # No connection was made.
            dropped = any(isinstance(cause, ProtocolError) for cause in error.args)
            problem = f"{type(error).__name__} at {self.provider.base_url}"
            return Reply(problem.encode(), faults.DROPPED if dropped else faults.UNREACHED), None
        return self._reply(response, seconds, completion), _retry_after(response)

    def _call(self, url: str, content: dict[str, Any], completion: bool, retry: bool) -> Reply:
        """Send a request, retrying transient faults with exponential backoff, and return the reply."""
        failures = 0
        while True:
            reply, asked_wait = self._try(url, content, completion)
            if not faults.is_transient(reply, asked_wait is not None, self.name):
                return reply
            throttled = faults.is_throttled(reply)
            wait = self._backoff(failures) if asked_wait is None else asked_wait
            caused_by_request = completion and not throttled and reply.status in (faults.DROPPED, 500)
            if caused_by_request and self._is_gone():
                raise ServerDied(f"{self.name} went down during a request ({self.describe(reply)}).")
            # Scoring a long prompt can kill a server, and one that restarts at once looks as if it had never gone.
            fatal = failures > 0 and reply.status == faults.DROPPED and "prompt" in content.get("json", ())
            worth_waiting = retry or (throttled and wait <= _SHORT_WAIT_SECONDS)
            if failures == self.provider.max_retries or fatal or not worth_waiting:
                problem = f"No reply from {self.name} after {failures + 1} tries ({self.describe(reply)})."
                is_refusal = caused_by_request or (reply.status in (400, 422) and not throttled)
                raise NoReply(problem, reply if is_refusal else None)
            if wait > MAX_PAUSE_SECONDS:
                raise ModelError(f"{self.name} asks for a pause of {wait:.0f} s. Run again after that.")
            if throttled:
                self._limiter.pause(wait)
            self.waiter.sleep(wait, f"the rate limit at {self.name}" if throttled else f"{self.name} to recover")
            failures += 1

    def _backoff(self, failures: int) -> float:
        return min(max(0.25, 2 * self._limiter.interval) * 2**failures, 60) * random.uniform(1, 1.25)

    def await_server(self, retry: bool = True) -> None:
        failures = 0
        while self._is_gone(0):
            if failures == self.provider.max_retries or not retry:
                raise NoReply(f"{self.name} is down, at {self.provider.base_url}.")
            self.waiter.sleep(self._backoff(failures), f"{self.name} to come back")
            failures += 1

    def _is_gone(self, after_seconds: float = 0.2) -> bool:
        self.waiter.sleep(after_seconds)  # A server may report its failure, and only then exit.
        try:
            response, _ = self._send(f"{self.provider.base_url}/models", {}, _SHORT_WAIT_SECONDS)
        except requests.RequestException:
            return True
        return response.status_code in (502, 503)

    def _await_queued(self, response: requests.Response) -> Reply:
        """Poll for the reply to a request that the server has queued. Sending it again would pay for it twice."""
        if not self.provider.status_url or "NVCF-REQID" not in response.headers:
            raise ModelError(f"{self.name} queued a request (HTTP 202). Set status_url in [providers.{self.name}].")
        url = f"{self.provider.status_url}/{quote(response.headers['NVCF-REQID'], safe='')}"
        started = time.monotonic()
        while (waited := time.monotonic() - started) < self.provider.timeout_seconds:
            self.waiter.sleep(0.2)
            if waited > _SHORT_WAIT_SECONDS / 2:
                self.waiter.say(f"a request in the queue at {self.name}")
            try:
                response, _ = self._send(url, {}, self.provider.timeout_seconds - waited)
            except requests.RequestException:
                continue
            if response.status_code not in (202, 429, 502, 503, 504):
                return self._reply(response, time.monotonic() - started, True)
        raise NoReply(f"{self.name} kept a request queued for longer than timeout_seconds.")

    def _reply(self, response: requests.Response, seconds: float, completion: bool) -> Reply:
        status = response.status_code
        body = response.content
        if status == 200 and completion:
            if route := response.headers.get(ROUTE_HEADER):
                body = with_routed_model(body, model_of_route(route))
            status = faults.embedded_status(decode_completion(body))
        return Reply(body, 200 if status == 201 else status, seconds)


def _retry_after(response: requests.Response) -> float | None:
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        value = response.headers.get(header, "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) / per_second
    try:
        return max(parsedate_to_datetime(response.headers.get("retry-after", "")).timestamp() - time.time(), 0)
    except ValueError:
        return None
