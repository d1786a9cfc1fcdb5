"""Decode the completions of OpenAI-compatible servers, in the several layouts that they use."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

_HALF_A_PAIR = re.compile("[\ud800-\udfff]")
# Special tokens, which a server may count and not show.
_UNSHOWN_TOKENS = 8


class TopLogprob(msgspec.Struct, gc=False):
    logprob: float | None = None


class _Item(msgspec.Struct, gc=False):
    token: str | None = None
    logprob: float | None = None
    top_logprobs: list[TopLogprob] | dict[str, float | None] | None = None


class Logprobs(msgspec.Struct, gc=False):
    content: list[_Item] | None = None
    tokens: list[str | None] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | dict[str, Any] | None = None


class RankedToken(msgspec.Struct, gc=False):
    logprob: float | None = None
    rank: int | None = None
    decoded_token: str | None = None


class _Message(msgspec.Struct, gc=False, omit_defaults=True):
    content: str | list[dict[str, Any]] | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    refusal: Any = None
    annotations: Any = None
    executed_tools: Any = None


class _Choice(msgspec.Struct, gc=False, omit_defaults=True):
    message: _Message | None = None
    logprobs: Logprobs | None = None
    prompt_logprobs: list[dict[str, RankedToken] | None] | None = None
    finish_reason: str | None = None
    error: Any = None


class _Details(msgspec.Struct, gc=False, omit_defaults=True):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


_NO_DETAILS = _Details()


class Usage(msgspec.Struct, gc=False, omit_defaults=True):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    reasoning_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None

    @property
    def output_tokens(self) -> int:
        """The output tokens that are billed. These include Gemini's reasoning, which shows only in the total."""
        return max(self.completion_tokens or 0, (self.total_tokens or 0) - (self.prompt_tokens or 0))

    @property
    def counts_output(self) -> bool:
        return self.completion_tokens is not None or bool(self.total_tokens)

    @property
    def cached_tokens(self) -> int:
        details = self.prompt_tokens_details or _NO_DETAILS
        return details.cached_tokens or 0

    @property
    def written_tokens(self) -> int:
        details = self.prompt_tokens_details or _NO_DETAILS
        return details.cache_write_tokens or 0

    @property
    def hides_reasoning(self) -> bool:
        counted = self.reasoning_tokens or (self.completion_tokens_details or _NO_DETAILS).reasoning_tokens
        unshown = self.output_tokens - (self.completion_tokens or 0) if self.prompt_tokens else 0
        return bool(counted) or unshown > _UNSHOWN_TOKENS


_NO_MESSAGE = _Message()
_NO_CHOICE = _Choice()


class Completion(msgspec.Struct, gc=False, omit_defaults=True):
    choices: list[_Choice] | None = None
    model: str | None = None
    # Ours: the model that a gateway says it passed the request to.
    routed_to: str | None = None
    service_tier: Any = None
    provider: Any = None
    prompt: list[_Choice] | str | None = None
    prompt_logprobs: list[dict[str, RankedToken] | None] | None = None
    usage: Usage | None = None
    error: Any = None
    citations: Any = None
    search_results: Any = None

    @property
    def answered_as(self) -> str | None:
        return self.routed_to or self.model

    @property
    def choice(self) -> _Choice:
        return self.choices[0] if self.choices else _NO_CHOICE

    @property
    def message(self) -> _Message:
        return self.choice.message or _NO_MESSAGE

    @property
    def content(self) -> str:
        content = self.message.content
        if isinstance(content, list):
            return "".join(str(part.get("text", "")) for part in content if part.get("type") == "text")
        return content or ""

    @property
    def cut_off(self) -> bool:
        return self.choice.finish_reason == "length"

    @property
    def shows_reasoning(self) -> bool:
        message = self.message
        return bool(message.reasoning_content or message.reasoning or "think>" in self.content)

    @property
    def reasons(self) -> bool:
        return self.shows_reasoning or (self.usage is not None and self.usage.hides_reasoning)

    @property
    def cites_web(self) -> bool:
        message = self.message
        cited = message.annotations and "url_citation" in str(message.annotations)
        searched = message.executed_tools and re.search("search|visit|browser", str(message.executed_tools))
        return bool(cited or searched or self.citations or self.search_results)

    @property
    def prompt_tokens(self) -> int | None:
        return self.usage.prompt_tokens if self.usage else None


_decode = msgspec.json.Decoder(Completion).decode


# A new reply is read several times on its way to the cache: for errors, for its cost and for who gave it.
@lru_cache(maxsize=32)
def decode_completion(body: bytes) -> Completion:
    """Return as much of a completion as can be read. `choices` is None if the body is not a completion at all."""
    try:
        return _decode(body)
    except (ValueError, RecursionError, msgspec.DecodeError):
        pass
    try:
        # Python servers write -Infinity and NaN, though JSON has no such words, and tokens that are half a character.
        loose = json.loads(body.decode(errors="replace"), parse_constant=lambda _: None, strict=False)
        document = json.loads(_HALF_A_PAIR.sub("\ufffd", json.dumps(loose, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return Completion()
    if not isinstance(document, dict):
        return Completion()
    # Leave out first the usage, then the logprobs, then both, until what is left fits the schema.
    for fields in (document, without_logprobs(document)):
        for candidate in (fields, fields | {"usage": None}):
            with suppress(msgspec.ValidationError):
                return msgspec.convert(candidate, Completion, strict=False)
    model, routed_to = (name if isinstance(name, str) else None for name in map(document.get, ("model", "routed_to")))
    return Completion([] if "choices" in document else None, model, routed_to)


def without_logprobs(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_logprobs(item) for key, item in value.items() if not key.endswith("logprobs")}
    return list(map(without_logprobs, value)) if isinstance(value, list) else value
