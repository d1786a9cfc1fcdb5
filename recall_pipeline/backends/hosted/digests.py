"""Digests, which are compact copies of chat replies that hold only what is read from them.

Most of a reply's JSON is the text of alternative tokens, which is never read. Digests are stored beside the replies.
After a change to what they hold, rename the table `survey_2`, and they are all made again.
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
_DIGEST_PREFIX = b"\xff"


class _Digest(msgspec.Struct, array_like=True, gc=False):
    completion: Completion
    text: str
    spans: list[tuple[int, int]]
    logprobs: list[float]
    alternatives: bytes


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Digest).decode


def digest_of(completion: Completion) -> bytes | None:
    """Return a chat reply's digest, or None unless all of its tokens have equally many alternatives."""
    tokens = reply_tokens(completion) if completion.choice.message else None
    if not tokens or not tokens.alternatives or not tokens.alternatives[0]:
        return None
    widths = {len(top) for top in tokens.alternatives}
    if len(widths) > 1:
        return None
    values = array("d", chain.from_iterable(tokens.alternatives))
    rest = replace(completion, choices=[replace(completion.choice, logprobs=None)])
    try:
        return _DIGEST_PREFIX + _encode(
            _Digest(rest, tokens.text, list(tokens.spans), list(tokens.logprobs), values.tobytes())
        )
    except OverflowError:
        return None


def decode_stored(body: bytes) -> tuple[Completion, Tokens | None]:
    """Decode a stored reply or digest. Return its completion and, for a digest only, its tokens."""
    if not body.startswith(_DIGEST_PREFIX):
        return decode_completion(body), None
    digest = _decode(memoryview(body)[1:])
    alternatives: Any = np.frombuffer(digest.alternatives).reshape(len(digest.logprobs), -1)
    return digest.completion, Tokens(digest.text, digest.spans, digest.logprobs, None, alternatives)
