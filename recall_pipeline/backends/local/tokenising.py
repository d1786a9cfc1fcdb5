"""Turn prompts and answer words into arrays of tokens."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from os.path import commonprefix
from typing import Any

import numpy as np

from recall_pipeline.backends.local.cache_format import ScoringRequest
from recall_pipeline.backends.local.chat import special_token_pattern, text_around_prompt
from recall_pipeline.backends.local.loading import start_token

_PROMPTS_AT_ONCE = 4096
_CHARACTERS_AT_ONCE = 4_000_000
_TURN_TOKEN = re.compile(r"im_start|im_end|turn|eot_id|header_id")
_DOCUMENT_START_TOKENS = ("<|begin_of_text|>", "<|endoftext|>", "<|end_of_text|>", "<bos>", "<s>")
_NO_SPANS = np.empty((0, 2), np.int32)

# For each stem, the offset, token and spelling of each token that it serves.
_Stems = dict[tuple[int, ...], list[tuple[int, int, int]]]


def document_start(tokenizer: Any) -> int:
    """Return the token that began a document in pre-training.

    It is the BOS, unless tuning for chat replaced that with a token that marks a turn.
    """
    token = start_token(tokenizer)
    if not _TURN_TOKEN.search(tokenizer.convert_ids_to_tokens(token)):
        return token
    added = tokenizer.get_added_vocab()
    return next((added[name] for name in _DOCUMENT_START_TOKENS if name in added), token)


def continuation(tokenizer: Any, word: str) -> list[int]:
    """Return a word's tokens in mid-sentence, since some tokenizers split it differently at a text's start."""
    return _following(tokenizer, "went", f" {word}")


def _following(tokenizer: Any, text: str, more: str) -> list[int]:
    """Return the tokens of `more` when it follows `text`, or its tokens alone if the two would merge."""
    before, after, alone = tokenizer([text, text + more, more], add_special_tokens=False)["input_ids"]
    return after[len(before) :] if after[: len(before)] == before else alone


@dataclass(slots=True)
class TokenisedPrompt:
    index: int
    ids: np.ndarray
    spans: np.ndarray = field(default_factory=lambda: _NO_SPANS)


@dataclass
class Ending:
    """Tokens to feed in after a prompt, and the answer tokens that are then scored.

    A spelling is one token sequence for an answer word. To score it, all but its last token must be fed in, and one
    `stem` serves every spelling that begins as it does. For each token to score, `offsets` says how far into the stem
    it comes, and `spellings` which spelling it belongs to.
    """

    stem: np.ndarray
    offsets: np.ndarray
    tokens: np.ndarray
    spellings: np.ndarray


class PromptEncoder:
    """Tokenises the prompts of one request, and holds the spellings of its answer words."""

    def __init__(self, tokenizer: Any, start: int, request: ScoringRequest) -> None:
        self.with_tokens = request.tokens
        self._tokenizer = tokenizer
        self._start = start
        self._cue = request.cue
        self._template_text: tuple[str, str] | None = None
        if request.chat:
            before, after = text_around_prompt(tokenizer, request.chat)
            if request.cue:
                after += f"{request.cue} "
            self._template_text = (before, after.rstrip(" "))
            self._special_tokens = special_token_pattern(tokenizer)
            by_word = [self._chat_spellings(word, after, request.words) for word in request.words]
        else:
            by_word = [[tuple(continuation(tokenizer, word))] for word in request.words]
        self.spellings = list(chain.from_iterable(by_word))
        self.first_spellings = np.cumsum([0, *map(len, by_word[:-1])])
        self.endings = _endings(self.spellings)
        # Where each digit is a token, the probability of "1" includes that of "10".
        self.continuations = _continuations(self.spellings) if request.cue else []

    def with_own_stems(self) -> "PromptEncoder":
        """Return a copy in which no answer token is scored in a longer pass than its own spelling needs."""
        other = copy.copy(self)
        stems: _Stems = {(): []} if self.with_tokens else {}
        for number, spelling in enumerate(self.spellings):
            stems.setdefault(spelling[:-1], []).extend((offset, token, number) for offset, token in enumerate(spelling))
        other.endings = [_ending(stem, scored) for stem, scored in stems.items()]
        return other

    def _chat_spellings(self, word: str, after: str, words: Sequence[str]) -> list[tuple[int, ...]]:
        """Return the token sequences that count as this word at the start of a chat answer.

        The word counts with or without a capital. Rarer spellings count where they are one token, and so cost nothing.
        """
        lead = " " if after.endswith(" ") else ""
        usual = {lead + word, lead + word[0].upper() + word[1:]}
        forms = {*map(str.strip, usual), word.upper()}
        found = set()
        for text in forms | {f" {form}" for form in forms}:
            tokens = _following(self._tokenizer, after.rstrip(" "), text)
            is_another_word = text.strip() != word and text.strip() in words
            if (text in usual or len(tokens) == 1) and not is_another_word:
                found.add(tuple(tokens))
        return sorted(found)

    def texts(self, prompts: Sequence[str], chosen: Sequence[int]) -> list[TokenisedPrompt]:
        selected = [prompts[index] for index in chosen]
        if self._template_text:
            rows = zip(chosen, self._in_chat(selected), strict=True)
            return [TokenisedPrompt(index, np.array(ids, np.int32)) for index, ids in rows]
        encoded = self._encode([prompt + self._cue for prompt in selected], return_offsets_mapping=self.with_tokens)
        texts = [
            TokenisedPrompt(n, np.array([self._start, *ids], np.int32))
            for n, ids in zip(chosen, encoded["input_ids"], strict=True)
        ]
        for text, spans in zip(texts, encoded.get("offset_mapping", ()), strict=False):
            text.spans = np.fromiter(chain.from_iterable(spans), np.int32, 2 * len(spans)).reshape(-1, 2)
        return texts

    def _encode(self, texts: Any, **options: Any) -> Any:
        return self._tokenizer(texts, add_special_tokens=False, return_attention_mask=False, **options)

    def _in_chat(self, prompts: list[str]) -> Iterator[list[int]]:
        assert self._template_text
        before, after = self._template_text
        for prompt, ids in zip(prompts, self._encode([before + p + after for p in prompts])["input_ids"], strict=True):
            if self._special_tokens.search(prompt):  # A prompt that quotes a special token must not end its turn.
                head, tail = self._encode([before, after])["input_ids"]
                ids = head + self._encode(prompt, split_special_tokens=True)["input_ids"] + tail
            yield ids


def _continuations(spellings: list[tuple[int, ...]]) -> list[tuple[int, int]]:
    """Return the positions of each pair of spellings of which the second continues the first, longest first."""
    pairs = [
        (short, long)
        for short, opening in enumerate(spellings)
        for long, whole in enumerate(spellings)
        if len(whole) > len(opening) and whole[: len(opening)] == opening
    ]
    return sorted(pairs, key=lambda pair: -len(spellings[pair[0]]))


def _endings(spellings: list[tuple[int, ...]]) -> list[Ending]:
    """Group the spellings into as few endings as can score them all."""
    stems: _Stems = {}
    for number, spelling in sorted(enumerate(spellings), key=lambda pair: -len(pair[1])):
        stem = next((stem for stem in stems if stem[: len(spelling) - 1] == spelling[:-1]), spelling[:-1])
        stems.setdefault(stem, []).extend((offset, token, number) for offset, token in enumerate(spelling))
    return [_ending(stem, scored) for stem, scored in stems.items()]


def _ending(stem: tuple[int, ...], scored: list[tuple[int, int, int]]) -> Ending:
    offsets, tokens, spellings = np.array(scored, np.int64).reshape(-1, 3).T
    return Ending(np.array(stem, np.int32), offsets, tokens, spellings)


def sorted_chunks(prompts: Sequence[str]) -> Iterator[list[int]]:
    """Yield the prompts' indices in sorted order, in chunks that fit in memory.

    Each chunk is cut where neighbouring prompts share the shortest prefix.
    """
    order = sorted(range(len(prompts)), key=prompts.__getitem__)
    ends = np.cumsum([len(prompts[index]) for index in order])
    first = 0
    while first < len(order):
        full = int(np.searchsorted(ends, ends[first] + _CHARACTERS_AT_ONCE, "right"))
        last = min(first + _PROMPTS_AT_ONCE, full)
        if last < len(order):
            # In sorted texts, what the ends of a range share is the least that any neighbours in it do.
            low = (first + last) // 2
            shared = len(commonprefix([prompts[order[low]], prompts[order[last]]])) + 1  # noqa: RUF071
            prefix = prompts[order[last]][:shared]
            while last - 1 > low and prompts[order[last - 1]].startswith(prefix):
                last -= 1
        yield order[first:last]
        first = last
