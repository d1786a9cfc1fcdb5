"""Where a text spells a date."""

import re
from functools import lru_cache

_YEAR = r"(?:19|20)\d\d"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May|MAY)|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DATE = re.compile(
    # The lookahead, for a first character of any date, only saves time.
    rf"""(?=[\dadfhjmnoqs])(?<![\w$€£])(?<!\d[.,])(?:
        {_YEAR}[-/.]\d\d?[-/.]\d\d?(?:[T ]\d\d:\d\d(?::\d\d)?Z?)?
      | \d\d?[-/.]\d\d?[-/.](?:{_YEAR}|\d\d)
      | {_YEAR}[01]\d[0-3]\d
      | (?:{_DAY}[ -](?:of\ )?)?{_MONTH}(?:\ {_DAY})?,?[ -]{_YEAR}
      | {_DAY}[ -](?:of\ )?{_MONTH}(?:-\d\d)?
      | {_MONTH}\ {_DAY}
      | (?:Q[1-4]|H[12]|[1-4]Q|FY)[ -]?(?:{_YEAR}|'?\d\d)
      | \d\d?/{_YEAR}
      | {_YEAR}(?:[-/]\d\d|[ -]?[QH][1-4]|s)?
    )(?![A-Za-z\d%]|[.,]\d)""",
    re.IGNORECASE | re.VERBOSE,
)
# A cheap first look, since most replies hold no date.
_MAY_HOLD_DATE = re.compile(r"\d(?:\d\d\d|[-/.]\d\d?[-/.]|[a-zA-Z]|[ -][a-zA-Z])|[a-zA-Z][.]?[ '-]?\d")


@lru_cache(maxsize=4096)
def date_spans(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in _DATE.finditer(text)] if _MAY_HOLD_DATE.search(text) else []


def without_dates(text: str, instead: str) -> str:
    return _DATE.sub(instead, text) if _MAY_HOLD_DATE.search(text) else text
