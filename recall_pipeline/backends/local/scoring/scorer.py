"""Score prompts and answer words in batches, computing no prefix twice."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch

from recall_pipeline.backends.local.cache_format import Scored, ScoringRequest
from recall_pipeline.backends.local.loading import start_token
from recall_pipeline.backends.local.scoring import prefix_tree
from recall_pipeline.backends.local.scoring.decoder import Decoder
from recall_pipeline.backends.local.scoring.prefix_tree import Segment
from recall_pipeline.backends.local.scoring.traversal import Batch, OutOfMemory, Traversal
from recall_pipeline.backends.local.tokenising import PromptEncoder, TokenisedPrompt, sorted_chunks
from recall_pipeline.errors import ModelError

log = logging.getLogger(__name__)

# Without a pool each prefix has a batch of its own, so it must save what this many batches cost.
_BATCHES_TO_SAVE = 2


class _Job(NamedTuple):
    """Texts that one traversal can score, and the roots of their prefix tree."""

    encoder: PromptEncoder
    texts: list[TokenisedPrompt]
    shares_prefixes: bool
    roots: list[Segment]


class Scorer:
    @torch.inference_mode()
    def __init__(self, network: Any, tokenizer: Any, start: int | None = None) -> None:
        self.decoder = Decoder(network)
        self._tokenizer = tokenizer
        self._start = start_token(tokenizer) if start is None else start
        self._encoders: dict[ScoringRequest, PromptEncoder] = {}

    def score(self, prompts: Sequence[str], request: ScoringRequest) -> Iterator[Batch]:
        """Yield batches of results, each result with its prompt's index. Some batches are empty."""
        if request not in self._encoders:
            self._encoders[request] = PromptEncoder(self._tokenizer, self._start, request)
        encoder = self._encoders[request]
        with ThreadPoolExecutor(1) as tokeniser:
            plans = (tokeniser.submit(self._plan, encoder, prompts, chunk) for chunk in sorted_chunks(prompts))
            next_plan = next(plans, None)
            while next_plan:
                jobs, too_long = next_plan.result()
                # The next chunk is tokenised while this one is scored.
                next_plan = next(plans, None)
                yield [(text.index, Scored([])) for text in too_long]
                for job in jobs:
                    yield from self._run_job(job)

    def _plan(
        self, encoder: PromptEncoder, prompts: Sequence[str], chunk: list[int]
    ) -> tuple[list[_Job], list[TokenisedPrompt]]:
        """Tokenise a chunk of the prompts, and return its jobs and the texts that are longer than the context."""
        stem = max(len(ending.stem) for ending in encoder.endings)
        short, borderline, long, too_long = [], [], [], []
        for text in encoder.texts(prompts, chunk):
            if len(text.ids) + stem > self.decoder.context:
                too_long.append(text)
            elif len(text.ids) + stem <= self.decoder.short_context:
                short.append(text)
            elif len(text.ids) <= self.decoder.short_context:
                borderline.append(text)
            else:
                long.append(text)
        # Under LongRoPE a prefix has other keys and values within a long text, so long texts share no prefixes.
        jobs = [self._job(encoder, short, self.decoder.shares_prefixes), self._job(encoder, long, False)]
        if borderline:
            jobs.append(self._job(encoder.with_own_stems(), borderline, False))
        return jobs, too_long

    def _job(self, encoder: PromptEncoder, texts: list[TokenisedPrompt], shares_prefixes: bool) -> _Job:
        endings = len(encoder.endings)
        if not shares_prefixes:
            roots = prefix_tree.unshared(texts, endings)
        elif self.decoder.uses_pool:
            roots = prefix_tree.build(texts, endings)
        else:
            roots = prefix_tree.build(texts, endings, _BATCHES_TO_SAVE * self.decoder.padding_tokens)
        return _Job(encoder, texts, shares_prefixes, roots)

    def _run_job(self, job: _Job) -> Iterator[Batch]:
        """Yield the job's results, retrying with smaller batches whenever memory runs out.

        Each retry is a new traversal, since the cached prefixes may be what filled the memory.
        """
        while job.texts:
            traversal = Traversal(self.decoder, job.encoder)
            finished: set[int] = set()
            shares_prefixes = job.shares_prefixes
            try:
                for batch in traversal.run(job.roots):
                    finished.update(index for index, _ in batch)
                    yield batch
            except OutOfMemory as failed:
                if failed.rows > 1:
                    self.decoder.batch_tokens = failed.tokens // 2
                    log.info("Out of memory; going on with batches of %d tokens", self.decoder.batch_tokens)
                elif shares_prefixes:
                    shares_prefixes = False  # A plain pass keeps no keys and values.
                    log.info("Out of memory; going on without sharing openings")
                else:
                    raise ModelError('One prompt does not fit in memory. Try precision = "bfloat16".') from None
            batch = traversal.results()
            finished.update(index for index, _ in batch)
            yield batch
            job = self._job(job.encoder, [text for text in job.texts if text.index not in finished], shares_prefixes)
