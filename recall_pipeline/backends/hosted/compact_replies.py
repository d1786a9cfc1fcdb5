"""Compact copies of chat replies, which hold only what is read from them.

Most of a reply's JSON is the text of alternative tokens, which is never read. The copies are stored beside the replies,
in the table `digests`. After a change to what they hold, rename the table `survey_2`, and they are all made again.
"""

from array import array
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from recall_pipeline.backends.hosted.http.completion import Completion, decode_completion
from recall_pipeline.backends.hosted.http.logprobs import reply_tokens
from recall_pipeline.backends.protocol import Tokens

# No stored reply starts with this byte, since replies are UTF-8.
_PREFIX = b"\xff"


class _Compact(msgspec.Struct, array_like=True, gc=False):
    completion: Completion
    text: str
    spans: list[tuple[int, int]]
    logprobs: list[float]
    alternatives: bytes


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Compact).decode


def compact_copy(completion: Completion) -> bytes | None:
    """Return a chat reply's compact copy, or None unless all of its tokens have equally many alternatives."""
    tokens = reply_tokens(completion) if completion.choice.message else None
    if not tokens or not tokens.alternatives or not tokens.alternatives[0]:
        return None
    widths = {len(top) for top in tokens.alternatives}
    if len(widths) > 1:
        return None
    values = array("d", chain.from_iterable(tokens.alternatives))
    rest = replace(completion, choices=[replace(completion.choice, logprobs=None)])
    try:
        return _PREFIX + _encode(
            _Compact(rest, tokens.text, list(tokens.spans), list(tokens.logprobs), values.tobytes())
        )
    except OverflowError:
        return None


def decode_stored(body: bytes) -> tuple[Completion, Tokens | None]:
    """Decode a stored reply or a compact copy. Return its completion and, for a copy only, its tokens."""
    if not body.startswith(_PREFIX):
        return decode_completion(body), None
    copy = _decode(memoryview(body)[1:])
    alternatives: Any = np.frombuffer(copy.alternatives).reshape(len(copy.logprobs), -1)
    return copy.completion, Tokens(copy.text, copy.spans, copy.logprobs, None, alternatives)
