"""Find the calls that have no usable reply in the cache, using its index so that most replies aren't decoded."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from recall_pipeline.backends.cache.replies import Reply, ReplyCache
from recall_pipeline.backends.hosted.compact_replies import compact_copy
from recall_pipeline.backends.hosted.http import faults
from recall_pipeline.backends.hosted.http.completion import Completion, decode_completion
from recall_pipeline.backends.hosted.model_identity import ExpectedModel
from recall_pipeline.backends.hosted.request_templates import Call, RequestTemplate
from recall_pipeline.backends.parsing.visible_text import is_still_reasoning
from recall_pipeline.backends.waiting import Waiter

# A reply's note is one of these words or an error status, then a space, then the name of the model that gave it.
# The words are stored in the cache's index, so they can't change.
_COMPLETE = "whole"
_OUT_OF_TOKENS = "starved"
# Tells whether a completion holds an answer that can be parsed.
Answered = Callable[[Completion], bool]


def ran_out_while_reasoning(completion: Completion) -> bool:
    """Return whether reasoning used up the reply's token limit."""
    if not completion.cut_off:
        return False
    return completion.reasons or not completion.content.strip() or is_still_reasoning(completion.content)


def _describe(reply: Reply, with_copy: bool = True) -> tuple[str, bytes | None]:
    """Return the note and the compact copy that the cache's index keeps for a reply."""
    if reply.status != 200:
        return f"{reply.status} ", None
    completion = decode_completion(reply.body)
    status = faults.embedded_status(completion)
    if status != 200:
        return f"{status} ", None
    kind = _OUT_OF_TOKENS if ran_out_while_reasoning(completion) else _COMPLETE
    return f"{kind} {completion.answered_as or ''}", compact_copy(completion) if with_copy else None


@dataclass
class CacheMisses:
    """The calls that have no usable reply in the cache, by the reason.

    A model is incomplete until `new` and `crashed` have been sent. The other calls already have an outcome, which
    another try may improve.
    """

    # Never asked, or answered by another model.
    new: list[Call] = field(default_factory=list)
    # In flight when the server went down.
    crashed: list[Call] = field(default_factory=list)
    # To be asked with a higher token limit, because reasoning used up the last one.
    higher_limit: list[Call] = field(default_factory=list)
    refused: list[Call] = field(default_factory=list)
    # The likeliest cause of a crash, which was put off until a later run.
    deferred: list[Call] = field(default_factory=list)

    @property
    def prompts(self) -> set[str]:
        return {call.prompt for calls in vars(self).values() for call in calls}


class _MissFinder:
    """Sorts calls into `misses` by their replies' notes, which come from the cache's index or from the replies."""

    def __init__(self, cache: ReplyCache, expected_model: ExpectedModel, waiter: Waiter, use_index: bool) -> None:
        self._cache = cache
        self._expected_model = expected_model
        self._use_index = use_index
        self._usual_note = ""
        self._notes: dict[bytes, str] = {}
        if use_index:
            self._usual_note, self._notes = cache.index(_describe, lambda note: note.startswith(_COMPLETE), waiter)
        self.misses = CacheMisses()

    def _look_up(self, keys: list[bytes]) -> set[bytes]:
        """Make sure that the notes cover these keys, and return those that have no stored reply."""
        if self._use_index:
            return self._cache.absent(keys)
        absent = set()
        for key, reply in zip(keys, self._cache.replies(keys), strict=True):
            if reply is None:
                absent.add(key)
            else:
                self._notes[key], _ = _describe(reply, with_copy=False)
        return absent

    def add(self, request: RequestTemplate, prompts: dict[bytes, str], answered: Answered, unasked: list[Call]) -> None:
        """Add the misses among these prompts, which are given by key. Those with no reply go to `unasked`."""
        absent = self._look_up(list(prompts))
        out_of_tokens = []
        for key in self._keys_to_inspect(prompts, absent):
            call = Call(request, key, prompts[key])
            kind, _, answered_as = self._notes.get(key, self._usual_note).partition(" ")
            if key in absent or self._expected_model.differs_from(answered_as):
                unasked.append(call)
            elif kind == _OUT_OF_TOKENS:
                reply = self._cache.get(key)
                if reply is None or not answered(decode_completion(reply.body)):
                    out_of_tokens.append(call.prompt)
            elif kind != _COMPLETE:
                self._add_failure(call, int(kind))
        longer = request.with_higher_limit() if out_of_tokens else None
        if longer:
            self.add(
                longer, {longer.key_of(prompt): prompt for prompt in out_of_tokens}, answered, self.misses.higher_limit
            )

    def _keys_to_inspect(self, prompts: dict[bytes, str], absent: set[bytes]) -> list[bytes]:
        """Return, in their order, the keys that may lack a complete reply from the expected model."""
        usual_model = self._usual_note.partition(" ")[2]
        if self._expected_model.differs_from(usual_model):
            return list(prompts)
        unusual = absent | (prompts.keys() & self._notes.keys())
        if not unusual:
            return []
        return [key for key in prompts if key in unusual]

    def _add_failure(self, call: Call, status: int) -> None:
        """File a failed call by its status. One that has crashed the server twice is never sent again."""
        if status == faults.CRASH_UNCONFIRMED:
            self.misses.crashed.append(call)
        elif status == faults.CRASH_DEFERRED:
            self.misses.deferred.append(call)
        elif status != faults.CRASH_CONFIRMED:
            self.misses.refused.append(call)


def find_cache_misses(
    cache: ReplyCache,
    expected_model: ExpectedModel,
    wanted: Iterable[tuple[RequestTemplate, Iterable[str], Answered]],
    waiter: Waiter,
    use_index: bool = True,
) -> CacheMisses:
    """Return the wanted calls that have no usable reply from `expected_model` in the cache.

    Without `use_index`, each wanted reply is decoded, and the time doesn't depend on what else the cache holds.
    """
    finder = _MissFinder(cache, expected_model, waiter, use_index)
    # Two asks may share a request, and a prompt too.
    by_request: dict[RequestTemplate, tuple[dict[bytes, str], Answered]] = {}
    for request, prompts, answered in wanted:
        by_key, _ = by_request.setdefault(request, ({}, answered))
        by_key.update({request.key_of(prompt): prompt for prompt in prompts})
    for request, (by_key, answered) in by_request.items():
        finder.add(request, by_key, answered, finder.misses.new)
    return finder.misses
