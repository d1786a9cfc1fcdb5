"""The probes that only some models turn out to need: whether the server enforces a schema, and cuts long prompts.

Each is asked once and stored. One that can't be asked now counts as a "no", and is tried again by the next run.
"""

from collections.abc import Callable
from contextlib import suppress

from recall_pipeline.backends.cache.replies import Reply, ReplyCache
from recall_pipeline.backends.hosted.http.client import Client
from recall_pipeline.backends.hosted.http.completion import decode_completion
from recall_pipeline.backends.hosted.request_templates import RequestTemplate
from recall_pipeline.backends.parsing.forms import object_schema
from recall_pipeline.errors import ModelError, Stopped
from recall_pipeline.study.providers import PRESETS
from recall_pipeline.study.sources import Source

# No model would give this word by itself. Its length leaves room for a real answer within the same token limit.
_ODD_WORD = "kestrel-ochre-lantern-meadow"
_ODD_SCHEMA = object_schema(answer={"type": "string", "enum": [_ODD_WORD]})
# This is below any server's default context, so a shorter prompt was never cut, whatever its count of tokens.
TOKENS_BEFORE_TRUNCATION = 1000
_FILLER_LENGTHS = [2**power for power in range(10, 23)]
_REFUSALS = (400, 413, 422, 501)


class LaterProbes:
    def __init__(
        self, source: Source, chat: RequestTemplate, question: str, cache: ReplyCache, connect: Callable[[], Client]
    ) -> None:
        self._source = source
        self._question = question
        self._cache = cache
        self._connect = connect
        self._with_schema = chat.with_schema(_ODD_SCHEMA)
        self._with_filler = chat.for_one_token()
        self._tried: set[bytes] = set()

    def _ask(self, request: RequestTemplate, key: bytes, prompt: str) -> None:
        if key in self._tried or self._cache.get(key):
            return
        self._tried.add(key)
        try:
            reply = self._connect().complete(request.path, request.body(prompt), retry=False)
        except Stopped:
            raise
        except ModelError:
            return
        if reply.status == 200 or reply.status in _REFUSALS:
            self._cache.put([(key, reply if reply.status == 200 else Reply(b"", reply.status))])

    def enforces_schema(self, may_ask: bool) -> bool:
        """Return whether the server is known to hold a reply to a JSON schema. Many accept one and ignore it."""
        if self._source.provider and self._source.provider.maker == "anthropic":
            return False
        if "response_format" in self._source.added_fields:
            return False
        key = self._with_schema.key_of(self._question)
        if may_ask:
            self._ask(self._with_schema, key, self._question)
        reply = self._cache.get(key)
        content = decode_completion(reply.body).content if reply else ""
        return _ODD_WORD in content and content.rstrip().endswith("}")

    def look_for_truncation(self, prompt_bytes: int) -> None:
        """Send a prompt that has more tokens than any of this many bytes, to see how many the server counts.

        The commercial services refuse a prompt that is too long, so they aren't paid to show that.
        """
        provider = self._source.provider
        is_a_service = PRESETS.get(self._source.provider_name, {}).get("base_url", "").startswith("https:")
        if is_a_service or (provider and provider.maker) or self.truncated_lengths():
            return
        with suppress(StopIteration):
            length = next(length for length in _FILLER_LENGTHS if length >= prompt_bytes)
            # Every tokenizer makes a token of each digit and of each comma.
            self._ask(self._with_filler, self._with_filler.key_of(str(length)), "7," * (length // 2))

    def truncated_lengths(self) -> set[int]:
        """Return the counts of tokens that the server is known to cut a long prompt down to, as Ollama does."""
        replies = self._cache.replies([self._with_filler.key_of(str(length)) for length in _FILLER_LENGTHS])
        counts = [decode_completion(reply.body).prompt_tokens if reply else None for reply in replies]
        return {count for count, length in zip(counts, _FILLER_LENGTHS, strict=True) if count and count < length}
