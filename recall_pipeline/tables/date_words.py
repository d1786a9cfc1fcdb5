"""Where a text spells a date."""

import re
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

_YEAR = r"(?:19|20)\d\d"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May|MAY)|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_FORMS = "|".join(
    [
        rf"{_YEAR}[-/.]\d\d?[-/.]\d\d?(?:[T ]\d\d:\d\d(?::\d\d)?Z?)?",
        rf"\d\d?[-/.]\d\d?[-/.](?:{_YEAR}|\d\d)",
        rf"{_YEAR}[01]\d[0-3]\d",
        rf"(?:{_DAY}[ -](?:of )?)?{_MONTH}(?: {_DAY})?,?[ -]{_YEAR}",
        rf"{_DAY}[ -](?:of )?{_MONTH}(?:-\d\d)?",
        rf"{_MONTH} {_DAY}",
        rf"(?:Q[1-4]|H[12]|[1-4]Q|FY)[ -]?(?:{_YEAR}|'?\d\d)",
        rf"\d\d?/{_YEAR}",
        rf"{_YEAR}(?:[-/]\d\d|[ -]?[QH][1-4]|s)?",
    ]
)
# The lookahead, for a first character of any date, only saves time.
_DATE = re.compile(rf"(?=[\dadfhjmnoqs])(?<![\w$€£])(?<!\d[.,])(?:{_FORMS})(?![A-Za-z\d%]|[.,]\d)", re.IGNORECASE)
# A cheap first look, since most replies hold no date.
_MAY_HOLD_DATE = re.compile(r"\d(?:\d\d\d|[-/.]\d\d?[-/.]|[a-zA-Z]|[ -][a-zA-Z])|[a-zA-Z][.]?[ '-]?\d")


@lru_cache(maxsize=4096)
def date_spans(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in _DATE.finditer(text)] if _MAY_HOLD_DATE.search(text) else []


def without_dates(text: str, instead: str) -> str:
    return _DATE.sub(instead, text) if _MAY_HOLD_DATE.search(text) else text


def all_without_dates(texts: pa.Array, instead: str) -> pa.Array:
    """Return `without_dates` of each text. Arrow's much faster search first rules out those that can hold no date."""
    may_hold_one = pc.match_substring_regex(texts, rf"\b(?:{_FORMS})|[^\x00-\x7f]", ignore_case=True)
    undated = [without_dates(text, instead) for text in texts.filter(may_hold_one).to_pylist()]
    return pc.replace_with_mask(texts, may_hold_one, pa.array(undated, texts.type))
