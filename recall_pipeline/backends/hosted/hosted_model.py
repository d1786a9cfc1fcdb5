"""A model behind an OpenAI-compatible server."""

import logging
from collections import deque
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
from recall_pipeline.backends.hosted.later_probes import LaterProbes
from recall_pipeline.backends.hosted.probe import Probe, ProbeResult
from recall_pipeline.backends.hosted.prompt_cache import PromptCache
from recall_pipeline.backends.hosted.request_templates import CHAT, Call, RequestTemplate, provider_for
from recall_pipeline.backends.hosted.row_reader import Findings, RowReader
from recall_pipeline.backends.hosted.sending import Sender
from recall_pipeline.backends.parsing.forms import instructions_for, parsers_for, schemas_for
from recall_pipeline.backends.protocol import Abilities, Ask, Backend, Exchange, Form, Prediction, Quote
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.study.sources import Source
from recall_pipeline.text import printable

log = logging.getLogger(__name__)
_REPLIES_FOR_A_QUOTE = 2000


class HostedModel(Backend):
    replies_in_text = True

    def __init__(self, source: Source, cache: Path, limits: Path, counters: SpendingCounters) -> None:
        assert source.provider
        self.model = source.id
        self._source = source
        self._provider = provider_for(source)
        keys.KeyFunction.of(self._provider)  # A function that can't be imported stops the study before any call.
        self._limits = limits
        self._budget = Budget(counters.of(source.provider_name, limits), source)
        self._billing = Billing(source, self._budget)
        self._prompt_cache = PromptCache(source, self._billing)
        redact = partial(keys.redact_reply, provider=source.provider)
        self.cache = ReplyCache(cache, source.provider.base_url, source.name, source.revision, redact=redact)
        self._parsers = parsers_for(source)
        self._schemas = schemas_for(source)
        self._providers_seen: set[str] = set()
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
            probe_result.abilities.answered_as or self._source.name,
            probe_result.control(CHAT).body,
            decode_completion(probe_result.reply.body),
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

    @cached_property
    def _later_probes(self) -> LaterProbes:
        probe_result = self.probe_result
        return LaterProbes(self._source, probe_result.chat, probe_result.question, self.cache, self._connect)

    @cached_property
    def _abilities(self) -> Abilities:
        abilities = self.probe_result.abilities
        if not abilities.readable and self._later_probes.enforces_schema(may_ask=True):
            detail = f"{abilities.detail}; a reply that can't be read is asked for again with a JSON schema"
            return replace(abilities, readable=True, detail=detail)
        return abilities

    def abilities(self) -> Abilities:
        return self._abilities

    def notice(self) -> str:
        ignored = " and ".join(self._source.ignored_fields)
        if not ignored:
            return ""
        return (
            f"{self._source.provider_name} ignores {ignored}, so variants that differ only in that share their replies"
        )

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
        return self._quote([*misses.new, *misses.crashed, *misses.higher_limit, *self._likely_retries(asks, misses)])

    def require_budget(self, asks: Sequence[Ask]) -> None:
        misses = self._cache_misses(asks)
        quote = self._quote([*misses.new, *misses.crashed, *self._likely_retries(asks, misses)])
        self._budget.require(quote.calls, quote.usd)

    def _survey(self, asks: Sequence[Ask]) -> Findings:
        """Read the stored answers to these asks, and return what they show."""
        findings = Findings()
        for ask in asks:
            if ask.answers:
                deque(self._read(replace(ask, tokens=False), findings), maxlen=0)
        return findings

    def _likely_retries(self, asks: Sequence[Ask], misses: CacheMisses) -> list[Call]:
        """Return the calls with a schema that are due, and as many new calls as are likely to need one too.

        A large study's replies are all read only if a sample of them shows that some such calls are due.
        """
        step = 1 + sum(len(ask.prompts) for ask in asks) // _REPLIES_FOR_A_QUOTE
        findings = self._survey([replace(ask, prompts=ask.prompts[::step]) for ask in asks])
        if findings.retries and step > 1:
            findings = self._survey(asks)
        share = findings.unreadable / findings.replies if findings.replies else 0
        if not findings.replies and not self.probe_result.abilities.readable:
            share = 1
        if not share or not self._later_probes.enforces_schema(may_ask=True):
            return []
        chats = [call for call in misses.new if call.request.path == CHAT]
        return [*findings.retries.values(), *chats[: round(share * len(chats))]]

    def fetch(self, asks: Sequence[Ask]) -> None:
        missing = self._cache_misses(asks).prompts
        try:
            has_new_calls = False
            if missing:
                with self._fetch_lock():
                    has_new_calls = self._fetch(_only(asks, missing))
            self._follow_up(asks, has_new_calls)
        finally:
            self._billing.report_losses()
            self._arrivals.report()

    def _follow_up(self, asks: Sequence[Ask], has_new_calls: bool) -> None:
        """Do what the replies call for: look for truncation, and ask again with a schema where they can't be read."""
        findings = self._survey(asks)
        # A service that charges refuses a prompt that is too long, so it isn't paid to show that.
        rates = self._estimator.rates
        if findings.longest_prompt_bytes and not (rates and rates.input):
            self._later_probes.look_for_truncation(findings.longest_prompt_bytes)
        if findings.retries and self._later_probes.enforces_schema(may_ask=True):
            with self._fetch_lock():
                # Another run may have made some meanwhile, and some rows may have proved too long.
                retries = self._survey(_only(asks, {call.prompt for call in findings.retries.values()})).retries
                self._send_further(list(retries.values()), has_new_calls)
        if len(findings.providers) > 1 and not findings.providers.keys() <= self._providers_seen:
            self._providers_seen |= findings.providers.keys()
            log.warning(
                "%s: its replies came from several providers, whose weights may be quantised differently: %s. To keep "
                'to one, set extra_body = { provider = { only = ["NAME"] } }, which asks every row again.',
                self.model,
                printable(", ".join(f"{name} ({count})" for name, count in findings.providers.most_common())),
            )

    def _fetch(self, asks: Sequence[Ask]) -> bool:
        """Send the calls that the cache lacks, and return whether any of them had never been sent."""
        before = self._cache_misses(asks)
        has_new_calls = bool(before.new or before.crashed)
        if has_new_calls:
            self._send(before.new, before.crashed)
        if before.refused or before.deferred:
            self._sender(self._connect()).ask_again(before.refused, before.deferred)
        tried: set[bytes] = set()
        while higher_limit := [call for call in self._cache_misses(asks).higher_limit if call.key not in tried]:
            tried.update(call.key for call in higher_limit)
            self._send_further(higher_limit, has_new_calls)
        return has_new_calls

    def _send_further(self, calls: Sequence[Call], has_new_calls: bool) -> None:
        """Send calls whose rows have a reply already."""
        paid_for = self._in_pending_batches()
        if has_new_calls or self._uses_batches or any(call.key in paid_for for call in calls):
            self._send(calls)
        else:  # A finished study must run again even if the server is down.
            self._sender(self._connect()).ask_again(calls)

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
        return self._read(ask, Findings())

    def _read(self, ask: Ask, findings: Findings) -> Iterator[Prediction]:
        chat, echo = self._requests(ask)
        evidence = self.abilities().evidence
        needs_reply_tokens = ask.tokens and evidence == "reply"
        reader = RowReader(
            self.cache,
            self.probe_result.expected_model,
            self._estimator,
            keys.known_keys(self._provider),
            self._parsers[ask.form],
            self._schemas[ask.form],
            awaits_retries=ask.answers and self._later_probes.enforces_schema(may_ask=False),
            truncated_lengths=self._later_probes.truncated_lengths(),
            findings=findings,
        )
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
        first: RequestTemplate | None = self._chats[ask.form]
        while first:
            for request in (first, first.with_schema(self._schemas[ask.form])):
                if reply := self.cache.get(request.key_of(prompt)):
                    body: Any = reply.body.decode(errors="replace")
                    with suppress(msgspec.DecodeError):  # An error's page may be no JSON.
                        body = msgspec.json.decode(reply.body)
                    found.append(Exchange(request.body(prompt), body))
            first = first.with_higher_limit()
        return found


def _only(asks: Sequence[Ask], prompts: set[str]) -> list[Ask]:
    return [replace(ask, prompts=[prompt for prompt in ask.prompts if prompt in prompts]) for ask in asks]
