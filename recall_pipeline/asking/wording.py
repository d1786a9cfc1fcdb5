"""Word a table of questions for one backend, and group them into its requests."""

import datetime as dt
from collections import defaultdict
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from recall_pipeline.asking.questions import CHOICES
from recall_pipeline.backends.protocol import Ask, Backend, Form
from recall_pipeline.tables.zones import entries_in_utc

# The columns that say what is asked. Their hash is the stored column `question`.
_WORDING = ["prompt", "text", "answers", "tokens", "form"]


class QuestionGroup(NamedTuple):
    """Questions that a backend can be asked together, with each one's scored text and hash."""

    ask: Ask
    texts: list[str]
    hashes: np.ndarray


def in_template(questions: pd.DataFrame, template: str | None) -> pd.DataFrame:
    """Return the questions in a model's template, of which only the user's prompt is scored.

    The tests of memory keep their own wording.
    """
    if not template:
        return questions
    is_forecast = ~questions["arm"].isin(["recall", *CHOICES])
    prompts = questions["prompt"]
    return questions.assign(
        prompt=prompts.mask(is_forecast, [template.format(prompt=prompt) for prompt in prompts.tolist()]),
        text=questions["text"].mask(is_forecast & (questions["text"] == ""), prompts),
    )


def _moments(questions: pd.DataFrame, timezone: str) -> np.ndarray:
    """Return when each question is asked, in UTC, or NaT if it has no date or hides it."""
    deadlines = questions["deadline"].fillna(pd.Timestamp.max.floor("s"))
    return entries_in_utc(questions.assign(deadline=deadlines), timezone)


def as_asked(questions: pd.DataFrame, backend: Backend) -> pd.DataFrame:
    """Return the questions as this model is asked them, with the hash of each in `question`."""
    questions = in_template(questions, backend.prompt_template)
    wording = _WORDING
    if backend.timezone:
        # The same prompt at another moment is another question.
        questions = questions.assign(as_of=_moments(questions, backend.timezone))
        wording = [*_WORDING, "as_of"]
    return questions.assign(question=pd.util.hash_pandas_object(questions[wording], index=False, categorize=False))


def moments_for(
    backend: Backend, hashed: pd.DataFrame, positions: list[int] | slice
) -> list[dt.datetime | None] | None:
    """Return the moments of these questions, if the backend takes them."""
    if not backend.timezone:
        return None
    codes, distinct = pd.factorize(hashed["as_of"].to_numpy()[positions])
    zoned = pd.DatetimeIndex(distinct, tz="UTC").tz_convert(ZoneInfo(backend.timezone))
    moments = [*zoned.to_pydatetime(), None]  # A blank has the code -1.
    return [moments[code] for code in codes.tolist()]


def grouped(hashed: pd.DataFrame, backend: Backend) -> list[QuestionGroup]:
    """Return each distinct question, grouped by what it needs of the backend."""
    hashes = hashed["question"].to_numpy()
    prompts, texts, answers, tokens, forms = (hashed[name].tolist() for name in _WORDING)
    # The table has one name for both, which is in its stored hashes, but only a forecast is given on a scale.
    forms = [
        "past direction" if arm == "recall" and form == "direction" else form
        for arm, form in zip(hashed["arm"].tolist(), forms, strict=True)
    ]
    _, first_positions = np.unique(hashes, return_index=True)
    # Not pandas' groupby, whose overhead would slow Guard on a single prompt.
    groups: dict[tuple[bool, bool, Form], list[int]] = defaultdict(list)
    for position in np.sort(first_positions).tolist():
        groups[answers[position], tokens[position], forms[position]].append(position)
    question_groups = []
    for needs, positions in groups.items():
        ask = Ask([prompts[n] for n in positions], *needs, moments_for(backend, hashed, positions))
        question_groups.append(QuestionGroup(ask, [texts[n] for n in positions], hashes[positions]))
    return question_groups
