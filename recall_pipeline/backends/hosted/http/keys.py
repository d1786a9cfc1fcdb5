"""Read a provider's API key from the environment, and redact it from whatever a server sends back."""

import json
import os
import re

from recall_pipeline.backends.cache.replies import Reply
from recall_pipeline.backends.hosted.http.completion import decode_completion, without_logprobs
from recall_pipeline.backends.hosted.http.logprobs import token_text
from recall_pipeline.backends.redaction import spellings, without_keys
from recall_pipeline.errors import ModelError
from recall_pipeline.study.providers import Provider

# A shorter key may be an ordinary word of a reply.
SHORTEST_KEY_IN_ANSWERS = 8


def key_if_any(provider: Provider) -> str:
    return os.environ.get(provider.api_key_env or "", "").strip()


def required_key(name: str, provider: Provider) -> str:
    key = key_if_any(provider)
    variable = provider.api_key_env
    if variable and not re.fullmatch(r"[!-~]+", key):
        raise ModelError(f"{name} needs a key. Set the environment variable {variable} to just the key.")
    return key


def redact_reply(reply: Reply, provider: Provider) -> Reply:
    """Return the reply with the key redacted. A reply that held the key also loses its logprobs, which spell it."""
    key = key_if_any(provider)
    whole = reply.body.decode(errors="replace")
    if not key or (reply.status == 200 and len(key) < SHORTEST_KEY_IN_ANSWERS):
        return reply._replace(body=whole.encode())
    text = without_keys(whole, [key])
    # Tokens may cover reasoning that the message leaves out.
    if "logprobs" in text and (text != whole or spellings(key).search(token_text(decode_completion(reply.body)))):
        try:
            text = json.dumps(without_logprobs(json.loads(text, strict=False)))
        except (ValueError, RecursionError):
            text = text.partition("logprobs")[0]
    return reply._replace(body=text.encode())
