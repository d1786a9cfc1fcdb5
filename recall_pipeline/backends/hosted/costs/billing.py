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
from recall_pipeline.backends.hosted.request_templates import Body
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
        assert source.provider
        self.budget = budget
        self._source = source
        self._seconds = source.provider.timeout_seconds + _SECONDS_TO_START
        self._expected_model = source.name
        self._is_probed = False
        self._rates: dict[tuple[str, int], Rates | None] = {}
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
        self._added_input = max(self._added_input, completion.prompt_tokens or 0)
        self._note_excess(body, completion.usage or Usage())

    def rates(self, prompt_tokens: float = 0) -> Rates | None:
        return self._rates_of(self._expected_model, prompt_tokens)

    def _rates_of(self, name: str, prompt_tokens: float) -> Rates | None:
        tier = price_tier(prompt_tokens)
        if (name, tier) not in self._rates:
            self._rates[name, tier] = rates_of(self._source, name, tier)
        return self._rates[name, tier]

    def max_cost(self, body: Body) -> float:
        """Return an upper bound on a request's cost, in dollars.

        No tokenizer makes more than one token from a byte, and a reply ends at its token limit.
        """
        input_tokens = _text_bytes(body) + self._added_input
        rates = self.rates(input_tokens)
        if rates is None:
            if self._is_probed:
                self.budget.require_price(None)
            return 0.0
        return rates.max_cost(input_tokens, _output_limit(body) + self._added_output)

    def billed(self, body: Body, reply: Reply | None) -> float | None:
        """Return a request's cost by the server's count of tokens, or None if it may be billed but has no count."""
        if reply is None:
            return None
        completion = decode_completion(reply.body)
        usage = completion.usage
        if not usage or not usage.prompt_tokens or not usage.counts_output:
            return None if reply.status in _MAY_BE_BILLED else 0.0
        self._note_excess(body, usage)
        if completion.model and not self._is_probed:
            self._expected_model = completion.model
        rates = self._rates_of(completion.model or self._expected_model, usage.prompt_tokens) or self.rates(
            usage.prompt_tokens
        )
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
