"""Whether the prompts' words of movement, such as "soared", describe the row's own move and not an earlier one.

Honest news follows the move before it, and the price may then drift a little further. Leaked news follows the row's
own move more closely than such a drift explains.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.ranks import centred, centred_ranks, unit_scale

# Only words that report a move. Those that judge the news, such as "beats", may honestly predict one.
_UP = (
    r"soar\w*|surg(?:e|es|ed|ing)|jump(?:s|ed|ing)?|rall(?:y|ies|ied|ying)|spik(?:e|es|ed|ing)|climb\w*|"
    r"gain(?:s|ed|ing|ers?)?|ris(?:e|es|en|ing)|rose|(?:sky)?rocket(?:s|ed|ing)|leap(?:s|t|ed|ing)|"
    r"pop(?:s|ped|ping)|rebound\w*|higher|up \d+|new highs?"
)
_DOWN = (
    r"plung\w*|plummet\w*|tumbl(?:e|es|ed|ing)|sink(?:s|ing)?|sank|slump\w*|slid(?:e|es|ing)?|"
    r"drop(?:s|ped|ping)?|fall(?:s|en|ing)?|fell|crash(?:es|ed|ing)?|div(?:es|ed|ing)|tank(?:s|ed|ing)|"
    r"slip(?:s|ped|ping)|declin(?:e|es|ed|ing|ers?)|sell-?off|lower|down \d+|new lows?"
)
# An honest drift is at most this share of the move that a text describes.
_HONEST_DRIFT = 0.2
# A leak must also reach this share of the correlation with the previous move, which spares a larger drift.
_SHARE_OF_PREVIOUS = 0.5
# The one-sided level of each of the two tests: of a subject's own move, and of the move that subjects share.
_LEVEL = 0.003
_FEWEST_ROWS = 30
# An exit and the next entry may lie this far apart, as over a long weekend, and still follow each other.
_LONGEST_BREAK = np.timedelta64(5, "D")


@dataclass(frozen=True)
class WordsOfMovement:
    """Rank correlations of the prompts' tone with the row's `own` move and the `previous` one, if that is known.

    `rows` has the positions of the rows with a word of movement, with those that fit their own move best first.
    """

    own: float
    previous: float | None
    rows: np.ndarray


def _count(prompts: pa.Array, words: str) -> np.ndarray:
    """Return how many of these words each prompt has, beyond those that all have in a shared instruction."""
    counts = pc.count_substring_regex(prompts, rf"\b(?:{words})\b", ignore_case=True).to_numpy()
    return counts - counts.min()


def first_word(prompt: str, direction: float) -> int:
    """Return the position of the prompt's first word of movement in this direction, or 0."""
    found = re.search(rf"\b(?:{_UP if direction > 0 else _DOWN})\b", prompt, re.IGNORECASE)
    return found.start() if found else 0


def _previous_rows(panel: Panel) -> np.ndarray:
    """Return the position of the same subject's row that ended just before each row began, or -1 if there is none."""
    timeline = panel.timeline
    rows = np.flatnonzero(timeline.dated)
    entries = pd.DataFrame({"row": rows, "subject": panel.subjects[rows], "time": timeline.entries[rows]})
    exits = entries.assign(time=np.maximum(timeline.held_until[rows], timeline.entries[rows] + 1))
    pairs = pd.merge_asof(
        entries.sort_values("time"),
        exits.sort_values("time").assign(previous=lambda table: table["row"], exit=lambda table: table["time"]),
        on="time",
        by="subject",
        suffixes=("", "_before"),
        tolerance=pd.Timedelta(_LONGEST_BREAK),
    ).dropna()
    # Where rows are sparse, the last one may have ended days before the move that a text describes.
    days = np.busday_count(pairs["exit"].to_numpy("M8[D]"), pairs["time"].to_numpy("M8[D]"))
    pairs = pairs[days <= _usual_break(days)]
    previous = np.full(len(panel), -1)
    previous[pairs["row"]] = pairs["previous"]
    return previous


def _usual_break(days: np.ndarray) -> int:
    """Return 1 for rows from open to close, whose previous row ends the day before, and otherwise 0."""
    return 1 if len(days) and np.mean(days == 1) > 0.5 else 0


def _scores(values: np.ndarray) -> np.ndarray:
    """Return ranks with a mean of 0 and a mean square of 1, so that the mean of a product is Spearman's rho."""
    return unit_scale(centred_ranks(values, np.zeros(len(values), int)))


def _test(
    panel: Panel, rows: np.ndarray, tone: np.ndarray, moves: np.ndarray, previous_rows: np.ndarray
) -> WordsOfMovement | None:
    """Return the correlations if the tone follows these rows' own moves more than an honest drift could."""
    own = _scores(tone) * _scores(moves[rows])
    has_previous = previous_rows[rows] >= 0
    previous = None
    # With no previous move to compare with, a text may describe its move perfectly.
    allowed: np.ndarray | float = _HONEST_DRIFT
    if has_previous.mean() >= 0.5:
        terms = np.zeros(len(rows))
        terms[has_previous] = _scores(tone[has_previous]) * _scores(moves[previous_rows[rows[has_previous]]])
        previous = float(terms[has_previous].mean())
        allowed = _HONEST_DRIFT * terms / has_previous.mean() if previous > 0 else 0.0
        if own.mean() <= _SHARE_OF_PREVIOUS * previous:
            return None
    if panel.timeline.dependence.mean(own - allowed, rows).p_positive >= _LEVEL:
        return None
    return WordsOfMovement(float(own.mean()), previous, rows[np.argsort(-own, kind="stable")])


def words_of_own_move(panel: Panel, rows: np.ndarray, prompts: pa.Array) -> WordsOfMovement | None:
    """Return the evidence that these rows' `prompts` describe their own moves, or None if there is none.

    A prompt's tone is its number of rising words less its number of falling ones. The test is of Spearman's
    correlation of tone and move, less a fifth of that with the previous move, with errors clustered in time. Where
    subjects share a date, each one's move against the others is tested first, and then the move that they share.
    """
    ups, downs = _count(prompts, _UP), _count(prompts, _DOWN)
    has_word = ups + downs > 0
    if panel.yes_no or has_word.sum() < _FEWEST_ROWS:  # "Will it fall?" tells nothing of what happened.
        return None
    steps, outcomes = panel.timeline.steps, panel.outcomes
    shared = np.where(panel.wide_moments[steps], outcomes - centred(outcomes, steps), 0.0)
    previous_rows = _previous_rows(panel)
    for moves in (outcomes - shared, shared):
        if found := _test(panel, rows[has_word], (ups - downs)[has_word].astype(float), moves, previous_rows):
            return found
    return None
