"""Work out the most that a request can cost, and what it counts for in the budget once its outcome is known."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from recall_pipeline.backends.budget.limits import Budget
from recall_pipeline.backends.cache.replies import Reply
from recall_pipeline.backends.hosted.costs.token_prices import Rates, price_tier, rates_of
from recall_pipeline.backends.hosted.http import faults
from recall_pipeline.backends.hosted.http.completion import Completion, Usage, decode_completion
from recall_pipeline.backends.hosted.request_templates import Body, provider_for
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.study.sources import Source

log = logging.getLogger(__name__)
# For the chat template, until the probe shows that a server adds more.
_TEMPLATE_TOKENS = 64
# For a request's wait at the rate limit, before its own timeout starts.
_SECONDS_TO_START = 60
# After these the model may have done the work: nothing came back, or a gateway gave up on it.
_MAY_BE_BILLED = (200, 502, 504, 524, faults.UNREACHED, faults.DROPPED)


@dataclass
class Attempt:
    """One try at a request. The client records whether it was sent, and its reply."""

    sent: bool = False
    reply: Reply | None = None


class Billing:
    """Prices one model's requests. Until the probe shows who answers, it uses the price of the name that is asked."""

    def __init__(self, source: Source, budget: Budget) -> None:
        self.budget = budget
        self._source = source
        self._seconds = provider_for(source).timeout_seconds + _SECONDS_TO_START
        self._expected_model = source.name
        self._is_probed = False
        self._rates: dict[tuple[str, int, str | None], Rates | None] = {}
        # The service tier that the next request is likely to be billed at, and all that it might be.
        self._likely_tier = None if source.service_tier == "auto" else source.service_tier
        self._possible_tiers = frozenset({None, self._likely_tier})
        self._added_input = _TEMPLATE_TOKENS
        self._added_output = 0
        self._lock = threading.Lock()
        self._lost_usd: list[float] = []
        # The replies that used the provider's prompt cache, and what it has saved them after the cost of writes.
        self.cache_replies = 0
        self.cache_saving_usd = 0.0

    def note_probe(self, expected_model: str, body: Body, completion: Completion) -> None:
        self._expected_model = expected_model
        self._is_probed = True
        if completion.service_tier and self._source.service_tier in (None, "auto"):
            # A setting of the account's chooses the tier, and may have changed since the probe.
            self._likely_tier = str(completion.service_tier)
            self._possible_tiers |= {self._likely_tier, "priority"}
        self._added_input = max(self._added_input, completion.prompt_tokens or 0)
        self._note_excess(body, completion.usage or Usage())

    def rates(self, prompt_tokens: float = 0) -> Rates | None:
        """Return the likely rates of the next request."""
        return self._rates_of(self._expected_model, prompt_tokens, self._likely_tier)

    def standard_rates(self, prompt_tokens: float) -> Rates | None:
        return self._rates_of(self._expected_model, prompt_tokens, None)

    def rates_billed(self, completion: Completion, prompt_tokens: float) -> Rates | None:
        """Return the rates of the service tier that a reply names, or else of the one that is asked for."""
        return self._rates_of(self._expected_model, prompt_tokens, self._tier_of(completion))

    def _tier_of(self, completion: Completion) -> str | None:
        return str(completion.service_tier) if completion.service_tier else self._source.service_tier

    def _rates_of(self, name: str, prompt_tokens: float, service_tier: str | None) -> Rates | None:
        key = (name, price_tier(prompt_tokens), service_tier)
        if key not in self._rates:
            self._rates[key] = rates_of(self._source, *key)
        return self._rates[key]

    def max_cost(self, body: Body, in_batch: bool = False) -> float:
        """Return an upper bound on a request's cost, in dollars.

        No tokenizer makes more than one token from a byte, and a reply ends at its token limit.
        """
        input_tokens = _text_bytes(body) + self._added_input
        tiers = {None} if in_batch else self._possible_tiers
        rates = list(filter(None, (self._rates_of(self._expected_model, input_tokens, tier) for tier in tiers)))
        if not rates:
            if self._is_probed:
                self.budget.require_price(None)
            return 0.0
        return max(each.max_cost(input_tokens, _output_limit(body) + self._added_output) for each in rates)

    def billed(self, body: Body, reply: Reply | None) -> float | None:
        """Return a request's cost by the server's count of tokens, or None if it may be billed but has no count."""
        if reply is None:
            return None
        completion = decode_completion(reply.body)
        usage = completion.usage
        if not usage or not usage.prompt_tokens or not usage.counts_output:
            return None if reply.status in _MAY_BE_BILLED else 0.0
        self._note_excess(body, usage)
        if completion.answered_as and not self._is_probed:
            self._expected_model = completion.answered_as
        tier = self._tier_of(completion)
        with self._lock:
            self._possible_tiers |= {tier}
        rates = self._rates_of(completion.answered_as or self._expected_model, usage.prompt_tokens, tier)
        rates = rates or self.rates_billed(completion, usage.prompt_tokens)
        if rates is None:
            return 0.0
        usd = rates.cost(usage.prompt_tokens, usage.output_tokens, usage.cached_tokens, usage.written_tokens)
        if usage.cached_tokens or usage.written_tokens:
            with self._lock:
                self.cache_replies += 1
                self.cache_saving_usd += rates.cost(usage.prompt_tokens, usage.output_tokens) - usd
        return usd

    def _note_excess(self, body: Body, usage: Usage) -> None:
        """Record tokens billed beyond the upper bound, such as reasoning, so that later requests reserve for them."""
        with self._lock:
            self._added_input = max(self._added_input, (usage.prompt_tokens or 0) - _text_bytes(body))
            self._added_output = max(self._added_output, usage.output_tokens - _output_limit(body))

    @contextmanager
    def charging(self, body: Body, waiter: Waiter) -> Iterator[Attempt]:
        """Reserve money for one try at a direct request, and settle the reservation however the try ends."""
        max_cost = self.max_cost(body)
        attempt = Attempt()
        reservation = self.budget.reserve([max_cost], self._seconds, waiter)
        try:
            yield attempt
        finally:
            usd = self.billed(body, attempt.reply) if attempt.sent else 0.0
            if usd is None and max_cost and (attempt.reply is None or attempt.reply.status != 200):
                self._lost_usd.append(max_cost)
            self.budget.settle(reservation, max_cost if usd is None else usd)

    def report_losses(self) -> None:
        """Log a warning about the requests that got no reply and may still be billed."""
        lost = self._lost_usd
        self._lost_usd = []
        if lost:
            log.warning(
                "%s: %d of its requests got no reply and may still be billed, for up to $%.4g in all. "
                "That counts towards max_usd, and is not in cost_usd.",
                self._source.id,
                len(lost),
                sum(lost),
            )


def _text_bytes(body: Body) -> int:
    texts = [body.get("prompt", "")]
    for message in body.get("messages", ()):
        content = message["content"]
        if isinstance(content, str):
            texts.append(content)
        else:
            texts += [part["text"] for part in content]
    return sum(len(text.encode()) for text in texts)


def _output_limit(body: Body) -> int:
    """Return the most output tokens that a request allows, over all the replies that it asks for."""
    counts = [body[name] for name in ("n", "best_of") if isinstance(body.get(name), int)]
    replies = max([1, *counts])
    return replies * max(body.get("max_tokens", 0), body.get("max_completion_tokens", 0))
