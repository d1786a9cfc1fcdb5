"""Arrange texts in a prefix tree (a radix tree), so that a prefix which several have is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from recall_pipeline.backends.local.tokenising import TokenisedPrompt

_SHORTEST_PREFIX = 2
FEWEST_TOKENS_SAVED = 6
# Looking up one token's keys and values costs about this share of computing it.
_LOOKUP_COST = 1 / 64
# A batch with any cached prefix can't use the fastest attention kernel, so a first prefix must be this long.
_LEAST_SHARE_OF_TEXT = 1 / 16


@dataclass(slots=True, eq=False)
class Segment:
    """A node of the tree: the tokens of `text` from `start` to `end`.

    A shared prefix has children. A leaf has none, and is followed by the encoder's ending number `ending`.
    """

    text: TokenisedPrompt
    start: int
    end: int
    ending: int = 0
    children: list["Segment"] = field(default_factory=list)
    # The pool slots and the token statistics of the prefixes before it, filled in as those are computed.
    slots: np.ndarray | None = None
    earlier: tuple[np.ndarray, ...] = ()


def unshared(texts: Sequence[TokenisedPrompt], endings: int) -> list[Segment]:
    """Return one leaf for each text and ending, with no prefix shared."""
    return [Segment(text, 0, len(text.ids), ending) for text in texts for ending in range(endings)]


def _shared_length(one: np.ndarray, other: np.ndarray) -> int:
    length = min(len(one), len(other))
    differs = one[:length] != other[:length]
    first = int(differs.argmax())
    return first if differs[first] else length


def build(texts: Sequence[TokenisedPrompt], endings: int, fewest_saved: int = FEWEST_TOKENS_SAVED) -> list[Segment]:
    """Return the roots of the texts' prefix tree. A prefix is shared only if that saves `fewest_saved` tokens."""
    leaves = unshared(sorted(texts, key=lambda text: text.ids.tobytes()), endings)
    shared = np.array([_shared_length(one.text.ids, other.text.ids) for one, other in pairwise(leaves)])
    lengths = np.array([leaf.end for leaf in leaves])
    roots: list[Segment] = []
    # Each item is a range of leaves, the tokens that their parents cover, and the list that their segments join.
    waiting = [(0, len(leaves), 0, roots)] if leaves else []
    while waiting:
        low, high, start, siblings = waiting.pop()
        if high - low == 1:
            leaves[low].start = start
            siblings.append(leaves[low])
            continue
        inner = shared[low : high - 1]
        depth = int(inner.min())
        cuts = (low + 1 + np.flatnonzero(inner == depth)).tolist()
        # The last shared token is left to the children, because what follows it differs among them.
        end = depth - 1
        length = end - start
        shortest: float = _SHORTEST_PREFIX
        if start == 0:
            shortest = max(shortest, lengths[low:high].mean() * _LEAST_SHARE_OF_TEXT)
        tokens_saved = length * len(cuts)
        if length >= shortest and tokens_saved >= fewest_saved + start * _LOOKUP_COST:
            prefix = Segment(leaves[low].text, start, end)
            siblings.append(prefix)
            start = end
            siblings = prefix.children
        waiting += [(first, last, start, siblings) for first, last in pairwise([low, *cuts, high])]
    return roots
