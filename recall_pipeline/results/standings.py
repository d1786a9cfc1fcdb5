"""From every model's assessment and records to its line of the result."""

import datetime as dt
from dataclasses import replace

import numpy as np
import pandas as pd

from recall_pipeline.asking.race_place import RacePlace
from recall_pipeline.asking.readability import coverage, parse_rate
from recall_pipeline.backends.registry import provider_label
from recall_pipeline.forward.live_record import LiveRecord
from recall_pipeline.metrics.accuracy import accuracy
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.brier import brier
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.mia.calibrator import discounted
from recall_pipeline.ranking.judge import Judgement
from recall_pipeline.ranking.measures import ACCURACY, is_above_any_honest_ic, scores
from recall_pipeline.ranking.ranking_entry import Minimums, RankingEntry
from recall_pipeline.results.types import Assessment, ModelResult
from recall_pipeline.rows.ids import positions_of
from recall_pipeline.stats.periods import ALWAYS, Period
from recall_pipeline.study.models import Model

# What `ranking_entry` reads of a model's records.
COLUMNS = ["row_id", "asked", "masked_asked", "signal", "direction", "probability", "masked_signal"]
_VERDICT_WARNINGS = {"remembers": "contaminated", "suspect": "suspect", "untested": "untested"}


def beside(records: pd.DataFrame, row_ids: pd.Series) -> pd.DataFrame:
    """The records in the order of these rows."""
    order = positions_of(row_ids, records["row_id"])
    return records if (order == np.arange(len(records))).all() else records.iloc[order].reset_index(drop=True)


def _how_eliminated(place: RacePlace | None) -> str | None:
    if place is None or place.role != "eliminated":
        return None
    when = f"it left the race in round {place.round}, after {place.dates:,} of its {place.clean_dates:,} clean dates"
    if place.behind is None:
        return f"{when}, with a lower score than {place.ahead}"
    gap = (
        f"{place.behind:.3f} behind"
        if place.behind >= 0
        else f"with a lower score, though {-place.behind:.3f} ahead of"
    )
    return f"{when}, {gap} {place.ahead} on the rows that both had"


def ranking_entry(
    model: Model, found: Assessment, records: pd.DataFrame, panel: Panel, minimums: Minimums, cost_bps: float
) -> RankingEntry:
    def backtest(signal: str, asked: str, probability: np.ndarray | None = None) -> Backtest:
        return Backtest(panel, records[signal].to_numpy(float), records[asked].to_numpy(bool), cost_bps, probability)

    entry = RankingEntry(
        id=model.id,
        backtest=backtest("signal", "asked", records["probability"].to_numpy(float)),
        directions=records["direction"].to_numpy(np.float32),
        cutoff=found.reach,
        signs=found.signs,
        link=found.audit.link if found.audit else "none",
        masked=backtest("masked_signal", "masked_asked") if found.mask else None,
        mask=found.mask,
        planted=model.planted,
        barred=found.barred,
        live_only=found.live_only,
        eliminated=_how_eliminated(found.race),
        minimums=minimums,
        was_raced=found.race is not None,
    )
    return entry.with_live(records["live"].to_numpy(bool)) if "live" in records else entry


def unjudged(model: Model, status: str, reason: str | None = None) -> ModelResult:
    cutoff = None if model.cutoff == dt.date.max else model.cutoff
    return ModelResult(model.id, status, cutoff, model.cutoff_basis, provider_label(model.source), reason)


def _counting_live_answers(found: Assessment, forecasts: Backtest) -> Assessment:
    """A model that waits for clean rows may have been asked for no forecast but its live ones."""
    return replace(found, parse_rate=parse_rate(forecasts), coverage=coverage(forecasts))


def judged(
    model: Model,
    found: Assessment,
    entry: RankingEntry,
    judgement: Judgement,
    p_memorized: np.ndarray | None,
    live: LiveRecord | None,
) -> ModelResult:
    """`p_memorized` is given only where the calibrator is trusted."""
    board, memory, backtest = judgement.leaderboard, judgement.memory[model.id], entry.backtest
    panel, places_in_order = backtest.panel, board.places if board else []
    rank = next((rank for rank, place in enumerate(places_in_order, 1) if place.model == model.id), None)
    clean_backtest, window = entry.as_ranked.backtest, Period(entry.as_ranked.cutoff.cutoff)
    on_clean_rows = scores(clean_backtest, window)
    warnings = {
        "uncalibrated": found.uncalibrated,
        "weak-calibration": found.is_weak,
        "parse-unreliable": found.unreadable,
        "not-better-than-baseline": rank and not places_in_order[rank - 1].beats_baseline,
        **{warning: memory.verdict == verdict for verdict, warning in _VERDICT_WARNINGS.items()},
        "implausible": panel.has_returns and is_above_any_honest_ic(on_clean_rows),
        "live-below-backtest": live and live.is_below_backtest,
    }
    clean, right = clean_backtest.asked & panel.timeline.within(window), entry.directions == panel.directions
    status, reason = judgement.unranked.get(model.id, ("ranked", None))
    clean_days = panel.timeline.dates[clean & panel.timeline.dated]
    answered_as = found.abilities.answered_as
    line = replace(
        unjudged(model, status, reason),
        cutoff=found.reach.declared,
        cutoff_basis=found.cutoff_basis,
        answered_as=None if answered_as in (model.id, model.source.call) else answered_as,
        rank=rank,
        warnings=[name for name, applies in warnings.items() if applies],
        clean=on_clean_rows,
        all_rows=scores(backtest, ALWAYS),
        masked=scores(entry.masked, ALWAYS) if entry.masked and entry.mask and not entry.mask.leaks else None,
        brier=brier(panel, backtest.probability, clean).estimate.value
        if (backtest.probability[clean] >= 0).any()
        else None,
        clean_acc=ACCURACY.interval(accuracy(panel, entry.directions, clean)) if clean.any() else None,
        clean_rows=int(clean.sum()),
        clean_from=clean_days.min().item() if len(clean_days) else None,
        clean_to=clean_days.max().item() if len(clean_days) else None,
        all_rows_acc=float(right[backtest.asked].mean()) if backtest.asked.any() else None,
        memory=memory,
        assessment=found if entry.live is None else _counting_live_answers(found, backtest),
        live=live,
    )
    if p_memorized is None:
        return line
    p = np.nan_to_num(p_memorized)  # A row with no score is not discounted.
    return replace(
        line,
        discounted=scores(Backtest(panel, discounted(backtest.signal, p), backtest.asked, backtest.cost_bps), ALWAYS),
        memguard_acc=float(np.average(right, weights=np.where(backtest.asked, 1 - p, 0))),
    )
