"""The several ways in which servers spell one model's name."""

import datetime as dt
import re
from functools import lru_cache

# Each turns a service's spelling into the maker's own, and they are applied in this order.
_RESPELLINGS = [
    # Gemini's prefix, Ollama's default tag, OpenRouter's choices of route, and the branch of `transformers serve`.
    (r"^models/|(?::(?:latest|free|nitro|floor|exacto))+$|@main$", ""),
    # Vertex, as in publishers/anthropic/models/claude-haiku-4-5@20251001.
    (r"^(?:projects/.*/)?publishers/([\w-]+)/models/", r"\1/"),
    (r"@(20\d{6})$", r"-\1"),
    (r"@default$|-maas$", ""),
    # Bedrock, as in us.anthropic.claude-haiku-4-5-20251001-v1:0 and meta.llama3-1-8b-instruct-v1:0.
    (r"^arn:aws[^/]*/", ""),
    (r"^(?:(?:us|us-gov|eu|apac|jp|au|ca|global)\.)?amazon\.(.+?)(?::0)?$", r"amazon/\1"),
    (
        r"^(?:(?:us|us-gov|eu|apac|jp|au|ca|global)\.)?"
        r"(anthropic|meta|mistral|openai|deepseek|qwen|google|cohere|nvidia|minimax|moonshot|moonshotai|zai|xai)"
        r"\.([a-z].*?)(?:-v?1:0|-v1|(?<=\d{8})-v2:0)?$",
        r"\1/\2",
    ),
    (r"^meta/llama(\d)-(\d)-", r"meta/llama-\1.\2-"),
]
_DATED = re.compile(r"(.+?)[-@](20\d\d)-?(\d\d)-?(\d\d)")
_OLLAMA_BUILD = re.compile(r"(:[^:]+?)(?:-(?:instruct|it|text|base|chat))?(?:-(?:q\d\w*|fp16|bf16|qat))?$")


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Return the name in lower case, without the prefixes and tags that servers add."""
    name = name.strip().lower()
    for pattern, replacement in _RESPELLINGS:
        name = re.sub(pattern, replacement, name)
    return name


def without_build(name: str) -> str:
    """Return a name of Ollama's without its tuning and quantisation, as llama3.1:8b for llama3.1:8b-instruct-q4_0."""
    return _OLLAMA_BUILD.sub(r"\1", name)


@lru_cache(maxsize=256)
def same_model(one: str, other: str) -> bool:
    """Return whether two names are one model's, given that a gateway may drop or add the owner's prefix."""
    shorter, longer = sorted((plain_name(one), plain_name(other)), key=len)
    return shorter == longer or longer.endswith(f"/{shorter}")


def snapshot_day(name: str, of: str) -> dt.date | None:
    """Return the day in `name` if it is a dated snapshot of the model `of`, and otherwise None."""
    match = _DATED.fullmatch(plain_name(name))
    if not match or not same_model(match[1], of):
        return None
    try:
        return dt.date(int(match[2]), int(match[3]), int(match[4]))
    except ValueError:
        return None
