"""Build a row's Prediction from its stored replies."""

from recall_pipeline.backends.cache.replies import Reply, ReplyCache
from recall_pipeline.backends.hosted.batch.batch_results import BATCHED
from recall_pipeline.backends.hosted.cache_misses import ran_out_while_reasoning
from recall_pipeline.backends.hosted.compact_replies import decode_stored
from recall_pipeline.backends.hosted.costs.cost_estimates import CostEstimator
from recall_pipeline.backends.hosted.costs.token_prices import BATCH_SHARE, min_tokens
from recall_pipeline.backends.hosted.http import faults, keys
from recall_pipeline.backends.hosted.http.completion import Completion
from recall_pipeline.backends.hosted.http.logprobs import echoed_tokens, reply_tokens
from recall_pipeline.backends.hosted.model_identity import is_other_model
from recall_pipeline.backends.hosted.request_templates import RequestTemplate
from recall_pipeline.backends.parsing.forms import ParseAnswer
from recall_pipeline.backends.protocol import NO_REPLY, TOO_LONG, Prediction, Tokens
from recall_pipeline.text import printable

# This is below any server's default context, so a shorter prompt was never truncated, whatever its token count.
_TOKENS_BEFORE_TRUNCATION = 1000
# Split characters and an end-of-turn mark make a reply's tokens longer than its text, but by less than this.
_SPARE_CHARACTERS = 16
_Decoded = tuple[Completion, Tokens | None]


class RowReader:
    def __init__(
        self, cache: ReplyCache, expected_model: str, estimator: CostEstimator, key: str, parse_answer: ParseAnswer
    ) -> None:
        self._cache = cache
        self._expected_model = expected_model
        self._estimator = estimator
        self._key = key
        self._parse_answer = parse_answer
        self._key_in_answers = key if len(key) >= keys.SHORTEST_KEY_IN_ANSWERS else ""

    def empty_prediction(self) -> Prediction:
        return Prediction(cost_usd=0.0 if self._estimator.rates else None)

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
            elif is_other_model(self._expected_model, completion.model):
                prediction.lacks_reply("failed")
                return f"answered by another model, {printable(completion.model or '')}"
            else:
                if prediction.cost_usd is not None:
                    share = BATCH_SHARE if reply.seconds == BATCHED else 1
                    prediction.cost_usd += share * self._estimator.cost(request, prompt, completion)
                return completion, tokens
        if reply.status != faults.CRASH_CONFIRMED:
            prediction.lacks_reply("failed")
        return faults.problem_of(reply, self._key)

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
        if _was_truncated(prompt, completion):
            prediction.problem = TOO_LONG
            return
        content = completion.content
        answer = self._parse_answer(content, completion.cut_off)
        needs_more_tokens = answer.direction is None and ran_out_while_reasoning(completion)
        longer = request.with_higher_limit() if needs_more_tokens else None
        if longer:
            self.add_chat(prediction, longer, prompt, self._cache.get(longer.key_of(prompt)), with_tokens)
            if prediction.status != "replied":
                prediction.problem = f"cut off by max_tokens, and with more room: {prediction.problem}"
            return
        prediction.direction, prediction.confidence, prediction.signal, prediction.probability = answer
        prediction.content = content.replace(self._key_in_answers, "[key]") if self._key_in_answers else content
        prediction.reasons = completion.reasons
        if answer.direction is None:
            prediction.problem = _why_unanswered(completion)
        if with_tokens and tokens:
            prediction.tokens = tokens
        elif with_tokens:
            _add_tokens(prediction, reply_tokens(completion), "the reply")
        # Reasoning may show in the tokens alone.
        if prediction.tokens and len(prediction.tokens.text) > len(content) + _SPARE_CHARACTERS:
            prediction.reasons = True

    def add_echo(self, prediction: Prediction, request: RequestTemplate, prompt: str, reply: Reply | None) -> None:
        """Fill in the prediction's tokens from the reply that scores its prompt."""
        found = self._decode(prediction, request, prompt, reply)
        if isinstance(found, str):
            prediction.problem = prediction.problem or found
        else:
            _add_tokens(prediction, echoed_tokens(found[0], prompt), "the whole prompt")


def _add_tokens(prediction: Prediction, tokens: Tokens | None, of: str) -> None:
    if tokens and tokens.alternatives and all(tokens.alternatives):
        prediction.tokens = tokens
    elif prediction.problem is None:
        prediction.problem = f"no {'top_logprobs' if tokens else 'log-probabilities'} for {of}"


def _was_truncated(prompt: str, completion: Completion) -> bool:
    """Return whether the server counted too few tokens to have read the whole prompt. Ollama truncates silently."""
    counted = completion.prompt_tokens
    if not counted or len(prompt) < max(2 * counted, _TOKENS_BEFORE_TRUNCATION):
        return False
    fewest = min_tokens(prompt)
    return fewest > _TOKENS_BEFORE_TRUNCATION and counted < 0.85 * fewest


def _why_unanswered(completion: Completion) -> str:
    if completion.choice.finish_reason == "content_filter":
        return faults.FILTERED
    if completion.message.refusal or completion.choice.finish_reason == "refusal":
        return "the model refused to answer"
    if completion.cut_off:
        return "cut off by max_tokens"
    return "no clear answer in the reply" if completion.content.strip() else "an empty reply"
