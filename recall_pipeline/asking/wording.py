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

# The multiplier, its increment and the two offsets of the hash of a tuple in CPython before 3.8, which pandas uses.
_MULTIPLIER, _INCREMENT, _FIRST_OFFSET, _LAST_OFFSET = 1000003, 82520, 0x345678, 97531


class QuestionGroup(NamedTuple):
    """Questions that a backend can be asked together, with each one's scored text and hash."""

    ask: Ask
    texts: list[str]
    hashes: np.ndarray


def _hashes(column: pd.Series, repeats: bool = False) -> np.ndarray:
    return pd.util.hash_pandas_object(column, index=False, categorize=repeats).to_numpy()


def _combined(columns: list[np.ndarray]) -> np.ndarray:
    """Return the hashes that `hash_pandas_object` gives a table's lines, from those of its columns."""
    combined, multiplier = np.full(len(columns[0]), _FIRST_OFFSET, np.uint64), _MULTIPLIER
    for position, column in enumerate(columns):
        combined = (combined ^ column) * np.uint64(multiplier)
        multiplier += _INCREMENT + 2 * (len(columns) - position)
    return combined + np.uint64(_LAST_OFFSET)


def with_text_hashes(questions: pd.DataFrame) -> pd.DataFrame:
    """Return the questions with a hash of each of their texts. That is slow, so a study does it once for all models."""
    return questions.assign(
        prompt_hash=_hashes(questions["prompt"]),
        text_hash=_hashes(questions["text"], repeats=True),
        form_hash=_hashes(questions["form"], repeats=True),
    )


def _takes_template(questions: pd.DataFrame) -> np.ndarray:
    """Return a mask of the questions that go in a model's template. The tests of memory keep their own wording."""
    return ~questions["arm"].isin(["recall", *CHOICES]).to_numpy()


def with_template_hashes(questions: pd.DataFrame, template: str | None) -> pd.DataFrame:
    """Take what `with_text_hashes` returns, and change the hashes to those of the texts that `in_template` gives."""
    if not template:
        return questions
    takes_template = _takes_template(questions)
    prompt_hashes = questions["prompt_hash"].to_numpy(copy=True)
    worded = [template.format(prompt=prompt) for prompt in questions["prompt"][takes_template].tolist()]
    prompt_hashes[takes_template] = _hashes(pd.Series(worded, dtype=object))
    is_whole_prompt = takes_template & (questions["text"] == "").to_numpy()
    text_hashes = np.where(is_whole_prompt, questions["prompt_hash"], questions["text_hash"])
    return questions.assign(prompt_hash=prompt_hashes, text_hash=text_hashes)


def in_template(questions: pd.DataFrame, template: str | None) -> tuple[list[str], list[str]]:
    """Return each prompt as the model gets it, and its scored part. Of a template, only the user's prompt is scored."""
    prompts, texts = questions["prompt"].tolist(), questions["text"].tolist()
    if template:
        for position in np.flatnonzero(_takes_template(questions)).tolist():
            texts[position] = texts[position] or prompts[position]
            prompts[position] = template.format(prompt=prompts[position])
    return prompts, texts


def _moments(questions: pd.DataFrame, timezone: str) -> np.ndarray:
    """Return when each question is asked, in UTC, or NaT if it has no date or hides it."""
    deadlines = questions["deadline"].fillna(pd.Timestamp.max.floor("s"))
    return entries_in_utc(questions.assign(deadline=deadlines), timezone)


def question_ids(hashed: pd.DataFrame, tokens: pd.Series) -> np.ndarray:
    """Return the hash of all that says what is asked, which is the stored column `question`."""
    texts = [hashed[name].to_numpy() for name in ("prompt_hash", "text_hash")]
    columns = [*texts, _hashes(hashed["answers"]), _hashes(tokens), hashed["form_hash"].to_numpy()]
    if "as_of" in hashed:  # The same prompt at another moment is another question.
        columns.append(_hashes(hashed["as_of"]))
    return _combined(columns)


def as_asked(questions: pd.DataFrame, backend: Backend) -> pd.DataFrame:
    """Return the questions with the hash of each in `question`, as this model is asked them.

    If they have their texts' hashes already, those must be for this model's template.
    """
    if "prompt_hash" not in questions:
        questions = with_template_hashes(with_text_hashes(questions), backend.prompt_template)
    if backend.timezone:
        questions = questions.assign(as_of=_moments(questions, backend.timezone))
    return questions.assign(question=question_ids(questions, questions["tokens"]))


def _moments_for(backend: Backend, hashed: pd.DataFrame, positions: list[int]) -> list[dt.datetime | None] | None:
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
    prompts, texts = in_template(hashed, backend.prompt_template)
    answers, tokens, forms = (hashed[name].tolist() for name in ("answers", "tokens", "form"))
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
        ask = Ask([prompts[n] for n in positions], *needs, _moments_for(backend, hashed, positions))
        question_groups.append(QuestionGroup(ask, [texts[n] for n in positions], hashes[positions]))
    return question_groups
