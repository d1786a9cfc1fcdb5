"""A model behind an OpenAI-compatible server."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import repeat
from pathlib import Path
from typing import Any

import msgspec

from recall_pipeline.backends.budget.limits import Budget
from recall_pipeline.backends.budget.spending import SpendingCounters
from recall_pipeline.backends.cache.replies import ReplyCache
from recall_pipeline.backends.dispatch import Arrivals
from recall_pipeline.backends.hosted.batch.batch_sender import BatchSender
from recall_pipeline.backends.hosted.batch.batches import submitted_keys
from recall_pipeline.backends.hosted.cache_misses import Answered, CacheMisses, find_cache_misses
from recall_pipeline.backends.hosted.costs.billing import Billing
from recall_pipeline.backends.hosted.costs.cost_estimates import CostEstimator
from recall_pipeline.backends.hosted.http import keys
from recall_pipeline.backends.hosted.http.client import Client
from recall_pipeline.backends.hosted.http.completion import decode_completion
from recall_pipeline.backends.hosted.probe import Probe, ProbeResult
from recall_pipeline.backends.hosted.prompt_cache import PromptCache
from recall_pipeline.backends.hosted.request_templates import CHAT, Call, RequestTemplate
from recall_pipeline.backends.hosted.row_reader import RowReader
from recall_pipeline.backends.hosted.sending import Sender
from recall_pipeline.backends.parsing.forms import instructions_for, parsers_for
from recall_pipeline.backends.protocol import Abilities, Ask, Backend, Exchange, Form, Prediction, Quote
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.study.sources import Source


class HostedModel(Backend):
    replies_in_text = True

    def __init__(self, source: Source, cache: Path, limits: Path, counters: SpendingCounters) -> None:
        assert source.provider
        self.model = source.id
        self._source = source
        self._provider = source.provider
        self._limits = limits
        self._budget = Budget(counters.of(source.provider_name, limits), source)
        self._billing = Billing(source, self._budget)
        self._prompt_cache = PromptCache(source, self._billing)
        redact = partial(keys.redact_reply, provider=source.provider)
        self.cache = ReplyCache(cache, source.provider.base_url, source.name, source.revision, redact=redact)
        self._parsers = parsers_for(source)
        self._arrivals = Arrivals(lambda prompts: self.on_stored(prompts))

    def _connect(self) -> Client:
        waiter = Waiter(lambda: self.cancelled())
        return Client(self._source.provider_name, self._provider, self._limits, self._billing, waiter)

    def _fetch_lock(self) -> AbstractContextManager[None]:
        return self.cache.fetch_lock(self.cancelled, self.urgent)

    @property
    def _uses_batches(self) -> bool:
        return self._source.batch and not self.urgent

    def _in_pending_batches(self) -> set[bytes]:
        """Return the keys of the requests that are paid for, and worth waiting for."""
        return set() if self.urgent else submitted_keys(self.cache)

    @cached_property
    def probe_result(self) -> ProbeResult:
        parse = self._parsers["direction"]
        probe_result = Probe(self._source, self._connect(), self.cache, parse, self._fetch_lock).run()
        self._billing.note_probe(
            probe_result.expected_model, probe_result.control(CHAT).body, decode_completion(probe_result.reply.body)
        )
        return probe_result

    @cached_property
    def _estimator(self) -> CostEstimator:
        return CostEstimator(self._source, self.probe_result, self._billing)

    @cached_property
    def _chats(self) -> dict[str, RequestTemplate]:
        chat = self.probe_result.chat
        # Forms with one instruction share one request, so that a prompt in both is sent once.
        return {
            form: chat if text == chat.instruction else chat.with_instruction(text)
            for form, text in instructions_for(self._source).items()
        }

    def abilities(self) -> Abilities:
        return self.probe_result.abilities

    def _requests(self, ask: Ask) -> tuple[RequestTemplate | None, RequestTemplate | None]:
        """Return the chat request and the echo request that an ask needs, with None for one that it doesn't."""
        needs_reply_tokens = ask.tokens and self.abilities().evidence == "reply"
        chat = self._chats[ask.form] if ask.answers or needs_reply_tokens else None
        echo = self.probe_result.echo if ask.tokens else None
        return chat, echo

    def _cache_misses(self, asks: Sequence[Ask]) -> CacheMisses:
        def answered(form: Form) -> Answered:
            return lambda completion: self._parsers[form](completion.content, completion.cut_off).direction is not None

        wanted = [(one, ask.prompts, answered(ask.form)) for ask in asks for one in self._requests(ask) if one]
        expected_model = self.probe_result.expected_model
        return find_cache_misses(self.cache, expected_model, wanted, Waiter(self.cancelled), use_index=not self.urgent)

    def _quote(self, calls: Sequence[Call]) -> Quote:
        paid_for = self._in_pending_batches()
        unpaid = [call for call in calls if call.key not in paid_for]
        batch = self._uses_batches
        return self._estimator.quote(unpaid, batch, *self._prompt_cache.expected_tokens(unpaid, batch))

    def quote(self, asks: Sequence[Ask]) -> Quote:
        """Estimate the cost of `fetch`. Refused rows are left out, since asking again is free unless it now works."""
        misses = self._cache_misses(asks)
        return self._quote([*misses.new, *misses.crashed, *misses.higher_limit])

    def require_budget(self, asks: Sequence[Ask]) -> None:
        misses = self._cache_misses(asks)
        quote = self._quote([*misses.new, *misses.crashed])
        self._budget.require(quote.calls, quote.usd)

    def fetch(self, asks: Sequence[Ask]) -> None:
        missing = self._cache_misses(asks).prompts
        if not missing:
            return
        asks = [replace(ask, prompts=[prompt for prompt in ask.prompts if prompt in missing]) for ask in asks]
        with self._fetch_lock():
            try:
                self._fetch(asks)
            finally:
                self._billing.report_losses()
                self._arrivals.report()

    def _fetch(self, asks: Sequence[Ask]) -> None:
        before = self._cache_misses(asks)
        has_new_calls = bool(before.new or before.crashed)
        if has_new_calls:
            self._send(before.new, before.crashed)
        if before.refused or before.deferred:
            self._sender(self._connect()).ask_again(before.refused, before.deferred)
        tried: set[bytes] = set()
        while higher_limit := [call for call in self._cache_misses(asks).higher_limit if call.key not in tried]:
            tried.update(call.key for call in higher_limit)
            paid_for = self._in_pending_batches()
            if has_new_calls or self._uses_batches or any(call.key in paid_for for call in higher_limit):
                self._send(higher_limit)
            else:  # A finished study must run again even if the server is down.
                self._sender(self._connect()).ask_again(higher_limit)

    def _sender(self, client: Client) -> Sender:
        return Sender(self._source, client, self.cache, self.probe_result, self._arrivals)

    def _send(self, calls: Sequence[Call], crashed: Sequence[Call] = ()) -> None:
        quote = self._quote([*calls, *crashed])
        client = self._connect()
        self._budget.require(quote.calls, quote.usd)
        # A batch that was submitted is collected, even if the study has since given batches up.
        paid_for = self._in_pending_batches()
        unpaid = [call for call in calls if call.key not in paid_for]
        self._prompt_cache.try_marks(unpaid, self.probe_result.control(CHAT), client)
        calls = self._prompt_cache.arranged(calls)
        batched = [call for call in calls if self._uses_batches or call.key in paid_for]
        direct = [] if self._uses_batches else [call for call in calls if call.key not in paid_for]
        if batched:
            batch_sender = BatchSender(
                self._source, self.probe_result.expected_model, client, self.cache, self._estimator, self._billing
            )
            direct += batch_sender.send(batched, self._sender(client))
        self._sender(client).send(direct, crashed)

    def read(self, ask: Ask) -> Iterator[Prediction]:
        chat, echo = self._requests(ask)
        evidence = self.abilities().evidence
        key = keys.key_if_any(self._provider)
        needs_reply_tokens = ask.tokens and evidence == "reply"
        reader = RowReader(self.cache, self.probe_result.expected_model, self._estimator, key, self._parsers[ask.form])
        chats = self.cache.compact_replies(list(map(chat.key_of, ask.prompts))) if chat else repeat(None)
        echoes = self.cache.replies(list(map(echo.key_of, ask.prompts))) if echo else repeat(None)
        for prompt, chat_reply, echo_reply in zip(ask.prompts, chats, echoes, strict=False):
            prediction = reader.empty_prediction()
            if chat:
                reader.add_chat(prediction, chat, prompt, chat_reply, needs_reply_tokens)
            if echo:
                reader.add_echo(prediction, echo, prompt, echo_reply)
            if ask.tokens and evidence == "none":
                prediction.problem = prediction.problem or "the model gives no log-probabilities"
            yield prediction

    def exchanges(self, ask: Ask) -> list[Exchange]:
        prompt, found = ask.prompts[0], []
        request: RequestTemplate | None = self._chats[ask.form]
        while request:
            if reply := self.cache.get(request.key_of(prompt)):
                body: Any = reply.body.decode(errors="replace")
                with suppress(msgspec.DecodeError):  # An error's page may be no JSON.
                    body = msgspec.json.decode(reply.body)
                found.append(Exchange(request.body(prompt), body))
            request = request.with_higher_limit()
        return found
