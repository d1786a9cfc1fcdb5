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
from scipy.special import ndtri

from recall_pipeline.metrics.panel import Panel
from recall_pipeline.stats.estimates import ALPHA
from recall_pipeline.stats.ranks import centred, centred_ranks, unit_scale

# As in "closed higher on the news", and not in "sees higher margins".
_AS_AN_ADVERB = r"(?:\b\s*(?:[^\w\s]|$)|\s+(?:on|after|as|in|by|at|with|and|for|to|today|this|again)\b)"
# Only words that report a move. Those that judge the news, such as "beats", may honestly predict one.
_UP = (
    r"soar\w*|surg(?:e|es|ed|ing)|jump(?:s|ed|ing)?|rall(?:y|ies|ied|ying)|spik(?:e|es|ed|ing)|climb\w*|"
    r"gain(?:s|ed|ing|ers?)?|ris(?:e|es|en|ing)|rose|(?:sky)?rocket(?:s|ed|ing)|leap(?:s|t|ed|ing)|"
    rf"pop(?:s|ped|ping)|rebound\w*|higher{_AS_AN_ADVERB}|up \d+|new highs?"
)
_DOWN = (
    r"plung\w*|plummet\w*|tumbl(?:e|es|ed|ing)|sink(?:s|ing)?|sank|slump\w*|slid(?:e|es|ing)?|"
    r"drop(?:s|ped|ping)?|fall(?:s|en|ing)?|fell|crash(?:es|ed|ing)?|div(?:es|ed|ing)|tank(?:s|ed|ing)|"
    rf"slip(?:s|ped|ping)|declin(?:e|es|ed|ing|ers?)|sell-?off|lower{_AS_AN_ADVERB}|down \d+|new lows?"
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
    counts = pc.count_substring_regex(prompts, rf"\b(?:{words})(?:\b|\s|$)", ignore_case=True).to_numpy()
    return counts - counts.min()


def first_word(prompt: str, direction: float) -> int:
    """Return the position of the prompt's first word of movement in this direction, or 0."""
    found = re.search(rf"\b(?:{_UP if direction > 0 else _DOWN})\b", prompt, re.IGNORECASE)
    return found.start() if found else 0


@dataclass(frozen=True)
class _Previous:
    """`rows` has the position of the same subject's row that ended just before each row began, or -1 if there is none.

    With `leave_gaps`, the price can move between the two, as it does overnight between rows from open to close.
    """

    rows: np.ndarray
    leave_gaps: bool

    @classmethod
    def of(cls, panel: Panel) -> "_Previous":
        timeline = panel.timeline
        # Rows with no subject that share their dates are not one series.
        is_unnamed = panel.subjects == 0
        is_series = ~is_unnamed | (np.bincount(timeline.steps, is_unnamed).max() <= 1)
        rows = np.flatnonzero(timeline.dated & is_series)
        entries = pd.DataFrame({"row": rows, "subject": panel.subjects[rows], "time": timeline.entries[rows]})
        ends = np.maximum(timeline.held_until[rows], timeline.entries[rows] + 1)
        exits = pd.DataFrame({"previous": rows, "subject": panel.subjects[rows], "time": ends, "exit": ends})
        pairs = pd.merge_asof(
            entries.sort_values("time"),
            exits.sort_values("time"),
            on="time",
            by="subject",
            tolerance=pd.Timedelta(_LONGEST_BREAK),
        ).dropna()
        # Where rows are sparse, the last one may have ended days before the move that a text describes.
        days = np.busday_count(pairs["exit"].to_numpy("M8[D]"), pairs["time"].to_numpy("M8[D]"))
        usual_days = 1 if 2 * np.count_nonzero(days == 1) > len(days) else 0
        pairs = pairs[days <= usual_days]
        previous = np.full(len(panel), -1)
        previous[pairs["row"]] = pairs["previous"]
        return cls(previous, bool((pairs["time"] > pairs["exit"]).mean() > 0.5))


def _scores(values: np.ndarray) -> np.ndarray:
    """Return van der Waerden's normal scores of the ranks, scaled so that the mean of a product is a correlation.

    They weigh large moves more than plain ranks do, and large moves are those that texts describe.
    """
    scores = ndtri(0.5 + centred_ranks(values, np.zeros(len(values), int)) / (len(values) + 1))
    return unit_scale(scores - scores.mean())


def _with_previous_move(
    panel: Panel, rows: np.ndarray, tone: np.ndarray, moves: np.ndarray, previous: _Previous
) -> np.ndarray | None:
    """Return terms whose mean is the correlation of tone and the move before the row, or None if that is unknown."""
    is_known = previous.rows[rows] >= 0
    if is_known.mean() < 0.5:
        return None
    terms = np.zeros(len(rows))
    terms[is_known] = _scores(tone[is_known]) * _scores(moves[previous.rows[rows[is_known]]]) / is_known.mean()
    if previous.leave_gaps and panel.timeline.dependence.mean(terms, rows).p_positive >= ALPHA:
        return None  # The texts may describe the gaps, which no row shows.
    return terms


def _test(
    panel: Panel, rows: np.ndarray, tone: np.ndarray, moves: np.ndarray, previous: _Previous
) -> WordsOfMovement | None:
    """Return the correlations if the tone follows these rows' own moves more than an honest drift could."""
    own = _scores(tone) * _scores(moves[rows])
    before = _with_previous_move(panel, rows, tone, moves, previous)
    if before is None:
        excess = own - _HONEST_DRIFT  # A text may describe its move perfectly.
    elif own.mean() <= _SHARE_OF_PREVIOUS * before.mean():
        return None
    else:
        excess = own - _HONEST_DRIFT * before if before.mean() > 0 else own
    if panel.timeline.dependence.mean(excess, rows).p_positive >= _LEVEL:
        return None
    best_first = rows[np.argsort(-own, kind="stable")]
    return WordsOfMovement(float(own.mean()), None if before is None else float(before.mean()), best_first)


def words_of_own_move(panel: Panel, rows: np.ndarray, prompts: pa.Array) -> WordsOfMovement | None:
    """Return the evidence that these rows' `prompts` describe their own moves, or None if there is none.

    A prompt's tone is its number of rising words less its number of falling ones. The test is of the rank
    correlation of tone and move, less a fifth of that with the previous move, with errors clustered in time. Where
    subjects share a date, each one's move against the others is tested first, and then the move that they share.
    """
    ups, downs = _count(prompts, _UP), _count(prompts, _DOWN)
    has_word = ups + downs > 0
    if panel.yes_no or has_word.sum() < _FEWEST_ROWS:  # "Will it fall?" tells nothing of what happened.
        return None
    steps, outcomes = panel.timeline.steps, panel.outcomes
    shared = np.where(panel.wide_moments[steps], outcomes - centred(outcomes, steps), 0.0)
    previous = _Previous.of(panel)
    for moves in (outcomes - shared, shared):
        if found := _test(panel, rows[has_word], (ups - downs)[has_word].astype(float), moves, previous):
            return found
    return None
