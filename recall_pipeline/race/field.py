"""The models of a race as their backends answer: each is asked what its place allows, remote ones side by side."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pandas as pd

from recall_pipeline.asking.arms import Arm
from recall_pipeline.asking.questioning import ModelQuestioning
from recall_pipeline.asking.race_place import RacePlace
from recall_pipeline.asking.readability import why_barred, why_live_only
from recall_pipeline.asking.selection import minimums
from recall_pipeline.asking.side_by_side import raise_if_over_budget, side_by_side
from recall_pipeline.errors import ModelError
from recall_pipeline.memory.cutoff import find_cutoff
from recall_pipeline.memory.inflation import ModelSignal
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.race.rounds import SuccessiveHalving
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.study.study import Study

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass
class RaceField:
    """`forecaster` is the control with no language model. A model that fails leaves the race, and joins `errors`.

    With `is_a_quote` nothing is bought. The stored replies decide the race as far as they go, and ids break the ties.
    """

    study: Study
    models: Mapping[str, ModelQuestioning]
    forecaster: Backtest
    interrupted: threading.Event
    is_a_quote: bool = False
    errors: dict[str, ModelError] = field(default_factory=dict)

    def run(self, share: float) -> dict[str, RacePlace]:
        """Ask everyone what they recall, since that may move a cutoff, and then hold the race."""
        race = self.study.settings.race
        if race is None or not self.models:
            return {}
        recall_only = {key: RacePlace("eliminated", each.model.cutoff, -1.0) for key, each in self.models.items()}
        cutoffs = {key: entry.cutoff.cutoff for key, entry in self.entries(recall_only).items()}
        questions = next(iter(self.models.values())).questions
        challengers = [key for key, each in self.models.items() if each.model.discovered]
        measure = self.study.settings.rank_by
        places = SuccessiveHalving(
            self, questions.panel.timeline, questions.date_keys, cutoffs, share, measure, self._say
        ).run(race.finalists, challengers)
        return {key: place for key, place in places.items() if key not in self.errors}

    def _say(self, news: str) -> None:
        if not self.is_a_quote:
            log.info("%s", news)

    def signals(self, places: Mapping[str, RacePlace]) -> dict[str, ModelSignal]:
        if places and not self.is_a_quote:
            log.info(
                "The race asks %d models about %d dates.", len(places), max(each.dates for each in places.values())
            )
        return self._ask_and_read(places, self._signal, with_recall=False)

    def entries(self, places: Mapping[str, RacePlace]) -> dict[str, RankingEntry]:
        return self._ask_and_read(places, self._entry, with_recall=True)

    def _signal(self, key: str, answers: pd.DataFrame) -> ModelSignal:
        questions = self.models[key].questions
        arm = Arm.of(answers, "forecast", questions.rows["row_id"])
        signal = arm.numbers("signal")
        backtest = Backtest(
            questions.panel, signal, arm.asked, self.study.settings.cost_bps, arm.numbers("probability")
        )
        return ModelSignal(key, backtest, arm.numbers("direction"))

    def _entry(self, key: str, answers: pd.DataFrame) -> RankingEntry:
        questioning, signal = self.models[key], self._signal(key, answers)
        model, questions = questioning.model, questioning.questions
        recalled = Arm.of(answers, "recall", questions.rows["row_id"]).recalled
        is_yet_to_be_asked = self.is_a_quote and np.isnan(recalled).all() and questioning.max_recall_rows > 0
        released = None if is_yet_to_be_asked else model.released
        cutoff = find_cutoff(signal.backtest, recalled, self.forecaster, model.cutoff, released)
        evidence = questioning.runner.backend.abilities().evidence
        return RankingEntry(
            id=key,
            backtest=signal.backtest,
            directions=signal.directions,
            cutoff=cutoff,
            signs=cutoff.signs,
            barred=None if self.is_a_quote else why_barred(signal.backtest),
            live_only=why_live_only(answers, model.live_only),
            minimums=minimums(self.study, questions.panel, cutoff.cutoff, evidence),
        )

    def _ask_and_read(
        self, places: Mapping[str, RacePlace], read: Callable[[str, pd.DataFrame], T], with_recall: bool
    ) -> dict[str, T]:
        def answers(key: str) -> pd.DataFrame:
            questioning = self.models[key].at(places[key])
            if not with_recall:
                questioning = replace(questioning, max_recall_rows=0)
            return questioning.answers(fetch=not self.is_a_quote)

        sources = {key: self.models[key].model.source for key in places}
        tables, errors = side_by_side(sources, answers, self.interrupted)
        raise_if_over_budget(errors)
        self.errors |= errors
        return {key: read(key, table) for key, table in tables.items()}
