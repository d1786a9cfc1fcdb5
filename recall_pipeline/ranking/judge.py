"""From every model's answers to each one's verdict, who is ranked, and the leaderboards."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from recall_pipeline.memory import thresholds
from recall_pipeline.memory.falls import has_skill
from recall_pipeline.memory.findings import Memory
from recall_pipeline.memory.inflation import ModelSignal
from recall_pipeline.memory.verdict import decide
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.mia.trust_result import LINKS_THAT_ARE_SIGNS
from recall_pipeline.ranking.board import Leaderboard
from recall_pipeline.ranking.leaderboard import NO_OTHER_TRIALS, OtherTrials, rank
from recall_pipeline.ranking.measures import IC, MEASURES
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.stats.periods import Period


@dataclass(frozen=True)
class Judgement:
    """`unranked` gives each such model's status and reason. `provisional` is the leaderboard on masked rows."""

    leaderboard: Leaderboard | None
    provisional: Leaderboard | None
    memory: dict[str, Memory]
    unranked: dict[str, tuple[str, str]]


def _is_a_control(peer: RankingEntry, model: RankingEntry) -> bool:
    """Return whether the peer can't have seen any of the model's rows, so that its own fall shows an easier past."""
    if peer is model or peer.planted or peer.barred or peer.live_only:
        return False
    if peer.link in LINKS_THAT_ARE_SIGNS or peer.cutoff.signs:
        return False
    # A fall soon after its own cutoff, or to no edge at all, may be its memory too.
    cutoff = model.cutoff.declared
    if cutoff <= peer.cutoff.declared + thresholds.CLEARLY_OLDER or not _keeps_an_edge(peer, cutoff):
        return False
    asked, timeline = model.backtest.asked, model.backtest.panel.timeline
    if not asked.any() or not (timeline.clean(peer.cutoff.declared) & peer.backtest.asked)[asked].all():
        return False
    return (peer.backtest.signal == model.backtest.signal)[asked].mean() < thresholds.COPY_AGREEMENT


def _keeps_an_edge(peer: RankingEntry, cutoff: dt.date) -> bool:
    return has_skill(Backtest.ic, peer.backtest, Period(cutoff))


def _why_waiting_for_live_rows(model: RankingEntry) -> tuple[str, str] | None:
    rows = dates = 0
    if model.live is not None:
        rows, dates = int(model.live.sum()), model.backtest.panel.timeline.count_dates(model.live)
    least = model.minimums
    if rows >= least.rows and dates >= least.dates:
        return None
    return "waiting", (
        f"{model.live_only}, so only its live rows count: it needs {least.rows} on {least.dates} dates, "
        f"and has {rows} on {dates}"
    )


def _with_live_answers(memory: Memory, model: RankingEntry) -> Memory:
    """Return `no sign` for an untested model whose forecasts are all live, since it has no backtest to inflate."""
    if memory.verdict == "untested" and model.live is not None and model.live[model.backtest.asked].all():
        return replace(memory, verdict="no sign", reason="all its forecasts were recorded before their outcomes")
    return memory


def why_unranked(model: RankingEntry) -> tuple[str, str] | None:
    """Return the status of a model that can't be ranked, with the reason for it, or None if it can be."""
    if model.planted:
        return "planted", "a cheat made on purpose to test the method, and never ranked"
    if model.barred:
        return "removed", model.barred
    if model.live_only:
        return _why_waiting_for_live_rows(model)
    if model.eliminated:
        return "eliminated", model.eliminated
    model = model.as_ranked
    timeline, cutoff, asked = model.backtest.panel.timeline, model.cutoff.cutoff, model.backtest.asked
    of_its_own = model.minimums.shortfall(timeline, cutoff, asked)
    if not of_its_own:
        return None
    of_the_study = model.minimums.shortfall(timeline, cutoff)
    return "waiting", of_the_study or (of_its_own if asked.any() else "it has no forecasts on clean rows")


def _joins_masked_leaderboard(model: RankingEntry, standing: tuple[str, str] | None) -> bool:
    """Return whether its mask holds. For a model that waits for clean rows, an unchecked mask is enough."""
    if model.mask is None or model.live_only:
        return False
    if standing is None:
        return model.mask.status == "holds"
    return standing[0] == "waiting" and model.mask.status != "leaks"


def judge(
    models: Sequence[RankingEntry], forecaster: ModelSignal, rank_by: str = "ic", others: OtherTrials = NO_OTHER_TRIALS
) -> Judgement:
    """Return each model's verdict on memory, who is not ranked and why, and the clean and the masked leaderboard.

    `forecaster` is the control with no language model, and `rank_by` names the measure.
    """
    memory = {}
    for model in models:
        controls = [forecaster, *(peer for peer in models if _is_a_control(peer, model))]
        verdict = decide(model, model.cutoff, model.signs, model.link, model.mask, controls, model.was_raced)
        memory[model.id] = _with_live_answers(verdict, model)
    standings = {model.id: why_unranked(model) for model in models}
    unranked = {key: standing for key, standing in standings.items() if standing}
    ranked = [model.as_ranked for model in models if model.id not in unranked]
    entrants = len(ranked) + sum(status == "eliminated" for status, _ in unranked.values())
    masked = [
        replace(model, backtest=model.masked, directions=np.sign(model.masked.signal), live=None)
        for model in models
        if model.masked and _joins_masked_leaderboard(model, standings[model.id])
    ]
    # One ranked model alone on masked rows would only repeat its line among the backtests.
    has_masked_board = len(masked) > 1 or any(model.id in unranked for model in masked)
    # Masked answers are kept without their probabilities.
    masked_measure = IC if MEASURES[rank_by].needs_probabilities else MEASURES[rank_by]
    return Judgement(
        leaderboard=rank(ranked, rank_by, entrants, others=others) if ranked else None,
        provisional=rank(masked, masked_measure.name, on_all_rows=True) if has_masked_board else None,
        memory=memory,
        unranked=unranked,
    )
