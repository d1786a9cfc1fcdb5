"""Answers that come from the user's own file, with no prompt and no call."""

import datetime as dt
import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from recall_pipeline.asking.answer_table import STATUS
from recall_pipeline.backends.protocol import Abilities
from recall_pipeline.study.models import LIVE_ONLY, Model

log = logging.getLogger(__name__)
ABILITIES = Abilities("none", "its answers are imported")


def with_stated_cutoff(model: Model, stated: dt.date | None, live_only: bool = False) -> Model:
    """Return the model with its cutoff: the study's if it gives one, else the file's, else the registry's."""
    if live_only:
        return replace(model, cutoff_basis=LIVE_ONLY, live_only=True, redirected=False, released=None)
    if stated and not model.stated:
        return replace(model, cutoff=stated, cutoff_basis="its file of answers", redirected=False, released=None)
    if model.redirected:
        log.warning(
            "%s: this name now leads to a newer model, so it gets that model's cutoff, %s. If the answers were "
            "recorded before the change, give the older model's in a `cutoff` column, with --cutoff, or in the study.",
            model.id,
            model.cutoff,
        )
    return model


def as_answers(lines: pd.DataFrame) -> pd.DataFrame:
    """Return imported lines with the columns of a table of answers."""
    problem_codes = np.where(lines["signal"].isna(), np.int8(0), np.int8(-1))  # A code of -1 is no category.
    return lines.assign(
        direction=np.sign(lines["signal"]),
        confidence=np.nan,
        problem=pd.Categorical.from_codes(problem_codes, ["the signal is blank"]),
        reply=pd.Series(index=lines.index, dtype="str"),
        status=pd.Series("replied", lines.index, STATUS),
        cites_web=False,
        cost_usd=np.nan,
    )
