"""A Hugging Face causal model, run in this process. Torch is imported only when the cache lacks something."""

import math
import time
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from heapq import nsmallest
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING

from recall_pipeline.backends.cache.replies import Reply, ReplyCache
from recall_pipeline.backends.local import ratings, weights
from recall_pipeline.backends.local.cache_format import (
    Chat,
    Scored,
    ScoringRequest,
    decode,
    encode,
    store_run_settings,
    stored_run_settings,
)
from recall_pipeline.backends.progress import Progress
from recall_pipeline.backends.protocol import (
    NO_REPLY,
    TOO_LONG,
    Abilities,
    Ask,
    Backend,
    Form,
    Prediction,
    Quote,
    Tokens,
)
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.study.scales import Scale, scale_label
from recall_pipeline.study.sources import Source

if TYPE_CHECKING:
    from recall_pipeline.backends.local.lazy_scorer import LazyScorer
    from recall_pipeline.backends.local.scoring.scorer import Scorer

_CHOICES = {1: "A", -1: "B"}
_FEWEST_TO_TIME = 24
_TOKENS_IN_A_SHORT_PROMPT = 64
_PROMPTS_READ_AT_ONCE = 2000

Work = dict[ScoringRequest, dict[bytes, str]]


class LocalModel(Backend):
    def __init__(self, source: Source, cache: Path) -> None:
        self.model = source.id
        self._source = source
        self._revision = weights.revision(source)
        self._template = weights.template_digest(source)
        self._longrope = weights.uses_longrope(source)
        self._cache = ReplyCache(cache, "local", self._revision, source.precision)

    def abilities(self) -> Abilities:
        return Abilities("prompt", "scores prompts in process", exact_min_k_pp=True, revision=self._revision)

    def _words(self, form: Form) -> tuple[dict[int, str], dict[int, str]]:
        """Return the words that are scored after plain text, and those of them that are offered, by direction."""
        if form == "choice":
            return _CHOICES, _CHOICES
        words = self._source.answers.words
        return words, {direction: words[direction] for direction in self._source.directions}

    def _scale_of(self, form: Form) -> Scale | None:
        return self._source.scale if form == "direction" else None

    def _rating_request(self, scale: Scale, in_chat: bool) -> ScoringRequest:
        """Return the request that asks for a number on the scale. A base model gets the question as plain text."""
        question = ratings.request_for(scale, self._source.yes_no)
        label = f"{scale_label(scale)}:"
        words = tuple(ratings.offered(scale))
        if in_chat:
            conversation = Chat(f"{question} Answer with the number only.", self._source.system_prompt, self._template)
            return ScoringRequest(words, False, conversation, self._longrope, label)
        return ScoringRequest(words, False, None, self._longrope, f"\n\n{question}\n{label}")

    def _requests(self, ask: Ask, chat: bool) -> tuple[ScoringRequest | None, ScoringRequest | None]:
        """Return the request for the ask's answers and the one for its token scores, or None where not asked.

        For a base model with no scale, the two are the same.
        """
        words, offered = (tuple(each.values()) for each in self._words(ask.form))
        plain = ScoringRequest(words, ask.tokens, longrope=self._longrope)
        in_chat = bool(chat or self._source.system_prompt)
        if scale := self._scale_of(ask.form):
            answering = self._rating_request(scale, in_chat)
        elif in_chat:
            unit = "letter" if ask.form == "choice" else "word"
            instruction = f"Answer with one {unit} only: {', '.join(offered[:-1])} or {offered[-1]}."
            conversation = Chat(instruction, self._source.system_prompt, self._template)
            answering = ScoringRequest(offered, False, conversation, self._longrope)
        else:
            answering = plain
        for_answers = answering if ask.answers else None
        for_tokens = plain if ask.tokens else None
        return for_answers, for_tokens

    def _workload(self, asks: Sequence[Ask], chat: bool) -> list[tuple[ScoringRequest, Sequence[str]]]:
        """Return each ask's distinct requests, each with the ask's prompts."""
        workload = []
        for ask in asks:
            for request in dict.fromkeys(self._requests(ask, chat)):
                if request:
                    workload.append((request, ask.prompts))
        return workload

    def _asked_in_chat(self) -> bool:
        settings = stored_run_settings(self._cache)
        return settings is not None and settings.chat

    def _missing(self, asks: Sequence[Ask]) -> Work:
        """Return the prompts that each request has yet to score, by their cache keys."""
        work: Work = defaultdict(dict)
        for request, prompts in self._workload(asks, self._asked_in_chat()):
            work[request] |= self._cache.missing(prompts, request.key_of)
        for request in list(work):
            # A result with token scores holds the answers too, whether it is cached or about to be computed.
            if with_tokens := _with_tokens(request):
                uncached = self._cache.missing(work[request].values(), with_tokens.key_of)
                alone = (prompt for key, prompt in uncached.items() if key not in work.get(with_tokens, ()))
                work[request] = {request.key_of(prompt): prompt for prompt in alone}
        return {request: prompts for request, prompts in work.items() if prompts}

    @cached_property
    def _lazy_scorer(self) -> "LazyScorer":
        weights.require_libraries()
        from recall_pipeline.backends.local.lazy_scorer import LazyScorer

        lazy_scorer = LazyScorer(self._source, self._revision)
        weakref.finalize(self, lazy_scorer.unload).atexit = False
        return lazy_scorer

    def close(self) -> None:
        """Free the model's memory and its devices now. It is loaded again if it is needed."""
        if "_lazy_scorer" in vars(self):
            self._lazy_scorer.unload()

    @contextmanager
    def _pending_work(self, asks: Sequence[Ask]) -> Iterator[list[tuple["Scorer", ScoringRequest, dict[bytes, str]]]]:
        """Lock the cache and yield the work that it lacks. The model is loaded only if there is any."""
        # Until the run settings are stored, two processes at once might choose different ones.
        urgent = self.urgent and stored_run_settings(self._cache) is not None
        with self._cache.fetch_lock(self.cancelled, urgent):
            if not (work := self._missing(asks)):
                yield []
                return
            stored = stored_run_settings(self._cache)
            workload = partial(self._workload, asks)
            with self._lazy_scorer.using(stored, workload, Waiter(self.cancelled)) as (scorer, settings):
                if stored is None:
                    store_run_settings(self._cache, settings)
                    if settings.chat:
                        work = self._missing(asks)  # Until now, the keys were those of plain text.
                yield [(scorer, request, prompts) for request, prompts in work.items()]

    def quote(self, asks: Sequence[Ask]) -> Quote:
        """Estimate the time of the uncached prompts by scoring a few of them, whose results are kept."""
        calls = 0
        seconds = 0.0
        with self._pending_work(asks) as work:
            for scorer, request, prompts in work:
                count = max(_FEWEST_TO_TIME, scorer.decoder.batch_tokens // _TOKENS_IN_A_SHORT_PROMPT)
                # Prompts that sort together share prefixes, as they will in the run.
                sample = {request.key_of(prompt): prompt for prompt in nsmallest(count, prompts.values())}
                started = time.monotonic()
                self._compute(scorer, request, sample, Progress(self.model, 0, "prompts"))
                calls += len(prompts)
                seconds += (time.monotonic() - started) * len(prompts) / len(sample)
        return Quote(calls, seconds, usd=0.0)

    def fetch(self, asks: Sequence[Ask]) -> None:
        with self._pending_work(asks) as work:
            progress = Progress(self.model, sum(len(prompts) for _, _, prompts in work), "prompts")
            for scorer, request, prompts in work:
                self._compute(scorer, request, prompts, progress)

    def _compute(
        self, scorer: "Scorer", request: ScoringRequest, prompts: dict[bytes, str], progress: Progress
    ) -> None:
        keys = list(prompts)
        for batch in scorer.score(list(prompts.values()), request):
            if batch:
                self._cache.put([(keys[index], Reply(encode(scored))) for index, scored in batch])
                progress.advance(len(batch))
                self.on_stored([prompts[keys[index]] for index, _ in batch])
            Waiter(self.cancelled).check()

    def read(self, ask: Ask) -> Iterator[Prediction]:
        answering, scoring = self._requests(ask, self._asked_in_chat())
        offered = self._words(ask.form)[1]
        scale = self._scale_of(ask.form)
        for first in range(0, len(ask.prompts), _PROMPTS_READ_AT_ONCE):
            prompts = ask.prompts[first : first + _PROMPTS_READ_AT_ONCE]
            found = {each: self._cached_results(each, prompts) for each in {answering, scoring} if each}
            answers, texts = (found[each] if each else repeat(None) for each in (answering, scoring))
            for prompt, answer, text in zip(prompts, answers, texts, strict=False):
                if not answering:
                    prediction = Prediction()
                elif scale and answer and answer.answer_logprobs:
                    prediction = ratings.expected_rating(scale, answer.answer_logprobs)
                else:
                    prediction = _answer(answer, answering.words, offered)
                if scoring:
                    _add_tokens(prediction, prompt, text)
                if (answering and answer is None) or (scoring and text is None):
                    prediction.lacks_reply("missing")
                prediction.cost_usd = 0.0
                yield prediction

    def _cached_results(self, request: ScoringRequest, prompts: Sequence[str]) -> list[Scored | None]:
        replies = list(self._cache.replies(list(map(request.key_of, prompts))))
        if with_tokens := _with_tokens(request):
            keys = [with_tokens.key_of(prompt) for prompt, reply in zip(prompts, replies, strict=True) if reply is None]
            others = self._cache.replies(keys)
            replies = [reply or next(others) for reply in replies]
        return [decode(reply.body) if reply else None for reply in replies]


def _with_tokens(request: ScoringRequest) -> ScoringRequest | None:
    """Return the same request with token scores, if that is another request whose result answers this one."""
    if request.tokens or request.chat or request.cue:
        return None
    return replace(request, tokens=True)


def _problem(scored: Scored | None) -> str | None:
    if scored is None:
        return NO_REPLY
    if not scored.answer_logprobs:
        return TOO_LONG
    return None


def _answer(scored: Scored | None, words: Sequence[str], offered: dict[int, str]) -> Prediction:
    """Return the prediction, with the probabilities renormalised over the offered words."""
    if scored is None or not scored.answer_logprobs:
        return Prediction(problem=_problem(scored))
    logprob = {direction: scored.answer_logprobs[words.index(word)] for direction, word in offered.items()}
    best = max(logprob, key=logprob.__getitem__)
    odds = {direction: math.exp(value - logprob[best]) for direction, value in logprob.items()}
    total = sum(odds.values())
    signal = (odds[1] - odds[-1]) / total
    # This is P(up) / (P(up) + P(down)), in a form that can't overflow or divide by zero.
    probability = (1 + math.tanh((logprob[1] - logprob[-1]) / 2)) / 2
    return Prediction(best, 1 / total, offered[best], signal=signal, probability=probability)


def _add_tokens(prediction: Prediction, prompt: str, scored: Scored | None) -> None:
    if scored is not None and len(scored.spans):
        prediction.tokens = Tokens(prompt, scored.spans, scored.statistics[:, 0], scored.statistics[:, 1:])  # type: ignore[arg-type]
    else:
        prediction.problem = prediction.problem or _problem(scored) or "the prompt has no tokens"
