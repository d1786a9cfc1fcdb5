"""The probe, which finds out in a few cached calls what a hosted model can do.

A server may accept a parameter and ignore it, so the probe checks the content of each reply as well as its status.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from statistics import median
from typing import Any

from recall_pipeline.backends.cache.replies import Reply, ReplyCache
from recall_pipeline.backends.hosted.http import faults
from recall_pipeline.backends.hosted.http.client import Client, NoReply
from recall_pipeline.backends.hosted.http.completion import Completion, decode_completion
from recall_pipeline.backends.hosted.http.logprobs import echoed_tokens, reply_tokens
from recall_pipeline.backends.hosted.model_identity import ExpectedModel
from recall_pipeline.backends.hosted.request_templates import (
    CHAT,
    ECHO,
    MAX_TOKENS,
    MAX_TOKENS_TO_REASON,
    Call,
    RequestTemplate,
    keyed_field_choices,
)
from recall_pipeline.backends.parsing.forms import ParseAnswer
from recall_pipeline.backends.protocol import Abilities, LogprobKind, Tokens
from recall_pipeline.errors import ModelError, Stopped, TransitError, UnusableModel
from recall_pipeline.study.entries import YES_NO_INSTRUCTION
from recall_pipeline.study.model_names import same_model, snapshot_day
from recall_pipeline.study.sources import Source
from recall_pipeline.text import printable

QUESTION = "A company's profit doubled and it raised its forecast. Its share price went"
YES_NO_QUESTION = "A company's profit doubled and it raised its forecast. Will its share price rise?"
REPEATED = "The quick brown fox jumps over the lazy dog. " * 3 + "The quick brown fox jumps over the lazy dog"
# OpenRouter's words for a 404 that is about the request. Stored refusals hold only these, not the body.
_ABOUT_PARAMETERS = b"requested parameters"
_TOP_5 = {"logprobs": True, "top_logprobs": 5}
_ECHO_LOGPROBS: list[dict[str, Any]] = [
    {"echo": True, "logprobs": 20},
    {"echo": True, "logprobs": 5},
    {"prompt_logprobs": 20},
]
# These may be due to the account or to a passing limit, so they don't show that a request is unsupported.
_ACCOUNT_STATUSES = (401, 403, 413)


@dataclass(frozen=True)
class ProbeResult:
    """The requests that the model accepts, the name that it answers under, and its reply to the probe's question."""

    abilities: Abilities
    expected_model: ExpectedModel
    chat: RequestTemplate
    echo: RequestTemplate | None
    question: str
    reply: Reply

    def control(self, path: str) -> Call:
        """Return a call that the server is known to accept. If it now fails, the fault is not a row's."""
        request, prompt = (self.echo, REPEATED) if path == ECHO and self.echo else (self.chat, self.question)
        return Call(request, request.key_of(prompt), prompt)


class _NoneAccepted(ModelError):
    pass


class Probe:
    """Chooses a model's request parameters. They are in its cache keys, so one cache must always give one choice."""

    def __init__(
        self,
        source: Source,
        client: Client,
        cache: ReplyCache,
        parse: ParseAnswer,
        fetch_lock: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._source = source
        self._client = client
        self._cache = cache
        self._parse = parse
        self._question = YES_NO_QUESTION if source.answers.instruction == YES_NO_INSTRUCTION else QUESTION
        self._refusals: list[tuple[bytes, Reply]] = []
        self._expected_model = ExpectedModel(None)
        self._keyed_fields = source.added_fields
        self._fetch_lock = fetch_lock
        self._held = ExitStack()
        self._holds_lock = False
        self._has_new_reply = False
        self._asks_logprobs = source.evidence != "none"

    def run(self) -> ProbeResult:
        self._choose_keyed_fields()
        with self._held:
            chat, reply = self._find_chat()
            echo, echo_problem = self._find_echo(chat) if self._source.evidence == "auto" else (None, "not tried")
            if self._refusals:
                self._cache.put(self._refusals, replace=True)
        completion = decode_completion(reply.body)
        logprobs_problem = (
            _logprobs_problem(reply_tokens(completion)) if self._source.evidence != "none" else "not asked"
        )
        evidence: LogprobKind
        if echo:
            evidence = "prompt"
        elif logprobs_problem:
            evidence = "none"
        else:
            evidence = "reply"
        detail = f"prompt logprobs: {echo_problem or 'yes'}; reply logprobs: {logprobs_problem or 'yes'}"
        if "reasoning_effort" in chat.parameters:
            detail += ", with reasoning off"
        if isinstance(completion.provider, str):
            detail += f"; served by {printable(completion.provider)}"
        answered_as = completion.answered_as or self._source.name
        abilities = Abilities(evidence, detail, self._readable(completion), False, completion.model, answered_as)
        return ProbeResult(abilities, ExpectedModel(answered_as, completion.model), chat, echo, self._question, reply)

    def _choose_keyed_fields(self) -> None:
        """Settle on the first choice of fields under which the cache holds a probe's reply, or else on the last."""
        limit = self._source.max_tokens or MAX_TOKENS
        for fields in keyed_field_choices(self._source):
            self._keyed_fields = fields
            if self._stored_choice(limit, logprobs=True) or self._stored_choice(limit, logprobs=False):
                return

    def _readable(self, completion: Completion) -> bool:
        return self._parse(completion.content, completion.cut_off).direction is not None

    def _ask(self, request: RequestTemplate, prompt: str) -> Reply:
        """Return the stored reply to a request if it can be trusted, and otherwise ask the server."""
        key = request.key_of(prompt)
        stored = self._cache.get(key)
        if stored and not self._needs_asking_again(request, stored):
            return stored
        if not self._holds_lock:
            self._held.enter_context(self._fetch_lock())
            self._holds_lock = True
            return self._ask(request, prompt)
        try:
            reply = self._client.complete(request.path, request.body(prompt), retry=stored is None)
        except ModelError as error:
            if stored is None or isinstance(error, Stopped):
                raise
            return stored
        if reply.status != 200:
            if stored and stored.status == 200:
                return stored
            # Kept only once the model has answered: a refusal of everything may be the account's fault.
            self._refusals.append((key, reply._replace(body=_ABOUT_PARAMETERS)))
            return reply
        self._has_new_reply = True
        completion = decode_completion(reply.body)
        expected_model = self._expected_model
        if not expected_model.name and stored:
            expected_model = _model_of(stored)
        if expected_model.name:
            expected_model.require(self._source, completion.answered_as)
        elif completion.model:
            self._require_model_is_served(request, completion.model)
        self._cache.put([*self._refusals, (key, reply)], replace=True)
        self._refusals.clear()
        return reply

    def _needs_asking_again(self, request: RequestTemplate, stored: Reply) -> bool:
        """Return whether a stored reply may reflect a passing fault, or comes from another model."""
        if stored.status != 200:
            return request.path == ECHO and stored.status in _ACCOUNT_STATUSES
        completion = decode_completion(stored.body)
        if self._expected_model.differs_from(completion.answered_as):
            return True
        return faults.embedded_status(completion) != 200

    def _require_model_is_served(self, request: RequestTemplate, answered_as: str) -> None:
        """Raise UnusableModel if the server lacks the model that was asked for, and answers with another.

        llama-server answers any name with the model that it has loaded. A deployment also answers under another name,
        but refuses names that aren't its own.
        """
        asked = self._source.name
        if same_model(answered_as, asked) or snapshot_day(answered_as, of=asked):
            return
        try:
            served = self._client.model_ids()
        except (TransitError, Stopped):
            raise
        except ModelError:
            return
        if answered_as not in served or any(same_model(asked, name) for name in served):
            return
        if self._client.complete(CHAT, request.body(self._question) | {"model": "no-such-model"}).status == 200:
            raise UnusableModel(
                f"{self._client.name} has no model {asked}, and answered as {answered_as}. Use that id."
            )

    def _find_chat(self) -> tuple[RequestTemplate, Reply]:
        """Return the chat request to use for every row, and its reply to the probe's question."""
        max_tokens = self._source.max_tokens or MAX_TOKENS
        if not self._asks_logprobs and not self._stored_choice(max_tokens, logprobs=False):
            # Its evidence may have been lowered since its replies were bought.
            self._asks_logprobs = self._stored_choice(max_tokens, logprobs=True) is not None
        request, reply = self._first_accepted(max_tokens)
        completion = decode_completion(reply.body)
        self._expected_model = _model_of(reply)
        if self._source.max_tokens or request.max_tokens >= MAX_TOKENS_TO_REASON:
            return request, reply
        if self._needs_higher_limit(completion):
            with suppress(_NoneAccepted, UnusableModel):  # Its context is smaller than that.
                request, reply = self._first_accepted(MAX_TOKENS_TO_REASON)
                self._expected_model = _model_of(reply)
        return request, reply

    def _needs_higher_limit(self, completion: Completion) -> bool:
        """Return whether the model reasons, and so needs more tokens on every row however short this reply was."""
        may_reason = completion.reasons or completion.cut_off
        if may_reason and self._stored_choice(MAX_TOKENS_TO_REASON, self._asks_logprobs):
            return True
        reasons = completion.reasons or (completion.cut_off and not self._readable(completion))
        # A model that was probed before keeps its limit, which is in the keys of its stored replies.
        if reasons and self._has_new_reply:
            return True
        return completion.shows_reasoning and not self._higher_limit_was_tried()

    def _candidates(self, max_tokens: int, logprobs: bool) -> list[tuple[RequestTemplate, bool]]:
        """Return the chat requests to try, best first, each with whether every release of this package has tried it.

        The cache of an earlier release has no entry for a request that was added since. Such a gap must not change the
        choice.
        """
        source = self._source
        temperature = {"temperature": source.temperature or 0}
        plain = temperature | {"max_tokens": max_tokens}
        newer = {"max_completion_tokens": source.max_tokens or MAX_TOKENS_TO_REASON}
        options: list[tuple[dict[str, Any], bool]] = []
        if logprobs:
            options += [
                (plain | _TOP_5 | {"top_logprobs": 20}, True),
                (plain | _TOP_5, True),
                (plain | {"logprobs": 5}, True),
                (plain | _TOP_5 | {"top_logprobs": 1}, False),
                (temperature | newer | _TOP_5, False),
            ]
            if "reasoning_effort" not in source.added_fields:
                options.append((temperature | newer | _TOP_5 | {"reasoning_effort": "none"}, False))
        options += [(plain, True), (temperature | newer, False)]
        if source.temperature is None:
            options.append((newer, True))
        return [
            (RequestTemplate(source, self._keyed_fields, CHAT, parameters), always) for parameters, always in options
        ]

    def _stored_choice(self, max_tokens: int, logprobs: bool) -> RequestTemplate | None:
        """Return the request that an earlier probe chose, or None if the cache doesn't show one."""
        for request, always_tried in self._candidates(max_tokens, logprobs):
            stored = self._cache.get(request.key_of(self._question))
            if stored and stored.status == 200:
                return request
            if stored is None and always_tried:
                break
        return None

    def _higher_limit_was_tried(self) -> bool:
        candidates = self._candidates(MAX_TOKENS_TO_REASON, self._asks_logprobs)
        tried = [request for request, always_tried in candidates if always_tried]
        return not self._cache.absent(request.key_of(self._question) for request in tried)

    def _first_accepted(self, max_tokens: int) -> tuple[RequestTemplate, Reply]:
        chosen = self._stored_choice(max_tokens, self._asks_logprobs)
        candidates = [request for request, _ in self._candidates(max_tokens, self._asks_logprobs)]
        to_try = [chosen] if chosen else candidates
        for request in to_try:
            reply = self._ask(request, self._question)
            if reply.status == 200:
                return request, reply
            # A 403 may only forbid logprobs.
            if reply.status != 403 and _ABOUT_PARAMETERS not in reply.body:
                self._client.raise_if_final(reply, self._source.name)
        if not self._expected_model.name:
            self._client.raise_if_final(reply, self._source.name)
        raise _NoneAccepted(
            f"{self._source.name} refuses every chat request ({self._client.describe(reply)}). "
            "Check the key and the account, the model's temperature and extra_body, and that it is a chat model."
        )

    def _find_echo(self, chat: RequestTemplate) -> tuple[RequestTemplate | None, str | None]:
        """Return a request with which the server scores a prompt's tokens, or else the reason that there is none."""
        for extra in _ECHO_LOGPROBS:
            # max_tokens 0 means "unlimited" to some servers.
            request = RequestTemplate(
                self._source, self._keyed_fields, ECHO, {"temperature": 0, "max_tokens": 1, **extra}
            )
            known = self._cache.get(request.key_of(REPEATED))
            try:
                reply = self._ask(request, REPEATED)
                if reply.status in _ACCOUNT_STATUSES and not known:
                    reply = self._retry_after_account_check(request, chat)
            except TransitError as error:
                raise NoReply(f'{error} If it can\'t score prompts, set evidence = "reply" for this model.') from None
            if reply.status == 200:
                completion = decode_completion(reply.body)
                self._expected_model.require(self._source, completion.answered_as)
                problem = _echo_problem(echoed_tokens(completion, REPEATED))
                return (None if problem else request), problem
            if reply.status not in (400, 422):
                break
        return None, "refused"

    def _retry_after_account_check(self, request: RequestTemplate, chat: RequestTemplate) -> Reply:
        """Raise if the account now refuses chat requests too, and otherwise send the echo request once more."""
        self._refusals.pop()
        self._client.raise_if_final(self._client.complete(CHAT, chat.body(self._question)), self._source.name)
        return self._ask(request, REPEATED)


def _model_of(reply: Reply) -> ExpectedModel:
    completion = decode_completion(reply.body)
    return ExpectedModel(completion.answered_as, completion.model)


def _logprobs_problem(tokens: Tokens | None) -> str | None:
    """Return why these log-probabilities are unusable, or None if they can be used."""
    if tokens is None:
        return "none given"
    values = [*tokens.logprobs, *(value for top in tokens.alternatives or () for value in top)]
    if all(value == 0 or value < -9000 for value in values):
        return "only 0 and -9999"
    if not tokens.alternatives or not all(tokens.alternatives):
        return "no top_logprobs"
    return None


def _echo_problem(tokens: Tokens | None) -> str | None:
    """Return why the log-probabilities of the echoed test prompt are unusable, or None if they can be used."""
    if tokens is None:
        return "echo is ignored"
    if problem := _logprobs_problem(tokens):
        return problem
    # Any language model is nearly sure of a sentence that it has just seen three times, unless the values are shifted.
    last_repeat = tokens.logprobs[-len(tokens.logprobs) // 4 :]
    if median(last_repeat) < -1:
        return "the values don't belong to their tokens"
    return None
