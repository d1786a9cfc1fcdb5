"""Which of a study's questions one model is asked."""

import datetime as dt
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from recall_pipeline.asking.questions import CHOICES, as_questions
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.memory.recall_sampling import ask_recall_questions
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.ranking.ranking_entry import Minimums
from recall_pipeline.study.models import Model
from recall_pipeline.study.sources import Source
from recall_pipeline.study.study import Study

_CHOICES_EACH = 40


def fitted_to(source: Source, rows: pd.DataFrame) -> Source:
    """Return the source with the answer words that suit these rows: with or without flat, or yes and no."""
    asked = rows[rows["prompt"] != ""]
    return source.for_rows(bool((asked["target_direction"] == 0).any()), bool(asked["yes_no"].any()))


def with_rows_exposed(model: Model, panel: Panel) -> Model:
    """Return the model, with the last day of the rows as its cutoff if only its live answers are clean."""
    if not model.live_only:
        return model
    timeline = panel.timeline
    return replace(model, cutoff=np.fmax(timeline.resolved_on, timeline.earliest).max().item())


def with_corpora(questions: pd.DataFrame, *corpora: pd.DataFrame) -> pd.DataFrame:
    """Return the questions together with the prompts of the user's own corpora, which are scored but not answered."""
    own = [
        as_questions(arm, part, answers=False)
        for corpus in corpora
        for arm, part in corpus.groupby("arm")
        if arm != "forecast"
    ]
    return pd.concat([questions, *own], ignore_index=True)


def for_reference(questions: pd.DataFrame) -> pd.DataFrame:
    """Return the questions whose prompts are scored, marked as needing no answer."""
    return questions[questions["tokens"]].assign(answers=False)


def minimums(study: Study, panel: Panel, cutoff: dt.date, evidence: str) -> Minimums:
    """Return the fewest clean rows and dates with which a model can be ranked."""
    settings = study.settings
    rows = settings.min_clean_rows
    if evidence != "none" and not settings.oos_control and panel.timeline.exposed(cutoff).any():
        # Its clean rows are its controls, so it needs enough of them for a baseline too.
        rows = max(rows, settings.min_valid)
    return Minimums(rows, settings.min_clean_dates)


def is_worth_scoring(study: Study, panel: Panel, model: Model, evidence: str) -> bool:
    """Return whether the model is asked for forecasts.

    One with too few clean rows is not, unless it is listed and either costs nothing or has corpora to calibrate on.
    """
    is_waiting = minimums(study, panel, model.cutoff, evidence).shortfall(panel.timeline, model.cutoff)
    is_reference = study.reference is not None and study.reference.id == model.id
    if not is_waiting or is_reference:
        return True
    if model.discovered:
        return False
    return not kind_of(model.source).is_billed or bool(study.settings.oos_control)


def ask_in_rounds(
    answer: Callable[[pd.DataFrame], pd.DataFrame],
    questions: pd.DataFrame,
    is_allowed: np.ndarray,
    panel: Panel,
    cutoff: dt.date,
    max_recall_rows: int,
    scored: bool,
) -> pd.DataFrame:
    """Pass a model's questions to `answer`, from those that `is_allowed` marks, and return all that it gave back.

    The questions of recall come in rounds, each chosen from the answers so far. All others go with the first round.
    """
    arm = questions["arm"]
    is_exposed = is_allowed & (questions["date"] <= np.datetime64(cutoff))
    is_choice, is_recall = arm.isin(list(CHOICES)), arm == "recall"
    if scored:
        forecasts = np.flatnonzero(is_allowed & ~is_choice & ~is_recall)
    else:
        forecasts = np.flatnonzero(is_allowed & (arm == "masked"))
        questions = questions.assign(tokens=False)
    choices = np.flatnonzero(is_choice & is_exposed)
    choices = choices[arm.take(choices).to_frame().groupby("arm").cumcount() < _CHOICES_EACH]
    recall = np.flatnonzero(is_allowed & is_recall)
    if not max_recall_rows or (not scored and not is_exposed.any()):
        recall = recall[:0]
    rounds: list[pd.DataFrame] = []

    def ask_round(chosen: np.ndarray) -> np.ndarray:
        others = [] if rounds else [forecasts, choices]
        answers = answer(questions.take(np.concatenate([*others, recall[chosen]])).reset_index(drop=True))
        rounds.append(answers)
        return answers["signal"].tail(len(chosen)).fillna(0).to_numpy()

    rows = questions["row"].to_numpy()[recall]
    sampling_keys = questions["prompt_hash"].to_numpy()[recall] / 2.0**64
    ask_recall_questions(panel, rows, sampling_keys, cutoff, max_recall_rows, ask_round)
    return pd.concat(rounds, ignore_index=True)
