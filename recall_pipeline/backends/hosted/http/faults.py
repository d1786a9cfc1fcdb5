"""Classify a server's errors. An error's wording only picks a quicker path or a clearer message, never a result."""

import re
from collections.abc import Sequence

from recall_pipeline.backends.cache.replies import Reply
from recall_pipeline.backends.hosted.http.completion import Completion
from recall_pipeline.backends.protocol import TOO_LONG
from recall_pipeline.backends.redaction import without_keys
from recall_pipeline.errors import ModelError
from recall_pipeline.text import printable

# Our own statuses, for outcomes that have no HTTP status.
UNREACHED = 901
DROPPED = 902
# These three are stored in the cache. Each belongs to a request that was in flight when the server went down.
CRASH_UNCONFIRMED = 903  # It is to be sent again, alone.
CRASH_DEFERRED = 904  # It is the likeliest cause, and waits for the next run.
CRASH_CONFIRMED = 905  # The server went down on it twice, so it is never sent again.
FILTERED = "refused by the provider's content filter"
_TRANSIENT_STATUSES = {408, 409, 425}
_TRANSIENT = re.compile(rb"DEGRADED|[Tt]emporarily unavailable")
_THROTTLED = re.compile(rb"rate_limit|tokens per minute", re.IGNORECASE)
_NO_QUOTA = re.compile(rb"insufficient_quota|credit balance|insufficient (?:credits|balance)", re.IGNORECASE)
_NO_MODEL = re.compile(
    rb"model_not_found|not a valid model|(?:unknown|invalid) model|model\b[^.]{0,80}(?:not found|does not exist)",
    re.IGNORECASE,
)
_ANOTHER_API = re.compile(
    rb"v1/(?:responses|messages)|(?:responses|messages) (?:api|endpoint)|not a chat model|api_not_supported"
    rb"|(?:not|n't) (?:currently )?support[^.]{0,60}(?:chat.?completion|\bapi\b)",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(
    rb"context[ _](?:size|length|window)|too long|too many tokens|max_new_tokens|maximum model length", re.IGNORECASE
)
_FILTERED = re.compile(rb"content[ _](?:policy|filter|management)|moderation|invalid_prompt", re.IGNORECASE)
_ABORT_REASONS = {"insufficient_system_resource", "aborted", "abort"}


def embedded_status(completion: Completion) -> int:
    """Return the status of the error that an HTTP 200 reply holds in its body, or 200 if it holds none."""
    choice = completion.choice
    if error := completion.error or choice.error:
        code = error.get("code") if isinstance(error, dict) else None
        return code if isinstance(code, int) and 400 <= code < 600 else 500
    if choice.finish_reason == "error":
        return 500
    if choice.finish_reason in _ABORT_REASONS:
        return 503
    return 502 if completion.choices is None and completion.usage is None else 200


def is_throttled(reply: Reply) -> bool:
    return reply.status in (402, 429) or bool(_THROTTLED.search(reply.body))


def is_transient(reply: Reply, told_to_wait: bool, provider_name: str) -> bool:
    """Return whether to try the request again soon. Raise ModelError for a fault that no request will get past."""
    if reply.status == 200:
        return False
    if (reply.status == 402 and not told_to_wait) or (reply.status == 429 and _NO_QUOTA.search(reply.body)):
        raise ModelError(f"The account at {provider_name} has no quota left. Add credit, then run again.")
    if 300 <= reply.status < 400:
        raise ModelError(f"{provider_name} redirects, and a key follows no redirect. Correct its base_url.")
    if reply.status >= 500:
        return reply.status != 501
    return (
        told_to_wait
        or is_throttled(reply)
        or reply.status in _TRANSIENT_STATUSES
        or bool(_TRANSIENT.search(reply.body))
    )


def names_no_model(reply: Reply) -> bool:
    return reply.status == 404 or bool(_NO_MODEL.search(reply.body))


def needs_another_api(reply: Reply) -> bool:
    """Return whether the server says that the model exists, but isn't offered for chat completions."""
    return bool(_ANOTHER_API.search(reply.body))


def describe(reply: Reply, keys: Sequence[str]) -> str:
    """Return a short, printable description of a failed reply, with the API key redacted."""
    text = printable(" ".join(without_keys(reply.body.decode(errors="replace"), keys).split())[:300])
    if reply.status >= UNREACHED:
        return text
    is_private = reply.status == 401 or (reply.status == 404 and not needs_another_api(reply))
    return f"HTTP {reply.status}" if is_private else f"HTTP {reply.status}: {text}"


def problem_of(reply: Reply, keys: Sequence[str]) -> str:
    """Return the reason, as the user sees it, that this failed reply leaves its row unanswered."""
    if reply.status == CRASH_CONFIRMED:
        return "the server went down on this request twice"
    if reply.status >= CRASH_UNCONFIRMED:
        return "the server went down on this request"
    if not is_throttled(reply) and not _TRANSIENT.search(reply.body):
        if reply.status == 413 or _TOO_LONG.search(reply.body):
            return TOO_LONG
        if _FILTERED.search(reply.body):
            return FILTERED
    return f"refused ({describe(reply, keys)})"
