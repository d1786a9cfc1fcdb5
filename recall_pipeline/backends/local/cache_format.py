"""What a local model's cache holds: how the model is run, and the result of each pass."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from recall_pipeline.backends.cache.replies import Reply, ReplyCache, key_maker


class RunSettings(msgspec.Struct, frozen=True):
    """How a model is run. It is chosen once, since rows run in another way would differ from older ones by date.

    `start` is the token before each plain text, and None for the tokenizer's BOS.
    """

    precision: str
    start: int | None = None
    chat: bool = False


def stored_run_settings(cache: ReplyCache) -> RunSettings | None:
    """Return the settings that the cached results were made with, or None if none are stored."""
    if found := cache.get(b"method"):
        return msgspec.json.decode(found.body, type=RunSettings)
    return _format_1_run_settings(cache)


def _format_1_run_settings(cache: ReplyCache) -> RunSettings | None:
    """Return the settings of a format-1 cache, or None if it holds no results.

    Format 1 noted only the precision, and did so even for a model that then failed to load.
    """
    if found := cache.get(b"precision"):
        with closing(sqlite3.connect(cache.path, timeout=600)) as database:
            if database.execute("SELECT 1 FROM replies LIMIT 1 OFFSET 1").fetchone():
                return RunSettings(found.body.decode())
    return None


def store_run_settings(cache: ReplyCache, method: RunSettings) -> None:
    cache.put([(b"method", Reply(msgspec.json.encode(method)))])


@dataclass(frozen=True)
class Chat:
    """What surrounds a prompt in a conversation. Its fields are part of the cache's keys.

    `request` is the instruction after the prompt. `template` is the hash of a template that the revision leaves out.
    """

    request: str
    system_prompt: str | None = None
    template: str | None = None


@dataclass(frozen=True)
class ScoringRequest:
    """What to compute for a prompt: the words that may follow it, and whether its own tokens are scored.

    `cue` is given where the words are the numbers of a scale. It is the text that leads up to them: after the prompt,
    or at the start of a chat's answer.
    """

    words: tuple[str, ...]
    tokens: bool
    chat: Chat | None = None
    longrope: bool = False
    cue: str = ""

    @cached_property
    def key_of(self) -> Callable[[str], bytes]:
        """Return the function that gives a prompt's cache key."""
        variant: object = self.chat or self.tokens
        if self.cue:
            variant = [variant, self.cue]
        # Under the usual keys, a LongRoPE model may have results that a long prompt in their batch made wrong.
        if self.longrope:
            return key_maker(self.words, variant, "longrope")
        return key_maker(self.words, variant)


class Scored(NamedTuple):
    """One prompt's result. A prompt that doesn't fit the context has no answer log-probabilities.

    For each token, `spans` has its first and end character, and `statistics` has its log-probability and the mean and
    standard deviation of the log-probability at its position.
    """

    answer_logprobs: list[float]
    spans: np.ndarray = np.empty((0, 2), int)
    statistics: np.ndarray = np.empty((0, 3))


class _Format1(msgspec.Struct):
    answer_logprobs: list[float] = []
    spans: list[tuple[int, int]] = []
    logprobs: list[float] = []
    moments: list[tuple[float, float]] = []


_unpack = msgspec.msgpack.Decoder(tuple[list[float], bytes, bytes]).decode


def encode(scored: Scored) -> bytes:
    """Return the result as MessagePack. Spans are delta-encoded, since small numbers compress well."""
    edges = scored.spans.ravel()
    steps = edges.astype("<i4")
    steps[1:] -= edges[:-1]
    return msgspec.msgpack.encode((scored.answer_logprobs, steps.tobytes(), scored.statistics.astype("<f4").tobytes()))


def decode(body: bytes) -> Scored:
    if body.startswith(b"{"):
        return _decode_format_1(body)
    answers, steps, numbers = _unpack(body)
    spans = np.frombuffer(steps, "<i4").cumsum().reshape(-1, 2)
    return Scored(answers, spans, np.frombuffer(numbers, "<f4").astype(float).reshape(-1, 3))


def _decode_format_1(body: bytes) -> Scored:
    old = msgspec.json.decode(body, type=_Format1)
    statistics = np.column_stack([old.logprobs, np.reshape(old.moments, (-1, 2))])
    return Scored(old.answer_logprobs, np.array(old.spans, int).reshape(-1, 2), statistics)
