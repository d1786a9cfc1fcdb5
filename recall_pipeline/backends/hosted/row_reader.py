"""Build a row's Prediction from its stored replies."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from recall_pipeline.backends.cache.replies import Reply, ReplyCache
from recall_pipeline.backends.hosted.batch.batch_results import BATCHED
from recall_pipeline.backends.hosted.cache_misses import ran_out_while_reasoning
from recall_pipeline.backends.hosted.compact_replies import decode_stored
from recall_pipeline.backends.hosted.costs.cost_estimates import CostEstimator
from recall_pipeline.backends.hosted.costs.token_prices import BATCH_SHARE, min_tokens
from recall_pipeline.backends.hosted.http import faults, keys
from recall_pipeline.backends.hosted.http.completion import Completion
from recall_pipeline.backends.hosted.http.logprobs import echoed_tokens, reply_tokens
from recall_pipeline.backends.hosted.later_probes import TOKENS_BEFORE_TRUNCATION
from recall_pipeline.backends.hosted.model_identity import ExpectedModel
from recall_pipeline.backends.hosted.request_templates import Call, RequestTemplate
from recall_pipeline.backends.parsing.answer import Answer
from recall_pipeline.backends.parsing.forms import ParseAnswer
from recall_pipeline.backends.protocol import NO_REPLY, TOO_LONG, Prediction, Tokens
from recall_pipeline.backends.redaction import BLANK
from recall_pipeline.text import printable

# Split characters and an end-of-turn mark make a reply's tokens longer than its text, but by less than this.
_SPARE_CHARACTERS = 16
_Decoded = tuple[Completion, Tokens | None]


@dataclass
class Findings:
    """What the replies that were read show about the server, and about the requests that are still worth making."""

    replies: int = 0
    unreadable: int = 0
    # The calls with a schema that have no stored reply, by key.
    retries: dict[bytes, Call] = field(default_factory=dict)
    # The size of the longest prompt that had enough tokens to have been cut.
    longest_prompt_bytes: int = 0
    # How many replies each provider behind a router gave.
    providers: Counter[str] = field(default_factory=Counter)


@dataclass
class RowReader:
    """Reads the rows of one form. With `awaits_retries`, an unreadable row is missing until it is asked again."""

    cache: ReplyCache
    expected_model: ExpectedModel
    estimator: CostEstimator
    api_keys: list[str]
    parse_answer: ParseAnswer
    schema: dict[str, Any]
    awaits_retries: bool
    truncated_lengths: set[int]
    findings: Findings
    _with_schema: dict[int, RequestTemplate] = field(default_factory=dict)

    def empty_prediction(self) -> Prediction:
        return Prediction(cost_usd=0.0 if self.estimator.rates else None)

    def _decode(
        self, prediction: Prediction, request: RequestTemplate, prompt: str, reply: Reply | None
    ) -> _Decoded | str:
        """Decode a reply and add its cost to the prediction. If it holds no usable completion, return the reason."""
        if reply is None:
            prediction.lacks_reply("missing")
            return NO_REPLY
        if reply.status == 200:
            completion, tokens = decode_stored(reply.body)
            status = faults.embedded_status(completion)
            if status != 200:
                reply = reply._replace(status=status)
            elif self.expected_model.differs_from(completion.answered_as):
                prediction.lacks_reply("failed")
                return f"answered by another model, {printable(completion.answered_as or '')}"
            else:
                if prediction.cost_usd is not None:
                    share = BATCH_SHARE if reply.seconds == BATCHED else 1
                    prediction.cost_usd += share * self.estimator.cost(request, prompt, completion)
                return completion, tokens
        if reply.status != faults.CRASH_CONFIRMED:
            prediction.lacks_reply("failed")
        return faults.problem_of(reply, self.api_keys)

    def add_chat(
        self, prediction: Prediction, request: RequestTemplate, prompt: str, reply: Reply | None, with_tokens: bool
    ) -> None:
        """Fill in the prediction's answer from a chat reply, and its tokens too if `with_tokens` is set."""
        found = self._decode(prediction, request, prompt, reply)
        if isinstance(found, str):
            prediction.problem = found
            return
        completion, tokens = found
        if completion.cites_web:
            prediction.cites_web = True
        self._note(prompt, completion)
        if completion.prompt_tokens in self.truncated_lengths or _has_too_few_tokens(prompt, completion):
            prediction.problem = TOO_LONG
            return
        content = completion.content
        answer = self.parse_answer(content, completion.cut_off)
        needs_more_tokens = answer.direction is None and ran_out_while_reasoning(completion)
        longer = request.with_higher_limit() if needs_more_tokens else None
        if longer:
            self.add_chat(prediction, longer, prompt, self.cache.get(longer.key_of(prompt)), with_tokens)
            if prediction.status != "replied":
                prediction.problem = f"cut off by max_tokens, and with more room: {prediction.problem}"
            return
        self._set_answer(prediction, answer, content)
        prediction.reasons = completion.reasons
        if answer.direction is None:
            prediction.problem = _why_unanswered(completion)
            if not _is_refusal(completion) and not ran_out_while_reasoning(completion):
                self._add_retry(prediction, request, prompt)
        if with_tokens:
            _add_reply_tokens(prediction, completion, tokens)

    def _note(self, prompt: str, completion: Completion) -> None:
        findings = self.findings
        findings.replies += 1
        if (completion.prompt_tokens or 0) >= TOKENS_BEFORE_TRUNCATION:
            findings.longest_prompt_bytes = max(findings.longest_prompt_bytes, len(prompt.encode()))
        if isinstance(completion.provider, str):
            findings.providers[completion.provider] += 1

    def _set_answer(self, prediction: Prediction, answer: Answer, content: str) -> None:
        prediction.direction, prediction.confidence, prediction.signal, prediction.probability = answer
        for key in self.api_keys:
            if len(key) >= keys.SHORTEST_KEY_IN_ANSWERS:
                content = content.replace(key, BLANK)
        prediction.content = content

    def _add_retry(self, prediction: Prediction, request: RequestTemplate, prompt: str) -> None:
        """Take the answer from the reply to the same request with a schema. The tokens stay those of the first."""
        self.findings.unreadable += 1
        if request.max_tokens not in self._with_schema:
            self._with_schema[request.max_tokens] = request.with_schema(self.schema)
        retry = self._with_schema[request.max_tokens]
        key = retry.key_of(prompt)
        reply = self.cache.get(key)
        second = self.empty_prediction()
        found = self._decode(second, retry, prompt, reply)
        if prediction.cost_usd is not None:
            prediction.cost_usd += second.cost_usd or 0
        if not isinstance(found, str):
            answer = self.parse_answer(found[0].content, found[0].cut_off)
            if answer.direction is not None:
                self._set_answer(prediction, answer, found[0].content)
                prediction.problem = None
        elif reply is None or reply.status == 200:  # A refusal is final, since the row has a reply already.
            self.findings.retries[key] = Call(retry, key, prompt)
            if self.awaits_retries:
                prediction.lacks_reply("missing")

    def add_echo(self, prediction: Prediction, request: RequestTemplate, prompt: str, reply: Reply | None) -> None:
        """Fill in the prediction's tokens from the reply that scores its prompt."""
        found = self._decode(prediction, request, prompt, reply)
        if isinstance(found, str):
            prediction.problem = prediction.problem or found
        else:
            _add_tokens(prediction, echoed_tokens(found[0], prompt), "the whole prompt")


def _add_reply_tokens(prediction: Prediction, completion: Completion, decoded: Tokens | None) -> None:
    if decoded:
        prediction.tokens = decoded
    else:
        _add_tokens(prediction, reply_tokens(completion), "the reply")
    # Reasoning may show in the tokens alone.
    if prediction.tokens and len(prediction.tokens.text) > len(completion.content) + _SPARE_CHARACTERS:
        prediction.reasons = True


def _add_tokens(prediction: Prediction, tokens: Tokens | None, of: str) -> None:
    if tokens and tokens.alternatives and all(tokens.alternatives):
        prediction.tokens = tokens
    elif prediction.problem is None:
        prediction.problem = f"no {'top_logprobs' if tokens else 'log-probabilities'} for {of}"


def _has_too_few_tokens(prompt: str, completion: Completion) -> bool:
    """Return whether the server counted too few tokens to have read the whole prompt. This takes no probe."""
    counted = completion.prompt_tokens
    if not counted or len(prompt) < max(2 * counted, TOKENS_BEFORE_TRUNCATION):
        return False
    fewest = min_tokens(prompt)
    return fewest > TOKENS_BEFORE_TRUNCATION and counted < 0.85 * fewest


def _is_refusal(completion: Completion) -> bool:
    return bool(completion.message.refusal) or completion.choice.finish_reason in ("content_filter", "refusal")


def _why_unanswered(completion: Completion) -> str:
    if completion.choice.finish_reason == "content_filter":
        return faults.FILTERED
    if _is_refusal(completion):
        return "the model refused to answer"
    if completion.cut_off:
        return "cut off by max_tokens"
    return "no clear answer in the reply" if completion.content.strip() else "an empty reply"
