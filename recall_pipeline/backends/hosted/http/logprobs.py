"""Extract tokens and their log-probabilities from a completion, in each layout that servers use."""

import msgspec

from recall_pipeline.backends.hosted.http.completion import Completion, Logprobs, RankedToken, TopLogprob
from recall_pipeline.backends.protocol import Tokens

# Servers write -9999 for "missing".
_MISSING_BELOW = -9000.0


class _Entry(msgspec.Struct, gc=False):
    piece: str
    logprob: float | None
    top: list[float]


def _present_values(tops: list[TopLogprob] | dict[str, float | None] | None) -> list[float]:
    if isinstance(tops, dict):
        return [value for value in tops.values() if value is not None]
    return [top.logprob for top in tops or () if top.logprob is not None]


def _entries(logprobs: Logprobs | None) -> list[_Entry]:
    if logprobs is None:
        return []
    if logprobs.content:
        return [_Entry(item.token or "", item.logprob, _present_values(item.top_logprobs)) for item in logprobs.content]
    pieces = logprobs.tokens or []
    # One map for the whole reply tells nothing of any position.
    tops = logprobs.top_logprobs if isinstance(logprobs.top_logprobs, list) else None
    return [
        _Entry(piece or "", logprob, _present_values(top))
        for piece, logprob, top in zip(
            pieces, logprobs.token_logprobs or [], tops or [None] * len(pieces), strict=False
        )
    ]


def _ranked_entries(positions: list[dict[str, RankedToken] | None]) -> list[_Entry]:
    """Return the entries of vLLM's `prompt_logprobs`, in which the prompt's own token is first at each position."""
    entries = []
    for position in positions:
        ranked = list((position or {}).values()) or [RankedToken()]
        top = [item.logprob for item in ranked if item.logprob is not None]
        entries.append(_Entry(ranked[0].decoded_token or "", ranked[0].logprob, top))
    return entries


def token_text(completion: Completion) -> str:
    """Return the joined text of all of a completion's tokens."""
    entries = _ranked_entries(completion.prompt_logprobs or [])
    echoed = completion.prompt if isinstance(completion.prompt, list) else []
    for choice in [*echoed, *(completion.choices or [])]:
        entries += _ranked_entries(choice.prompt_logprobs or []) + _entries(choice.logprobs)
    return "".join(entry.piece for entry in entries)


def _has_logprob(entry: _Entry) -> bool:
    return entry.logprob is not None and entry.logprob > _MISSING_BELOW


def reply_tokens(completion: Completion) -> Tokens | None:
    """Return the reply's tokens that have a log-probability, or None if there are none."""
    entries = _entries(completion.choice.logprobs)
    if entries and not entries[-1].piece:
        entries.pop()  # The end-of-turn token is no part of the text.
    given = [(entry.piece, entry.logprob, entry.top) for entry in entries if _has_logprob(entry)]
    return Tokens.of_pieces(*zip(*given, strict=True)) if given else None


def echoed_tokens(completion: Completion, prompt: str) -> Tokens | None:
    """Return the prompt's own tokens, or None if the server did not echo all of the prompt."""
    if ranked := completion.choice.prompt_logprobs or completion.prompt_logprobs:
        entries = _ranked_entries(ranked)
    elif completion.prompt and isinstance(completion.prompt, list):
        entries = _entries(completion.prompt[0].logprobs)
    else:
        entries = _entries(completion.choice.logprobs)
    count = completion.prompt_tokens or len(entries)
    # A server may count a BOS that it doesn't echo.
    if len(entries) < count - 1:
        return None
    spans = align([entry.piece for entry in entries[:count]], prompt)
    kept = [(span, entry) for span, entry in zip(spans, entries, strict=False) if _has_logprob(entry)]
    if not kept:
        return None
    not_echoed = prompt[spans[-1][1] :]
    if any(character.isascii() and not character.isspace() for character in not_echoed):
        return None
    logprobs = [entry.logprob or 0.0 for _, entry in kept]
    return Tokens(prompt, [span for span, _ in kept], logprobs, alternatives=[entry.top for _, entry in kept])


def align(pieces: list[str], prompt: str) -> list[tuple[int, int]]:
    """Return each token's span in the prompt, stopping at the prompt's end.

    A token that isn't found, such as part of a split character, gets a span of one character at the current position.
    """
    spans: list[tuple[int, int]] = []
    cursor = unplaced = 0
    for piece in pieces:
        if cursor == len(prompt):
            break
        piece = piece.replace("\ufffd", "")
        if cursor == 0 and not unplaced and not prompt.startswith(" "):
            piece = piece.removeprefix(" ")  # SentencePiece opens with a space.
        start = prompt.find(piece, cursor, cursor + len(piece) + 16 * unplaced) if piece else -1
        if start < 0:
            unplaced += 1
            spans.append((cursor, cursor + 1))
        else:
            cursor = start + len(piece)
            unplaced = 0
            spans.append((start, cursor))
    return spans
