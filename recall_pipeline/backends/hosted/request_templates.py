"""The kinds of request that a model is sent, and the keys that their replies are stored under."""

from collections.abc import Callable
from typing import Any, NamedTuple

from recall_pipeline.backends.cache.replies import key_maker
from recall_pipeline.study.providers import PRESETS, Provider, merged
from recall_pipeline.study.sources import Source

Body = dict[str, Any]
CHAT = "/chat/completions"
# An echo request has the server repeat the prompt with the log-probability of each of its tokens.
ECHO = "/completions"
MAX_TOKENS = 256
MAX_TOKENS_TO_REASON = 4096
HIGHEST_MAX_TOKENS = 16384
_FLEX_SECONDS = 900
_SERVICE_TIERS = ("auto", "default", "flex", "priority", "fast", "ultrafast", "scale")


def provider_for(source: Source) -> Provider:
    """Return the source's provider, with time enough for the flex tier unless the study sets a timeout."""
    assert source.provider
    if source.service_tier == "flex" and "timeout_seconds" not in source.provider.model_fields_set:
        return source.provider.model_copy(update={"timeout_seconds": _FLEX_SECONDS})
    return source.provider


def _without(fields: Body, names: list[str]) -> Body:
    return {name: value for name, value in fields.items() if name not in names}


def keyed_field_choices(source: Source) -> list[Body]:
    """Return what may stand for the study's `extra_body` in the keys of stored replies. A new cache takes the last.

    That leaves out the fields that can't change a reply. Earlier releases kept them, and their replies are still used.
    """
    fields = source.added_fields
    plain = _without(fields, ["service_tier", *source.ignored_fields])
    return [fields, *(plain | {"service_tier": tier} for tier in _SERVICE_TIERS), plain]


class RequestTemplate:
    """Everything in a request but the prompt. `key_of` gives a prompt's key in the reply cache.

    `keyed_fields` stands for the study's `extra_body` in that key.
    """

    def __init__(
        self, source: Source, keyed_fields: Body, path: str, parameters: Body, instruction: str | None = None
    ) -> None:
        self._keyed_fields = keyed_fields
        self.path = path
        self.parameters = parameters
        self._source = source
        if path == ECHO:
            instruction = ""
        elif instruction is None:
            instruction = source.instruction
        self.instruction = instruction
        self._system = [source.system_prompt] if source.system_prompt and path == CHAT else []
        own = {"model": source.name, **parameters}
        # The key leaves out a preset's fields that the study doesn't repeat, and a system prompt that isn't there.
        self.key_of = key_maker(path, own, keyed_fields, self.instruction, *self._system)
        preset_fields = PRESETS.get(source.provider_name, {}).get("extra_body", {})
        self._fields = merged(preset_fields, _without(source.added_fields, source.ignored_fields)) | own

    def body(self, prompt: str) -> Body:
        if self.path == ECHO:
            return {**self._fields, "prompt": prompt}
        content = f"{prompt}\n\n{self.instruction}" if self.instruction else prompt
        system = [{"role": "system", "content": text} for text in self._system]
        return {**self._fields, "messages": [*system, {"role": "user", "content": content}]}

    @property
    def _limit_field(self) -> str:
        return "max_tokens" if "max_tokens" in self.parameters else "max_completion_tokens"

    @property
    def max_tokens(self) -> int:
        return self.parameters[self._limit_field]

    def with_instruction(self, instruction: str) -> "RequestTemplate":
        return RequestTemplate(self._source, self._keyed_fields, self.path, self.parameters, instruction)

    def with_schema(self, schema: Body) -> "RequestTemplate":
        response_format = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}
        return self._without_logprobs({"response_format": response_format})

    def for_one_token(self) -> "RequestTemplate":
        return self._without_logprobs({self._limit_field: 1})

    def _without_logprobs(self, changes: Body) -> "RequestTemplate":
        parameters = _without(self.parameters, ["logprobs", "top_logprobs"]) | changes
        return RequestTemplate(self._source, self._keyed_fields, self.path, parameters, self.instruction)

    def with_higher_limit(self) -> "RequestTemplate | None":
        """Return this request with the next higher token limit, or None if there is none or the study set the limit."""
        if self.path == ECHO or self._source.max_tokens or self.max_tokens >= HIGHEST_MAX_TOKENS:
            return None
        max_tokens = MAX_TOKENS_TO_REASON if self.max_tokens < MAX_TOKENS_TO_REASON else HIGHEST_MAX_TOKENS
        return RequestTemplate(
            self._source,
            self._keyed_fields,
            self.path,
            self.parameters | {self._limit_field: max_tokens},
            self.instruction,
        )


class Call(NamedTuple):
    """One request for one prompt.

    `prefix` is the text that the prompt shares with other calls. `mark` adds the fields that tell the provider's prompt
    cache what to store.
    """

    request: RequestTemplate
    key: bytes
    prompt: str
    prefix: str | None = None
    mark: Callable[[Body], Body] | None = None

    @property
    def body(self) -> Body:
        body = self.request.body(self.prompt)
        return self.mark(body) if self.mark else body
