"""Each model's best and worst bets, since a leak is often plain to the eye."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recall_pipeline.analysis.blend import CleanSignal
from recall_pipeline.metrics.figures import FEWEST_BETS
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.results.analysis import clean_signal
from recall_pipeline.stats.periods import ALWAYS

BETS_SHOWN, CHARACTERS_SHOWN = 3, 1500


@dataclass(frozen=True)
class QuotedBet:
    """`outcome` is the row's direction. The returns are None where they are not known."""

    date: dt.date | None
    subject: str
    signal: float
    outcome: int
    stated_return: float | None
    tradable_return: float | None
    prompt: str
    reply: str


@dataclass(frozen=True)
class QuotedBets:
    """They are among its clean rows if `are_clean`, and otherwise among all."""

    best: list[QuotedBet]
    worst: list[QuotedBet]
    are_clean: bool


def shortened(text: str) -> str:
    half = CHARACTERS_SHOWN // 2
    return text if len(text) <= CHARACTERS_SHOWN else f"{text[:half]} […] {text[-half:]}"


def _gains(signal: CleanSignal) -> np.ndarray:
    """Return each row's gain, or 0 for a row outside the period.

    With returns, that is its bet's profit, which in cross-sections is beyond their mean return. Without, it is the
    signal times the direction.
    """
    backtest, panel = signal.backtest, signal.backtest.panel
    if not panel.has_returns:
        return np.where(signal.answered, backtest.signal * panel.directions, 0)
    bets, returns = panel.bets, panel.bets.returns
    if backtest.is_across_subjects():
        means = bets.timeline.moment_means(returns)[bets.timeline.steps]
        returns = returns - np.where(bets.wide_moments[bets.timeline.steps], means, 0)
    profits = np.nan_to_num(backtest.weights() * returns)
    if panel.bet_of_row is None:
        return np.where(signal.answered, profits, 0)
    # Of the rows that share a bet, the one with the strongest signal stands for it.
    answered = np.flatnonzero(signal.answered)
    strongest = pd.Series(np.abs(backtest.signal[answered]), answered).groupby(panel.bet_of_row[answered]).idxmax()
    gains = np.zeros(len(panel))
    gains[strongest.to_numpy(int)] = profits[strongest.index.to_numpy(int)]
    return gains


def _largest(gains: np.ndarray) -> list[int]:
    return [row for row in pd.Series(gains).nlargest(BETS_SHOWN).index if gains[row] > 0]


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def quoted_bets(entry: RankingEntry, rows: pd.DataFrame, texts_of: Callable[[list[int]], pd.DataFrame]) -> QuotedBets:
    """Return the bets that gained and lost most. `texts_of` gives the `quotable` rows at some positions."""
    signal = clean_signal(entry)
    are_clean = bool(np.count_nonzero(signal.answered) >= FEWEST_BETS)
    signal = signal if are_clean else CleanSignal(entry.backtest, ALWAYS)
    if not signal.answered.any():
        return QuotedBets([], [], are_clean)
    gains = _gains(signal)
    best, worst = _largest(gains), _largest(-gains)
    if not best and not worst:
        return QuotedBets([], [], are_clean)
    texts = texts_of(best + worst)

    def quoted(number: int) -> QuotedBet:
        row, said = rows.iloc[number], float(signal.backtest.signal[number])
        record = texts.loc[number]
        # A live answer stands, even if the stored reply is a later one that says something else.
        has_reply = np.isclose(record["signal"], said)
        return QuotedBet(
            date=None if pd.isna(row["date"]) else row["date"].date(),
            subject=row["subject"],
            signal=said,
            outcome=int(row["target_direction"]),
            stated_return=_number(row["return"]),
            tradable_return=_number(row["tradable_return"]),
            prompt=shortened(record["prompt"]),
            reply=shortened(record["reply"]) if has_reply else "",
        )

    return QuotedBets([quoted(number) for number in best], [quoted(number) for number in worst], are_clean)
