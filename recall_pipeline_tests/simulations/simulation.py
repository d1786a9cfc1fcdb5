"""Simulated studies, in which the truth about every model is known."""

import datetime as dt
from dataclasses import dataclass

import numpy as np

from recall_pipeline.memory.cutoff import find_cutoff
from recall_pipeline.memory.findings import FORECASTER
from recall_pipeline.memory.inflation import ModelSignal
from recall_pipeline.memory.masking import check_mask
from recall_pipeline.memory.recall_sampling import ask_recall_questions
from recall_pipeline.memory.verdict import find_signs
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.mia.link import Evaluated, link_test
from recall_pipeline.ranking.judge import Judgement, judge
from recall_pipeline.ranking.leaderboard import OtherTrials
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.stats.timeline import Timeline

FIRST_DAY = np.datetime64("2000-01-07")
RECALL_ROWS = 200
# The share of a model's errors that it has in common with the other models.
SHARED_ERROR = 0.3
# Spearman's correlation among 50 normal pairs is 0.94 of Pearson's.
SPEARMAN_TO_PEARSON = 0.94


@dataclass(frozen=True)
class Design:
    """`market` is the share of a move's variance that all subjects have in common. `drift` is in deviations a date.

    Before `easier_until`, everyone with skill has `easier_by` more correlation with the moves.
    """

    dates: int = 500
    subjects: int = 1
    days_apart: int = 7
    market: float = 1.0
    drift: float = 0.0
    season: float = 0.0
    horizon: int = 1
    fat_tails: bool = False
    outcome_dates: bool = True
    returns: bool = True
    named: bool = True
    easier_until: int = 0
    easier_by: float = 0.0
    forecaster_skill: float = 0.15


class World:
    def __init__(self, design: Design, seed: int) -> None:
        self.design, self.random = design, np.random.default_rng(seed)
        self.step = np.repeat(np.arange(design.dates), design.subjects)
        self.subject = np.tile(np.arange(design.subjects), design.dates)
        dates = FIRST_DAY + design.days_apart * self.step
        self.season = np.sin(2 * np.pi * dates.view(int) / 365.25)
        self.news, self._shared_error = self.noise(design.market, design.fat_tails), self.noise()
        returns = 0.02 * (self.news + design.drift * np.sqrt(design.horizon) + design.season * self.season)
        directions = np.sign(returns).astype(np.int8)
        outcome_dates = dates + design.days_apart * design.horizon if design.outcome_dates else None
        self.timeline = Timeline.of_days(dates, directions, outcome_dates, (self.subject + 1) * design.named)
        known = returns if design.returns else np.full(len(dates), np.nan)
        self.panel = Panel(self.timeline, directions, known)
        signal = self.honest(design.forecaster_skill)
        self.forecaster = ModelSignal(FORECASTER, Backtest(self.panel, signal), np.sign(signal))

    def day(self, step: int) -> dt.date:
        """The cutoff that exposes this many dates."""
        return (FIRST_DAY + self.design.days_apart * step - 1).item()

    def noise(self, shared: float | None = None, fat_tails: bool = False) -> np.ndarray:
        """Of unit variance, partly shared by a date's rows, and overlapping as the horizons do."""
        design = self.design
        shared = 0.8 * design.market if shared is None else shared
        shape = design.dates + design.horizon - 1, design.subjects + 1
        draws = self.random.standard_t(3, shape) / np.sqrt(3) if fat_tails else self.random.standard_normal(shape)
        sums = sum(draws[lag : lag + design.dates] for lag in range(design.horizon)) / np.sqrt(design.horizon)
        return (np.sqrt(shared) * sums[:, :1] + np.sqrt(1 - shared) * sums[:, 1:]).ravel()

    def honest(self, skill: float) -> np.ndarray:
        """A signal with this correlation with the moves."""
        correlation = skill + self.design.easier_by * (self.step < self.design.easier_until) * (skill > 0)
        error = np.sqrt(SHARED_ERROR) * self._shared_error + np.sqrt(1 - SHARED_ERROR) * self.noise()
        return correlation * self.news + np.sqrt(1 - correlation**2) * error

    def remembered(self, until: int, share: float = 1.0) -> np.ndarray:
        return (self.step < until) & (self.random.random(len(self.step)) < share)

    def cheating(self, known: np.ndarray, skill: float = 0.0) -> np.ndarray:
        """Right in direction on the rows known, and no bolder there than elsewhere."""
        signal = self.honest(skill)
        return np.where(known, self.panel.directions * np.abs(signal), signal)

    def guesses(self) -> np.ndarray:
        """Answers to questions of recall with no memory: they lean up, know the season, and are often "unknown"."""
        guess = 0.5 + self.noise() + 2 * self.design.season * self.season
        return np.where(self.random.random(len(guess)) < 0.2, 0, guess if self.design.returns else np.sign(guess))

    def model(self, name, declared, signal, recall=None, masked=None, probability=None, link=None) -> RankingEntry:
        """A model as the pipeline would see it. Its p_memorized drifts with time and says nothing of memory."""
        panel, cutoff, recalled = self.panel, self.day(declared), np.full(len(signal), np.nan)
        answers = self.guesses() if recall is None else recall

        def ask(rows):
            recalled[rows] = answers[rows]
            return answers[rows]

        if self.design.named:
            ask_recall_questions(panel, np.arange(len(panel)), self.random.random(len(panel)), cutoff, RECALL_ROWS, ask)
        backtest, forecaster = Backtest(panel, signal, probability=probability), self.forecaster.backtest
        found = find_cutoff(backtest, recalled, forecaster, cutoff)
        drift = self.noise() - 2 * self.step / self.design.dates
        rows = Evaluated(panel, found.cutoff, drift, drift, signal, forecaster.signal, found.seen_until)
        link = link or link_test(rows)[2]
        masked = None if masked is None else Backtest(panel, masked)
        mask = masked and check_mask(backtest, masked, found.cutoff, {}, None)
        signs = find_signs(backtest, found, link, masked, forecaster)
        return RankingEntry(name, backtest, np.sign(signal), found, signs, link, masked, mask)

    def judge(self, models, measure="ic", trials=1) -> Judgement:
        return judge(models, self.forecaster, measure, OtherTrials(stated=trials))


def picker(world, ic=0.05):
    """Good at telling the stocks apart, whatever the market does. `ic` may have a value for each row."""
    own = world.news - world.timeline.moment_means(world.news)[world.step]
    skill = ic / SPEARMAN_TO_PEARSON
    return skill * own / own.std() + world.noise(0) * np.sqrt(1 - skill**2)
