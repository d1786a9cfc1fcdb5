"""Score a prefix tree depth first, in batches, and put each prompt's result together."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from recall_pipeline.backends.local.cache_format import Scored
from recall_pipeline.backends.local.devices import is_out_of_memory
from recall_pipeline.backends.local.scoring.decoder import Decoder
from recall_pipeline.backends.local.scoring.prefix_tree import Segment
from recall_pipeline.backends.local.tokenising import PromptEncoder
from recall_pipeline.errors import ModelError

# Tokens of prefixes held at each depth, at most. More give their children fuller batches.
_HELD_TOKENS, _HELD_BATCHES = 8192, 8
# Each row gets a copy of its prefixes' keys and values.
_COPIED_PER_COMPUTED_TOKEN = 8
_NO_SLOTS = np.arange(0)
# What is left of a probability when rounding makes its continuations seem to take all of it.
_LEAST_SHARE = 1e-7

Batch = list[tuple[int, Scored]]


class NonFiniteScores(ModelError):
    """The network gave NaN or infinity, as it does when the precision's range is too small."""


class OutOfMemory(Exception):
    """A batch did not fit. The traversal is of no further use, and its memory is freed with it."""

    def __init__(self, rows: int, tokens: int) -> None:
        self.rows = rows
        self.tokens = tokens


class Traversal:
    """The state of scoring one prefix tree: the cached prefixes and the unfinished prompts."""

    def __init__(self, decoder: Decoder, encoder: PromptEncoder) -> None:
        self._decoder = decoder
        self._encoder = encoder
        self._pool = self._decoder.new_pool()
        self._top = 0
        # Without a pool: the model's own cache of the prefix in use, and of the one just computed.
        self._prefix_cache: Any = None
        self._new_prefix_cache: Any = None
        self._computed: list[tuple[Segment, np.ndarray]] = []
        self._unfinished: dict[int, dict[int, np.ndarray]] = {}

    def run(self, roots: list[Segment]) -> Iterator[Batch]:
        """Yield batches of results, going depth first so that few prefixes are cached at once.

        The last batch is left for `results` to return.
        """
        stack: list[tuple[list[Segment], int, Any]] = [(roots, 0, None)]
        while stack:
            segments, self._top, self._prefix_cache = stack.pop()
            yield from self._run_segments([segment for segment in segments if not segment.children])
            waiting = [segment for segment in segments if segment.children]
            if waiting:
                count = self._prefixes_to_hold(waiting)
                stack.append((waiting[count:], self._top, self._prefix_cache))
                yield from self._run_segments(waiting[:count])
                children = [child for prefix in waiting[:count] for child in prefix.children]
                stack.append((children, self._top, self._new_prefix_cache))

    def _prefixes_to_hold(self, prefixes: list[Segment]) -> int:
        """Return how many of these prefixes to compute and cache before going on to their children."""
        if not self._decoder.uses_pool:
            return 1
        most_tokens = min(_HELD_TOKENS, _HELD_BATCHES * self._decoder.batch_tokens)
        running_tokens = np.cumsum([prefix.end - prefix.start for prefix in prefixes])
        return max(int(np.searchsorted(running_tokens, most_tokens)), 1)

    def _run_segments(self, segments: list[Segment]) -> Iterator[Batch]:
        waiting = deque(sorted(segments, key=lambda segment: (_prefix_length_bucket(segment), -self._width(segment))))
        while waiting:
            batch = self._take_batch(waiting)
            try:
                found, counts = self._launch(batch)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                raise OutOfMemory(len(batch), len(batch) * max(map(self._cost, batch))) from None
            # The last batch is put together and stored while the device works on this one.
            yield self.results()
            self._record(batch, found.cpu().numpy(), counts)

    def _width(self, segment: Segment) -> int:
        """Return the number of tokens that are fed in for this segment."""
        stem = 0 if segment.children else len(self._encoder.endings[segment.ending].stem)
        return segment.end - segment.start + stem

    def _cost(self, segment: Segment) -> int:
        """Return the segment's memory in tokens: those computed, or the copy of its prefix if that takes more."""
        width = self._width(segment)
        return max(width, (segment.start + width) // _COPIED_PER_COMPUTED_TOKEN)

    def _length_limit(self, segment: Segment) -> float:
        """Return the longest that its row may be once padded, before the network fails or LongRoPE switches."""
        is_short = segment.start + self._width(segment) <= self._decoder.short_context
        return min(self._decoder.short_context, self._decoder.context) if is_short else self._decoder.context

    def _take_batch(self, waiting: deque[Segment]) -> list[Segment]:
        """Remove and return the first segments that fit in one batch with little padding."""
        batch = [waiting.popleft()]
        width = self._width(batch[0])
        bucket = _prefix_length_bucket(batch[0])
        cost = self._cost(batch[0])
        limit = self._length_limit(batch[0])
        padding_left = self._decoder.padding_tokens
        while waiting and _prefix_length_bucket(waiting[0]) == bucket:
            following = waiting[0]
            cost = max(cost, self._cost(following))
            padding_left -= width - self._width(following)
            if padding_left < 0 or cost * (len(batch) + 1) > self._decoder.batch_tokens:
                break
            if self._length_limit(following) != limit or following.start + width > limit:
                break
            batch.append(waiting.popleft())
        return batch

    @torch.inference_mode()
    def _launch(self, batch: list[Segment]) -> tuple[torch.Tensor, list[int]]:
        """Start a batch on the device, and return its token statistics and how many of them each segment has.

        A segment's own tokens come first, and then those of its ending.
        """
        width = self._width(batch[0])
        steps = np.arange(width)
        rows, places, tokens, counts = [], [], [], []
        for number, segment in enumerate(batch):
            ids = segment.text.ids
            first = number * width
            row = ids[segment.start : segment.end]
            is_scored = self._encoder.with_tokens and segment.ending == 0
            following = ids[segment.start + 1 : segment.end + 1] if is_scored else ids[:0]
            places.append(first + steps[: len(following)])
            tokens.append(following)
            counts.append(len(following))
            if not segment.children:
                ending = self._encoder.endings[segment.ending]
                places.append(first + len(row) - 1 + ending.offsets)
                tokens.append(ending.tokens)
                counts[-1] += len(ending.tokens)
                row = np.concatenate([row, ending.stem])
            rows.append(row)
        hidden = self._hidden(batch, rows)
        statistics = self._decoder.head.statistics(hidden, np.concatenate(places), np.concatenate(tokens))
        return statistics, counts

    def _hidden(self, batch: list[Segment], rows: list[np.ndarray]) -> torch.Tensor:
        if not batch[0].children and not batch[0].start:
            return self._decoder.hidden(rows)
        if self._decoder.uses_pool:
            pasts = [_NO_SLOTS if segment.slots is None else segment.slots for segment in batch]
            return self._decoder.hidden(rows, pasts, self._pool, self._top)
        hidden, cache = self._decoder.hidden_after(rows, self._prefix_cache)
        self._new_prefix_cache = cache if batch[0].children else None
        return hidden

    def _record(self, batch: list[Segment], found: np.ndarray, counts: list[int]) -> None:
        """Keep each leaf's statistics, and pass each prefix's statistics and pool slots on to its children."""
        if not np.isfinite(found).all():
            raise NonFiniteScores('It gave probabilities that are not numbers. Try precision = "float32".')
        width = self._width(batch[0])
        for segment, statistics in zip(batch, np.split(found, np.cumsum(counts[:-1], dtype=int)), strict=True):
            if not segment.children:
                self._computed.append((segment, statistics))
                continue
            own = np.arange(self._top, self._top + segment.end - segment.start)
            slots = own if segment.slots is None else np.concatenate([segment.slots, own])
            for child in segment.children:
                child.slots = slots
                child.earlier = (*segment.earlier, statistics)
            self._top += width

    def results(self) -> Batch:
        """Return the results of the prompts that have been finished since the last call."""
        results = []
        for segment, statistics in self._computed:
            text = segment.text
            by_ending = self._unfinished.setdefault(text.index, {})
            if segment.ending == 0:
                # The prompt's own tokens are scored only with its first ending.
                statistics = np.concatenate([*segment.earlier, statistics])
            by_ending[segment.ending] = statistics
            if len(by_ending) == len(self._encoder.endings):
                del self._unfinished[text.index]
                scored = Scored(self._answer_logprobs(by_ending), text.spans, by_ending[0][: len(text.spans)])
                results.append((text.index, scored))
        self._computed = []
        return results

    def _answer_logprobs(self, by_ending: dict[int, np.ndarray]) -> list[float]:
        """Return each answer word's log-probability, with the probabilities of its spellings added together."""
        by_spelling = np.zeros(len(self._encoder.spellings))
        for number, ending in enumerate(self._encoder.endings):
            statistics = by_ending[number]
            logprobs = statistics[len(statistics) - len(ending.tokens) :, 0]
            by_spelling += np.bincount(ending.spellings, logprobs, len(by_spelling))
        for short, long in self._encoder.continuations:
            share = np.exp(by_spelling[long] - by_spelling[short])
            by_spelling[short] += np.log(max(1 - share, _LEAST_SHARE))
        return np.logaddexp.reduceat(by_spelling, self._encoder.first_spellings).tolist()


def _prefix_length_bucket(segment: Segment) -> int:
    """Return a bucket on a log scale, so that rows with very different prefix lengths are batched apart."""
    return ((segment.start + 63) // 64).bit_length()
