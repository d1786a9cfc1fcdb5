"""Blank API keys out of text, before it is stored or shown."""

import os
import re
from base64 import b64encode
from collections.abc import Iterable
from functools import lru_cache
from html.entities import html5

BLANK = "[key]"
_KEY_VARIABLE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL)S?(?:[_\d]|$)", re.IGNORECASE)
# What gives a key away though its value is unknown: the name or the scheme before it, or its place in a URL.
_NAMED_KEY = re.compile(
    r"""(?:(?:api[ _-]?key|[_-]key|token|secret|password|passwd|pwd|sig)\\?["']? ?(?:[:=]|%3d) ?\\?["']?"""
    r"""|[?&]key=|\bbearer(?: |%20))(?P<key>[^\s"'\\&,;]{8,})|://[^\s/:@]{1,80}:(?P<password>[^\s/@]+)(?=@)""",
    re.IGNORECASE,
)
_WORD = re.compile(r"[A-Za-z\d][\w%+/=-]{15,}", re.ASCII)
_KEY_PREFIX = re.compile(r"(?<![A-Za-z])(?:sk-|[sprg]s?k_|nvapi-|hf_|gh[pos]_|xox\w-|xai-|tvly-|pplx-|AIza|AKIA)")
# The end of a number such as 1.2345678901234567e-05, which mixes digits with a letter as keys do.
_END_OF_NUMBER = re.compile(r"^\d{1,20}e[-+]?\d{1,3}\b", re.IGNORECASE)
_UNBROKEN = re.compile(r"[A-Za-z\d]{16,}")


def keys_in_environment() -> set[str]:
    """Return the values of the variables that are named like keys."""
    return {os.environ.get(name, "").strip() for name in _named_like_keys(tuple(os.environ))} - {""}


@lru_cache(maxsize=1)  # The environment is searched after every call of a Python model.
def _named_like_keys(names: tuple[str, ...]) -> list[str]:
    return list(filter(_KEY_VARIABLE.search, names))


def without_keys(text: str, keys: Iterable[str]) -> str:
    """Return the text with these keys blanked out, however each is spelled."""
    for key in sorted(filter(None, keys), key=len, reverse=True):
        text = spellings(key).sub(BLANK, text)
    return text


def without_key_shapes(text: str) -> str:
    """Return the text without whatever looks like a key. This is for the user's code, whose keys we aren't told."""

    def blank_the_value(match: re.Match[str]) -> str:
        return match.string[match.start() : match.start(match.lastgroup or 0)] + BLANK

    def blank_if_opaque(word: re.Match[str]) -> str:
        runs = _UNBROKEN.findall(_END_OF_NUMBER.sub("", word[0]))
        mixes = (re.search(r"\d", run) and re.search("[A-Za-z]", run) for run in runs)
        return BLANK if _KEY_PREFIX.search(word[0]) or any(mixes) else word[0]

    return _WORD.sub(blank_if_opaque, _NAMED_KEY.sub(blank_the_value, text))


@lru_cache(maxsize=256)
def spellings(key: str) -> re.Pattern[str]:
    """Return a pattern for the key: plain, escaped for JSON (at any depth), a URL or HTML, or in base64 or hex."""
    raw = key.encode(errors="replace")
    encoded = [b64encode(text).decode().rstrip("=") for text in (raw, b"Bearer " + raw)] + [raw.hex()]
    return re.compile("|".join(["".join(map(_spellings_of_character, key)), *map(re.escape, encoded)]), re.IGNORECASE)


@lru_cache(maxsize=256)
def _spellings_of_character(one: str) -> str:
    code = ord(one)
    ways = [re.escape(one), rf"\\{{1,8}}(?:u00|x){code:02x}", f"%(?:25)?{code:02x}", f"&#(?:0*{code}|x0*{code:x});"]
    if not one.isalnum():
        ways += [rf"\\{{1,8}}{re.escape(one)}", *(f"&{name}" for name, value in html5.items() if value == one)]
    if one == " ":
        ways.append(r"\+")
    return f"(?:{'|'.join(ways)})"
