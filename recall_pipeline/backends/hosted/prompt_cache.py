"""Order and mark a model's requests so that the provider's prompt cache makes them cheaper.

Most providers cache a prefix by themselves, at no charge. OpenAI, from GPT-5.6 on, charges for each write, and unless
told otherwise writes every long prompt whole, which no other row then matches. No mark is part of a reply's key.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from recall_pipeline.backends.hosted.costs.billing import Billing
from recall_pipeline.backends.hosted.costs.token_prices import Rates, estimate_tokens
from recall_pipeline.backends.hosted.http.client import Client
from recall_pipeline.backends.hosted.request_templates import CHAT, Body, Call, RequestTemplate
from recall_pipeline.store import digest
from recall_pipeline.study.sources import Source

log = logging.getLogger(__name__)
# OpenAI caches no less than 1,024 tokens. Our count is an estimate, and a mark that comes too early costs nothing.
_MIN_MARKED_TOKENS = 900
_MIN_GROUPED_TOKENS = 64
# How far a mark may move back, to fall between lines.
_CHARACTERS_TO_A_BREAK = 200
# The first request of each group can only write, so max_concurrency more replies are awaited on top of these.
_REPLIES_BEFORE_JUDGING = 50
_EXPLICIT = {"mode": "explicit"}


class Group(NamedTuple):
    """The prompts from `start` up to `end` share their first `length` characters."""

    start: int
    end: int
    length: int


# From a group to what caching its prefix would save.
Saving = Callable[[Group], float]


@dataclass
class _Interval:
    """Neighbours that share `length` characters, with the best groups found among them."""

    start: int
    length: int
    groups: list[Group] = field(default_factory=list)
    saving: float = 0.0

    def absorb(self, inner: "_Interval | None") -> None:
        if inner:
            self.groups += inner.groups
            self.saving += inner.saving


def shared_length(first: str, second: str) -> int:
    """Return the length of two texts' common prefix. It is found by bisection, since it may be very long."""
    low = 0
    high = min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def best_groups(prompts: Sequence[str], saving: Saving) -> list[Group]:
    """Return the disjoint groups of the sorted prompts that have the greatest total saving.

    Prefixes nest: all prompts may share an introduction, and those of one date its news as well. This walks the tree of
    longest-common-prefix intervals from the bottom up, and keeps either each interval whole or its best parts.
    """
    root = _Interval(0, -1)
    stack = [root]
    lengths = [shared_length(first, second) for first, second in pairwise(prompts)]
    for end, length in enumerate([*lengths, root.length], start=1):
        closed = None
        while length < stack[-1].length:
            interval = stack.pop()
            interval.absorb(closed)
            whole = Group(interval.start, end, interval.length)
            saved = saving(whole)
            if saved > interval.saving:
                interval.groups = [whole]
                interval.saving = saved
            closed = interval
        if length > stack[-1].length:
            stack.append(_Interval(closed.start if closed else end - 1, length))
        stack[-1].absorb(closed)
    return root.groups


class PromptCache:
    def __init__(self, source: Source, billing: Billing) -> None:
        assert source.provider
        self._source = source
        self._provider = source.provider
        self._billing = billing
        self._system = source.system_prompt or ""
        self._accepts_marks: bool | None = None

    @property
    def _rates(self) -> Rates:
        return self._billing.rates() or Rates(0, 0, 0, 0)

    @property
    def _charges_for_writes(self) -> bool:
        at_openai = self._provider.maker == "openai" or self._source.provider_name == "openai"
        return at_openai and self._rates.cache_write > self._rates.input

    @property
    def _uses_marks(self) -> bool:
        study_decides = "prompt_cache_options" in self._source.added_fields
        return self._charges_for_writes and not study_decides and self._accepts_marks is not False

    def _may_be_written(self, call: Call) -> bool:
        text = self._system + call.prompt + call.request.instruction
        return call.request.path == CHAT and len(text.encode()) >= _MIN_MARKED_TOKENS

    def try_marks(self, calls: Sequence[Call], control: Call, client: Client) -> None:
        """Find out whether the server accepts marks, by sending them with the probe's question before any row."""
        if self._accepts_marks is None and self._uses_marks and any(map(self._may_be_written, calls)):
            reply = client.complete(CHAT, self._marked(_cut_at_break(control.prompt), control.body))
            self._accepts_marks = reply.status == 200
            if reply.status in (400, 422):
                log.warning(
                    "%s: %s takes no marks for its prompt cache, so long prompts cost more than quoted (%s).",
                    self._source.id,
                    client.name,
                    client.describe(reply),
                )

    def arranged(self, calls: Sequence[Call]) -> list[Call]:
        """Return the calls with their marks, with those that share a prefix together, and otherwise in their order."""
        prefix_of = {call.key: prefix for prefix, members in self._groups(calls) for call in members}
        together: dict[object, list[Call]] = defaultdict(list)
        uses_marks = self._uses_marks
        for call in calls:
            prefix = prefix_of.get(call.key)
            if uses_marks and self._may_be_written(call):
                call = call._replace(mark=partial(self._marked, prefix))
            if prefix is not None and self._rates.cached_input < self._rates.input:
                call = call._replace(prefix=prefix)
            group = call.key if prefix is None else (call.request, prefix)
            together[group].append(call)
        return [call for members in together.values() for call in members]

    def expected_tokens(self, calls: Sequence[Call], batch: bool) -> tuple[float, float]:
        """Return the numbers of tokens likely to be read from the prompt cache and written to it.

        Only a request that is marked and sent directly is expected to hit the cache.
        """
        read = written = 0.0
        if self._uses_marks and not batch:
            for prefix, members in self._groups(calls):
                tokens = estimate_tokens(self._system + prefix)
                read += tokens * (len(members) - 1)
                written += tokens
        elif self._charges_for_writes and not self._uses_marks:
            lengths = (estimate_tokens(self._system + call.prompt) for call in calls if self._may_be_written(call))
            written = sum(length for length in lengths if length >= _MIN_MARKED_TOKENS)
        return read, written

    def _groups(self, calls: Sequence[Call]) -> list[tuple[str, list[Call]]]:
        """Return each prefix that is worth caching, not counting the system prompt, with the calls that share it."""
        min_tokens = _MIN_MARKED_TOKENS if self._uses_marks else _MIN_GROUPED_TOKENS
        by_request: dict[RequestTemplate, list[Call]] = defaultdict(list)
        for call in calls:
            if call.request.path == CHAT and _has_tokens(self._system + call.prompt, min_tokens):
                by_request[call.request].append(call)
        found = []
        for same_request in by_request.values():
            same_request.sort(key=lambda call: call.prompt)
            prompts = [call.prompt for call in same_request]
            for start, end, length in best_groups(prompts, partial(self._saving, prompts, min_tokens)):
                found.append((_cut_at_break(prompts[start][:length]), same_request[start:end]))
        return found

    def _saving(self, prompts: list[str], min_tokens: int, group: Group) -> float:
        """Return what caching a group's prefix saves, in any unit. One prompt writes it and the others read it."""
        text = self._system + prompts[group.start][: group.length]
        rates = self._rates
        if not _has_tokens(text, min_tokens):
            return 0
        readers = group.end - group.start - 1
        if not self._uses_marks:
            return len(text) * readers
        return len(text) * (readers * (rates.input - rates.cached_input) - (rates.cache_write - rates.input))

    def _marked(self, prefix: str | None, body: Body) -> Body:
        """Return the body with marks that have the provider cache only the prefix, or nothing if `prefix` is None."""
        body = body | {"prompt_cache_options": _EXPLICIT}
        if prefix is None or self._costs_more_than_it_saves():
            return body
        messages = list(body["messages"])
        if prefix:
            place = -1
            head = prefix
            rest = messages[place]["content"][len(prefix) :]
        else:
            # The calls share only the system prompt.
            place = 0
            head = messages[place]["content"]
            rest = ""
        parts = [{"type": "text", "text": head, "prompt_cache_breakpoint": _EXPLICIT}]
        if rest:
            parts.append({"type": "text", "text": rest})
        messages[place] = messages[place] | {"content": parts}
        return {"prompt_cache_key": digest(self._system, prefix)[:32]} | body | {"messages": messages}

    def _costs_more_than_it_saves(self) -> bool:
        """Return whether enough replies have shown that the cache's writes cost more than its hits save."""
        enough = self._billing.cache_replies >= _REPLIES_BEFORE_JUDGING + self._provider.max_concurrency
        return enough and self._billing.cache_saving_usd < 0


def _has_tokens(text: str, min_tokens: int) -> bool:
    """Return whether `estimate_tokens` would reach this number, without counting where the length settles it."""
    size = len(text.encode())
    return size >= 4 * min_tokens or (size >= min_tokens and estimate_tokens(text) >= min_tokens)


def _cut_at_break(prefix: str) -> str:
    """Return the prefix cut back to the end of a line, or else of a word, so that a mark splits no token."""
    earliest = max(len(prefix) - _CHARACTERS_TO_A_BREAK, 0)
    line_end = prefix.rfind("\n", earliest)
    word_end = prefix.rfind(" ", earliest)
    if line_end >= 0:
        return prefix[: line_end + 1]
    return prefix[:word_end] if word_end >= 0 else prefix
