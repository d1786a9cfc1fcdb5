"""Estimate what a model's calls will cost, and what its stored replies did cost."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from recall_pipeline.backends.hosted.costs.billing import Billing
from recall_pipeline.backends.hosted.costs.token_prices import BATCH_SHARE, estimate_tokens
from recall_pipeline.backends.hosted.http.completion import Completion, Usage, decode_completion
from recall_pipeline.backends.hosted.http.rate_limits import seconds_between_calls
from recall_pipeline.backends.hosted.probe import ProbeResult
from recall_pipeline.backends.hosted.request_templates import ECHO, Call, RequestTemplate
from recall_pipeline.backends.protocol import Quote
from recall_pipeline.study.sources import Source

_PROMPTS_TO_COUNT = 500
_BATCH_WINDOW_SECONDS = 24 * 3600


class CostEstimator:
    def __init__(self, source: Source, probe_result: ProbeResult, billing: Billing) -> None:
        assert source.provider
        self._billing = billing
        self.rates = billing.rates()
        self._chat = probe_result.chat
        probe = decode_completion(probe_result.reply.body)
        question = probe_result.question
        # The overhead is the instruction, the system prompt and the chat template.
        if probe.prompt_tokens:
            self._overhead_tokens = max(probe.prompt_tokens - estimate_tokens(question), 0)
        else:
            self._overhead_tokens = estimate_tokens(f"{source.system_prompt or ''} {source.instruction}")
        usage = probe.usage or Usage()
        self._output_tokens = usage.output_tokens or estimate_tokens(probe.content)
        at_once = probe_result.reply.seconds / source.provider.max_concurrency
        self._seconds = max(seconds_between_calls(source.provider), at_once)

    def _tokens(self, request: RequestTemplate, prompt: str) -> tuple[float, float]:
        """Return the likely numbers of input and output tokens of one request."""
        if request.path == ECHO:
            return estimate_tokens(prompt), 1
        # A row gets a higher limit only after it has used up the usual one, so its reply will be long.
        output = self._output_tokens if request.max_tokens == self._chat.max_tokens else request.max_tokens / 2
        return self._overhead_tokens + estimate_tokens(prompt), output

    def input_tokens(self, call: Call) -> float:
        return self._tokens(call.request, call.prompt)[0]

    def quote(self, calls: Sequence[Call], batch: bool, cached_tokens: float, written_tokens: float) -> Quote:
        by_request = defaultdict(list)
        for call in calls:
            by_request[call.request].append(call.prompt)
        sent = received = 0.0
        for request, prompts in by_request.items():
            sample = prompts[:: 1 + len(prompts) // _PROMPTS_TO_COUNT]
            counts = [self._tokens(request, prompt) for prompt in sample]
            sent += len(prompts) * fmean(count for count, _ in counts)
            received += len(prompts) * counts[0][1]
        length = sent / max(len(calls), 1)
        rates = self._billing.standard_rates(length) if batch else self._billing.rates(length)
        share = BATCH_SHARE if batch else 1
        usd = share * rates.cost(sent, received, cached_tokens, written_tokens) if rates else None
        seconds = _BATCH_WINDOW_SECONDS if batch and calls else len(calls) * self._seconds
        return Quote(len(calls), seconds, round(sent), round(received), usd)

    def cost(self, request: RequestTemplate, prompt: str, completion: Completion) -> float:
        """Return a reply's cost in dollars, by the server's count of tokens or else by our estimate."""
        if self.rates is None:
            return 0.0
        usage = completion.usage or Usage()
        sent = usage.prompt_tokens or self._tokens(request, prompt)[0]
        received = usage.output_tokens if usage.counts_output else estimate_tokens(completion.content)
        rates = self._billing.rates_billed(completion, sent) or self.rates
        return rates.cost(sent, received, usage.cached_tokens, usage.written_tokens)
