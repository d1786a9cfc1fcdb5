"""Every question about the rows, as one long table. An arm is one kind of question: forecast, recall or masked."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from recall_pipeline.asking.masks import mask
from recall_pipeline.rows.sampling import sampling_keys
from recall_pipeline.study.settings import DEFAULT_RECALL_QUESTION, Masked, Recall

# The arms that check a mask, by what they ask a model to pick.
CHOICES = {"masked-subject": "subject", "masked-year": "year"}
# A Python model's `as_of` comes from these and the date. They are blank where a question hides its date.
_MOMENTS = ["entry_time", "deadline"]
COLUMNS = ["arm", "row_id", "date", "prompt", "text", "form", "answers", "tokens", "truth", *_MOMENTS]
_NO_MOMENT = np.datetime64("NaT", "s")
# All that a question is worded from. None of them holds an outcome.
_QUESTION_COLUMNS = ["row_id", "date", "outcome_date", "subject", "prompt", "masked_prompt", "text", *_MOMENTS]
_MASKED_ROWS_TO_SCORE = 400
_SAME_DAY_QUESTION = "On {date}, {subject} went"


def questions(rows: pd.DataFrame, recall: Recall, masked: Masked | None) -> pd.DataFrame:
    """Return the questions of every arm, for the rows that have a prompt."""
    rows = rows[rows["prompt"] != ""].reset_index(drop=True)
    question_rows = rows[_QUESTION_COLUMNS]
    recall_rows = _with_recall_prompts(question_rows, recall)
    recall_form = _recall_form(rows, recall_rows.index)

    arms = [as_questions("forecast", question_rows), as_questions("recall", recall_rows, recall_form, tokens=False)]
    if masked and len(question_rows):
        arms += _masked_arms(question_rows, masked)
    return pd.concat(arms, ignore_index=True)


def _recall_form(rows: pd.DataFrame, recalled: pd.Index) -> str:
    """Ask for the size of a move if any of the recalled rows has a return, and otherwise for its direction.

    Nothing else in this module looks at an outcome, and this looks only at whether there is one.
    """
    has_returns = rows.loc[recalled, "return"].notna().any()
    return "size" if has_returns else "direction"


def as_questions(
    arm: str, rows: pd.DataFrame, form: str = "direction", answers: bool = True, tokens: bool | pd.Series = True
) -> pd.DataFrame:
    """Return the rows' prompts as questions of one arm. A column `truth` has the right answer to a choice."""
    added = {"arm": arm, "form": form, "answers": answers, "tokens": tokens, "truth": rows.get("truth", 0)}
    added |= {name: rows.get(name, _NO_MOMENT) for name in _MOMENTS}
    # Built in one step, since adding columns one by one would slow Guard on a single prompt.
    return pd.DataFrame({name: added[name] if name in added else rows[name] for name in COLUMNS}, rows.index)


def _recall_wording(template: str, date: np.datetime64, days: float) -> Callable[..., str]:
    """Return a function of `subject` that asks about the `days` that a label covers, which may be NaN."""
    if days == 0 and template == DEFAULT_RECALL_QUESTION:
        return partial(_SAME_DAY_QUESTION.format, date=str(date))
    if days in (0, 1):
        period = "day"
    elif days > 1:
        period = f"{days:.0f} days"
    else:
        period = "period"
    if days == 0 and "{period}" in template:
        date = date - 1  # The template asks about the period after its date.
    return partial(template.format, date=str(date), period=period)


def _with_recall_prompts(rows: pd.DataFrame, recall: Recall) -> pd.DataFrame:
    """Return the first row of each distinct recall question, with that as its prompt. A model is asked only some."""
    rows = rows[(rows["subject"] != "") & rows["date"].notna()]
    if recall.max_rows <= 0:
        rows = rows.head(0)
    dates = rows["date"].to_numpy("datetime64[D]")
    spans = (rows["outcome_date"] - rows["date"]).dt.days
    # Many rows share a date and a span, and each such pair is worded once.
    pairs = spans.groupby([dates, spans], dropna=False).ngroup().to_numpy()
    _, first_rows = np.unique(pairs, return_index=True)
    wordings = [_recall_wording(recall.question, dates[row], spans.iloc[row]) for row in first_rows]
    prompts = [
        wordings[pair](subject=subject) for subject, pair in zip(rows["subject"].tolist(), pairs.tolist(), strict=True)
    ]
    return rows.assign(prompt=pd.array(prompts, "str"), text="").drop_duplicates("prompt")


def _choice(arm: str, masked: pd.DataFrame, names: pd.Series) -> pd.DataFrame:
    """Return questions that ask which of two names a masked prompt is about: its own, or another row's.

    The other name and the order of the two are drawn, so that neither a common name nor a favourite letter helps.
    """
    draws = sampling_keys(masked["prompt"] + arm).to_numpy()
    options, counts = np.unique(names.to_numpy(str), return_counts=True)
    prompts, truths, dates = [], [], []
    for prompt, name, date, draw in zip(masked["prompt"], names, masked["date"], draws, strict=True):
        cumulative = np.cumsum(np.where(options == name, 0, counts))
        second_draw = draw * 2 % 1  # Independent of which half `draw` is in, which decides the order.
        other = options[np.searchsorted(cumulative, second_draw * cumulative[-1], "right") % len(options)]
        first, second = (name, other) if draw < 0.5 else (other, name)
        prompts.append(f"{prompt}\n\nWhich {CHOICES[arm]} is the text above about? A) {first} B) {second}\nAnswer:")
        truths.append(1 if draw < 0.5 else -1)
        # A model could rule out a year that it has never heard of.
        dates.append(max(date, pd.Timestamp(f"{other}-01-01")) if arm == "masked-year" else date)
    asked = masked.assign(prompt=prompts, text="", truth=truths, date=pd.array(dates, masked["date"].dtype))
    if len(options) < 2:
        asked = asked.head(0)
    return as_questions(arm, asked, "choice", tokens=False)


def _masked_arms(rows: pd.DataFrame, settings: Masked) -> list[pd.DataFrame]:
    """Return the masked forecasts, and for a sample of them the choices that test whether the mask works."""
    masked = mask(rows, settings.aliases).drop(columns=_MOMENTS)
    sample = masked.loc[sampling_keys(rows["prompt"]).nsmallest(_MASKED_ROWS_TO_SCORE).index]
    arms = [as_questions("masked", masked, tokens=masked.index.isin(sample.index))]
    dated = sample[sample["date"].notna()]
    if len(dated):
        arms.append(_choice("masked-year", dated, dated["date"].dt.year.astype(str)))
    named = dated[dated["subject"] != ""]
    if len(named):
        arms.append(_choice("masked-subject", named, named["subject"]))
    return arms
