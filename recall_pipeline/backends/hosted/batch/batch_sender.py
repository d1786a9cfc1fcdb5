"""Send calls through the Batch API, in waves that fit both the budget and the provider's queue.

A wave is a set of batches that are submitted together, and collected before any more are submitted.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from pathlib import Path

from recall_pipeline.backends.cache.replies import Reply, ReplyCache
from recall_pipeline.backends.hosted.batch.batches import (
    Batches,
    BatchRecord,
    QueueFull,
    is_outcome,
    pause_before,
    submitted_keys,
)
from recall_pipeline.backends.hosted.costs.billing import Billing
from recall_pipeline.backends.hosted.costs.cost_estimates import CostEstimator
from recall_pipeline.backends.hosted.costs.token_prices import BATCH_SHARE
from recall_pipeline.backends.hosted.http.client import Client
from recall_pipeline.backends.hosted.http.completion import decode_completion
from recall_pipeline.backends.hosted.model_identity import ExpectedModel
from recall_pipeline.backends.hosted.request_templates import Call
from recall_pipeline.backends.hosted.sending import Sender
from recall_pipeline.errors import Incomplete
from recall_pipeline.study.sources import Source

log = logging.getLogger(__name__)
# Our count of tokens is an estimate.
_SHARE_OF_QUEUE = 0.9
_GROWTH = 1.25
# Longer than one poll takes, with its pause and its download.
_RESERVED_SECONDS = 900


@dataclass
class _Wave:
    """The outcome of one wave. `usd` holds each call's cost, by its key in hex."""

    usd: dict[str, float] = field(default_factory=dict)
    settled: int = 0
    rejected: list[Call] = field(default_factory=list)
    queue_full: QueueFull | None = None
    unconfirmed_refusals: list[tuple[Call, Reply]] = field(default_factory=list)
    answered_prompts: list[str] = field(default_factory=list)
    answering_models: set[str | None] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)


class _QueueLimit:
    """An estimate of how many tokens may be queued at once. A provider reveals its limit only by rejecting a batch."""

    def __init__(self) -> None:
        self.tokens = self._ceiling = math.inf

    def shrink(self, offered: float, taken: float, stated: int | None) -> None:
        if stated:
            self._ceiling = _SHARE_OF_QUEUE * stated
        self.tokens = self._ceiling if self._ceiling < offered else max(taken, offered / 2)

    def grow(self) -> None:
        """Raise the estimate, since the queue may only have been full of the account's other batches."""
        self.tokens = min(self.tokens * _GROWTH, self._ceiling)


class BatchSender:
    def __init__(
        self,
        source: Source,
        expected_model: ExpectedModel,
        client: Client,
        cache: ReplyCache,
        estimator: CostEstimator,
        billing: Billing,
    ) -> None:
        self._source = source
        self._expected_model = expected_model
        self._client = client
        self._cache = cache
        self._estimator = estimator
        self._billing = billing
        self._batches = Batches(source, client, cache)
        self._queue = _QueueLimit()
        self._wanted: dict[str, Call] = {}
        self._waves_rejected = self._single_calls_rejected = 0

    def send(self, calls: Sequence[Call], sender: Sender) -> list[Call]:
        """Collect the batches of earlier runs, and submit the other calls.

        If the study no longer uses batches, those other calls are returned, to be sent directly.
        """
        self._wanted = {call.key.hex(): call for call in calls}
        earlier = self._batches.submitted(self._wanted.keys())
        held = {key for record in earlier.values() for key in record.keys}
        unsent = [call for key, call in self._wanted.items() if key not in held]
        if unsent and self._source.batch:
            # One request now avoids paying for a whole batch of another model's replies.
            sender.check_model()
        unsettled = len(self._wanted)
        problems: list[str] = []
        while (earlier or (unsent and self._source.batch)) and not problems:
            offered = self._fitting_the_queue(unsent) if self._source.batch else []
            wave, count = self._run(earlier, offered)
            sender.arrivals.add(wave.answered_prompts)
            sender.arrivals.report()
            for answered_as in wave.answering_models:
                self._expected_model.require(self._source, answered_as)
            for call, reply in wave.unconfirmed_refusals:
                sender.refuse(call, reply)
            sender.confirm_refusals()
            self._fit_queue(wave, unsent[:count])
            earlier = {}
            unsent = wave.rejected + unsent[count:]
            unsettled -= wave.settled
            problems = wave.problems
        if problems or unsettled > len(unsent):
            raise Incomplete(unsettled, len(self._wanted), problems[0] if problems else "The batch left them out.")
        return unsent

    def _fitting_the_queue(self, calls: list[Call]) -> list[Call]:
        """Return as many of the first calls as the queue is thought to hold, and at least one."""
        if self._queue.tokens == math.inf:
            return calls
        totals = accumulate(map(self._estimator.input_tokens, calls))
        count = len(list(takewhile(lambda total: total <= self._queue.tokens, totals)))
        return calls[: max(count, 1)]

    def _run(self, earlier: dict[Path, BatchRecord], calls: list[Call]) -> tuple[_Wave, int]:
        """Submit as many of the calls as the budget allows and collect them. Return the wave and that number."""
        wave = _Wave()
        budget = self._billing.budget
        if not calls:
            self._collect(earlier, wave)
            return wave, 0
        max_cost = [self._max_cost(call) for call in calls]
        reservation = budget.reserve(max_cost, _RESERVED_SECONDS, self._client.waiter)
        sent = calls[: reservation.calls]
        try:
            if len(sent) < len(calls):
                log.info(
                    "%s: submitting %d of %d requests, since the rest of max_usd covers no more if every reply is as "
                    "long as it may be. A higher max_usd makes for fewer waves.",
                    self._source.id,
                    len(sent),
                    len(calls),
                )
            self._collect(earlier | self._submit(sent, wave), wave)
        finally:
            # A batch that is still out may cost all that was reserved for it.
            still_out = submitted_keys(self._cache)
            costs = []
            for call, bound in zip(sent, max_cost, strict=False):
                if call.key.hex() in wave.usd:
                    costs.append(wave.usd[call.key.hex()])
                elif call.key in still_out:
                    costs.append(bound)
            budget.settle(reservation, sum(costs), unsent_calls=len(sent) - len(costs))
        return wave, len(sent)

    def _max_cost(self, call: Call) -> float:
        return BATCH_SHARE * self._billing.max_cost(call.body, in_batch=True)

    def _submit(self, calls: list[Call], wave: _Wave) -> dict[Path, BatchRecord]:
        submitted = {}
        try:
            for path, record in self._batches.submit(calls):
                submitted[path] = record
        except QueueFull as error:
            taken = {key for record in submitted.values() for key in record.keys}
            wave.rejected += [call for call in calls if call.key.hex() not in taken]
            wave.queue_full = error
        return submitted

    def _collect(self, submitted: dict[Path, BatchRecord], wave: _Wave) -> None:
        for path, record in submitted.items():
            calls = {key: self._wanted[key] for key in record.keys if key in self._wanted}
            try:
                replies, problem = self._batches.collect(
                    path, record, lambda: self._billing.budget.renew(_RESERVED_SECONDS)
                )
            except QueueFull as error:
                wave.rejected += calls.values()
                wave.queue_full = error
                continue
            if problem:
                wave.problems.append(problem)
            any_answered = any(reply.status == 200 for reply in replies.values())
            for key, call in calls.items():
                if key in replies:
                    self._record_reply(call, replies[key], any_answered, wave)

    def _record_reply(self, call: Call, reply: Reply, any_answered: bool, wave: _Wave) -> None:
        usd = self._billing.billed(call.body, reply)
        wave.usd[call.key.hex()] = self._max_cost(call) if usd is None else BATCH_SHARE * usd
        if is_outcome(reply):
            wave.settled += 1
        if reply.status == 200:
            wave.answered_prompts.append(call.prompt)
            # As it was stored, which is without the key.
            stored = self._cache.get(call.key)
            wave.answering_models.add(decode_completion(stored.body).model if stored else None)
        elif is_outcome(reply) and not any_answered:
            wave.unconfirmed_refusals.append((call, reply))

    def _fit_queue(self, wave: _Wave, offered: list[Call]) -> None:
        """Update the estimate of the queue's limit after a wave, and pause if the queue took nothing."""
        if not wave.queue_full:
            self._waves_rejected = self._single_calls_rejected = 0
            self._queue.grow()
            return
        refused = sum(map(self._estimator.input_tokens, wave.rejected))
        total = max(sum(map(self._estimator.input_tokens, offered)), refused)
        self._queue.shrink(total, total - refused, wave.queue_full.stated_tokens)
        if wave.settled:
            return
        if len(offered) == 1:
            self._single_calls_rejected += 1
        if self._single_calls_rejected > self._client.provider.max_retries:
            wave.problems.append(
                f"The batch queue at {self._client.name} has no room for even one request. {wave.queue_full} "
                "Wait for the account's other batches, or remove `batch = true`."
            )
            return
        self._client.waiter.sleep(pause_before(self._waves_rejected), f"room in the queue at {self._client.name}")
        self._waves_rejected += 1
