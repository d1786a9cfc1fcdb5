"""Get a provider's API key and headers, and redact them from whatever a server sends back."""

import json
import os
import re
import threading
import time
from collections import deque
from typing import ClassVar

from recall_pipeline.backends.cache.replies import Reply
from recall_pipeline.backends.dispatch import run_in_threads
from recall_pipeline.backends.hosted.http.completion import decode_completion, without_logprobs
from recall_pipeline.backends.hosted.http.logprobs import token_text
from recall_pipeline.backends.python.imports import describe_exception, import_function
from recall_pipeline.backends.redaction import spellings, without_keys
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.study.providers import VARIABLE_IN_HEADER, Provider, is_secret_header
from recall_pipeline.study.python_code import PythonCode

# A shorter key may be an ordinary word of a reply.
SHORTEST_KEY_IN_ANSWERS = 8
# The clouds' tokens last about an hour. One that ends sooner is replaced when the server refuses it.
_SECONDS_TO_KEEP = 600
_LONGEST_SETTING = 15
_KEY = re.compile(r"[!-~]+")


class KeyFunction:
    """The user's function that gives a provider's key. All the models of a process share what it last returned."""

    _known: ClassVar[dict[object, "KeyFunction"]] = {}

    def __init__(self, code: PythonCode) -> None:
        self._code = code
        try:
            self._function = import_function(code, parameters=())
        except InputError as error:
            raise InputError(f'api_key_call = "{code.call}": {error}') from None
        self._lock = threading.Lock()
        self._renew_at = 0.0
        # A request that is in flight may have been sent with an earlier one.
        self.latest: deque[str] = deque(maxlen=3)

    @classmethod
    def of(cls, provider: Provider) -> "KeyFunction | None":
        code = provider.key_code
        if code is None:
            return None
        identity = (code.home, code.call, code.fingerprint)
        return cls._known.get(identity) or cls._known.setdefault(identity, cls(code))

    def key(self, waiter: Waiter) -> str:
        with self._lock:
            if time.time() >= self._renew_at:
                self.latest.append(self._call(waiter))
                self._renew_at = time.time() + _SECONDS_TO_KEEP
            return self.latest[-1]

    def expire(self, refused: str) -> None:
        """Have the function called again, unless another thread has already replaced this key."""
        with self._lock:
            if self.latest[-1] == refused:
                self._renew_at = 0.0

    def _call(self, waiter: Waiter) -> str:
        results: list[object] = []

        def call() -> None:
            try:
                results.append(self._function())
            except (Exception, SystemExit) as error:
                results.append(error)

        run_in_threads(call, 1, waiter)  # So that it can be abandoned if it hangs.
        [result] = results
        if isinstance(result, BaseException):
            raise ModelError(
                f"{self._code.call} gave no key: it raised {describe_exception(result, self._code, self.latest)}."
            )
        if not isinstance(result, str) or not _KEY.fullmatch(result.strip()):
            raise ModelError(f"{self._code.call} gave no key. It must return just the key, as text.")
        return result.strip()


def known_keys(provider: Provider) -> list[str]:
    """Return every secret that may have been sent to this provider."""
    variables = [provider.api_key_env or ""]
    for header, value in provider.headers.items():
        for variable in VARIABLE_IN_HEADER.findall(value):
            # A setting such as a provider's name also appears in good replies.
            is_secret = is_secret_header(variable, os.environ.get(variable, "")) or is_secret_header(header, value)
            if is_secret or len(os.environ.get(variable, "")) > _LONGEST_SETTING:
                variables.append(variable)
    function = KeyFunction.of(provider)
    keys = [*(os.environ.get(variable, "").strip() for variable in variables), *(function.latest if function else ())]
    return [key for key in keys if key]


def required_key(name: str, provider: Provider, waiter: Waiter) -> str:
    """Return the key to send, or '' if the provider takes none."""
    if function := KeyFunction.of(provider):
        return function.key(waiter)
    if provider.api_key_call and not provider.api_key_env:
        raise ModelError(
            f"{name} gets its key from a function, and code that an output folder names is never imported. "
            f"Give [providers.{name}] an api_key_env too, and run the study again."
        )
    return _value_of(provider.api_key_env, name) if provider.api_key_env else ""


def headers(name: str, provider: Provider) -> dict[str, str]:
    """Return the provider's own headers, with each ${VARIABLE} filled in."""
    return {
        header: VARIABLE_IN_HEADER.sub(lambda variable: _value_of(variable[1], name), value)
        for header, value in provider.headers.items()
    }


def _value_of(variable: str, name: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not _KEY.fullmatch(key):
        raise ModelError(f"{name} needs a key. Set the environment variable {variable} to just the key.")
    return key


def redact_reply(reply: Reply, provider: Provider) -> Reply:
    """Return the reply with the keys redacted. A reply that held one also loses its logprobs, which spell it."""
    keys = [key for key in known_keys(provider) if reply.status != 200 or len(key) >= SHORTEST_KEY_IN_ANSWERS]
    whole = reply.body.decode(errors="replace")
    text = without_keys(whole, keys)
    # Tokens may cover reasoning that the message leaves out.
    if keys and "logprobs" in text and (text != whole or _tokens_spell_one(reply, keys)):
        try:
            text = json.dumps(without_logprobs(json.loads(text, strict=False)))
        except (ValueError, RecursionError):
            text = text.partition("logprobs")[0]
    return reply._replace(body=text.encode())


def _tokens_spell_one(reply: Reply, keys: list[str]) -> bool:
    tokens = token_text(decode_completion(reply.body))
    return any(spellings(key).search(tokens) for key in keys)
