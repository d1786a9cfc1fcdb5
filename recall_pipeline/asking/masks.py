"""Hide what identifies a row: its subject, that subject's other names, and dates."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache

import pandas as pd

from recall_pipeline.tables.date_words import without_dates
from recall_pipeline.tables.subjects import subject_key

HIDDEN_SUBJECT, HIDDEN_DATE = "X", "[date]"
# Up to this long, a name in capitals may also be a word, such as ALL or NOW, so its case must match.
_LONGEST_TICKER = 5


def _spelled(name: str) -> str:
    words = r"\s+".join(map(re.escape, name.split()))
    return words if len(name) <= _LONGEST_TICKER and name.isupper() else f"(?i:{words})"


def _ways_to_write(name: str) -> list[str]:
    """Return the name with its accents joined or apart, in plain letters, and without a final full stop.

    An initial such as "A." keeps its full stop, or it would be an ordinary word.
    """
    forms = [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD", "NFKC"))]
    return list(dict.fromkeys([*forms, *(form.rstrip(".") for form in forms if len(form) > 2)]))


def mask(rows: pd.DataFrame, aliases: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Return the rows with `prompt` and `text` masked. A row's own `masked_prompt` replaces its prompt first."""
    others: dict[str, list[str]] = {}
    for subject, names in aliases.items():
        others.setdefault(subject_key(subject), []).extend(names)

    @cache
    def pattern(subject: str) -> re.Pattern[str]:
        written = [way for name in [subject, *others.get(subject_key(subject), ())] for way in _ways_to_write(name)]
        names = sorted(filter(str.strip, written), key=len, reverse=True)
        # Scripts that put no space between words have no boundary to look for.
        return re.compile(rf"(?<![A-Za-z\d])(?:{'|'.join(map(_spelled, names)) or '(?!)'})(?![A-Za-z\d])")

    def hidden(text: str, subject: str) -> str:
        if not text:
            return ""
        return without_dates(pattern(subject).sub(HIDDEN_SUBJECT, text), HIDDEN_DATE)

    subjects = rows["subject"].tolist()
    given = rows["masked_prompt"].where(rows["masked_prompt"] != "", rows["prompt"])
    prompts = list(map(hidden, given.tolist(), subjects))
    texts = list(map(hidden, rows["text"].tolist(), subjects))
    return rows.assign(
        prompt=prompts, text=[text if text in prompt else "" for text, prompt in zip(texts, prompts, strict=True)]
    )
