"""From the ranking and each model's clean answers to what its edge is made of, and to the blend of the leaders."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from recall_pipeline.analysis import attribution
from recall_pipeline.analysis.blend import CleanSignal, leaders, walk_forward
from recall_pipeline.analysis.costs import costs
from recall_pipeline.analysis.exposures import Exposures
from recall_pipeline.analysis.ranked_bets import RankedBets
from recall_pipeline.analysis.reliability import reliability
from recall_pipeline.analysis.resemblance import resemblances
from recall_pipeline.analysis.residual import has_peers, residual_ic
from recall_pipeline.analysis.steadiness import steadiness
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.figures import FEWEST_BETS, figure
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.ranking.board import Leaderboard
from recall_pipeline.ranking.leaderboard import rank
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.results.analysis_types import Analysis, Blend, BlendRecord, Residual, Tradable
from recall_pipeline.results.tradable import TradableReturns, profit_over_time, tradable_figures
from recall_pipeline.results.types import ModelResult, Result
from recall_pipeline.stats.estimates import holm
from recall_pipeline.stats.periods import ALWAYS, Period


def clean_signal(entry: RankingEntry) -> CleanSignal:
    """The answers that every figure here is taken from."""
    ranked = entry.as_ranked
    return CleanSignal(ranked.backtest, Period(ranked.cutoff.cutoff))


def _residual(ranked: RankedBets, exposures: Exposures) -> Residual | None:
    series = residual_ic(ranked, exposures)
    ic = figure(series)
    if ic is None:
        return None
    untested = exposures.groups.column if exposures.groups and not has_peers(ranked, exposures) else None
    return Residual(
        ic,
        min(2 * series.estimate.p_positive, 1.0),
        exposures.named,
        exposures.has_past_returns,
        untested,
        exposures.unknown_on(ranked.scored),
    )


def analyse(
    clean: CleanSignal, exposures: Exposures, subject_names: list[str], fewest: int = FEWEST_BETS
) -> Analysis | None:
    """None if the model has under `fewest` clean bets. `subject_names` has each subject's name by its number."""
    ranked = RankedBets(*clean)
    if ranked.scored.sum() < fewest:
        return None
    trading = costs(*clean)
    profits = attribution.Profits(ranked) if trading else None
    return Analysis(
        across_subjects=ranked.is_across_subjects,
        steadiness=steadiness(ranked),
        costs=trading,
        residual=_residual(ranked, exposures),
        resemblances=resemblances(ranked, exposures),
        quantiles=attribution.quantile_outcomes(ranked),
        legs=profits.legs() if profits else None,
        groups=attribution.by_group(ranked, exposures.groups, profits) if exposures.groups else [],
        concentration=attribution.concentration(ranked, subject_names),
        reliability=reliability(*clean),
    )


def blend_record(
    candidates: Mapping[str, CleanSignal],
    exposures: Exposures,
    spent: np.ndarray | None = None,
    tradable: TradableReturns | None = None,
) -> BlendRecord | None:
    """`spent` marks the rows on which the candidates were picked from a larger field. Those are not scored."""
    example = next(iter(candidates.values())).backtest
    panel, signals = example.panel, walk_forward(candidates)
    blend, leader = (
        Backtest(panel, signal if spent is None else np.where(spent, np.nan, signal), cost_bps=example.cost_bps)
        for signal in signals
    )
    if leader.asked.sum() < FEWEST_BETS:
        return None
    ic, leader_ic = figure(blend.ic(ALWAYS)), figure(leader.ic(ALWAYS))
    if not ic or not leader_ic:
        return None
    beside_leader = blend if np.array_equal(blend.asked, leader.asked) else blend.restricted_to(leader.asked)
    days = panel.timeline.dates[blend.asked]
    return BlendRecord(
        rows=int(blend.ic_rows(ALWAYS).sum()),
        first=days.min().item(),
        last=days.max().item(),
        ic=ic,
        leader_ic=leader_ic,
        gain=(beside_leader.ic(ALWAYS) - leader.ic(ALWAYS)).interval(),
        costs=costs(blend, ALWAYS),
        leader_costs=costs(leader, ALWAYS),
        residual=_residual(RankedBets(blend, ALWAYS), exposures),
        tradable=tradable_figures(CleanSignal(blend, ALWAYS), tradable.backtest(blend), tradable) if tradable else None,
    )


def _blend(
    result: Result, signals: Mapping[str, CleanSignal], exposures: Exposures, tradable: TradableReturns | None
) -> Blend | None:
    """Of the ranked models, but for any whose IC is too good to be true."""
    candidates = {line.model: signals[line.model] for line in result.ranked if "implausible" not in line.warnings}
    places = result.leaderboard.places if result.leaderboard else []
    left_out = {place.model for place in places if place.has_stopped or place.is_fading}
    members = leaders({model: clean for model, clean in candidates.items() if model not in left_out})
    if not members:
        return None
    # The finalists of a race did well on the dates of its rounds, early or late, or they wouldn't be here.
    raced = [signals[line.model].answered for line in result.scored if line.status == "eliminated"]
    spent = np.any(raced, 0) if raced else None
    return Blend(members, len(candidates), blend_record(candidates, exposures, spent, tradable))


def _unranked_trials(board: Leaderboard | None) -> int:
    """Count the variants that were tried and are not ranked. Any of them may have had an edge too."""
    return max(board.trials - len(board.places), 0) if board else 0


def _corrected(analyses: dict[str, Analysis], result: Result) -> dict[str, Analysis]:
    """With Holm's correction of the residual edges, among the variants that have or may have had an edge."""
    places = result.leaderboard.with_an_edge if result.leaderboard else []
    found = {place.model: analyses[place.model].residual for place in places if place.model in analyses}
    residuals = {model: residual for model, residual in found.items() if residual}
    p_values = [residual.p for residual in residuals.values()]
    adjusted = holm(p_values, len(p_values) + _unranked_trials(result.leaderboard)) if residuals else []
    return analyses | {
        model: replace(analyses[model], residual=replace(residual, p=p))
        for (model, residual), p in zip(residuals.items(), adjusted, strict=True)
    }


def _with_edge_test(
    found: Tradable,
    entry: RankingEntry,
    traded: Backtest,
    board: Leaderboard,
    exposures: Callable[[], Exposures | None],
) -> Tradable:
    """Return `found` with the tests of its edge and its residual edge.

    Both have Bonferroni's correction for the number of variants that have or may have had an edge.
    """
    candidates = sum(place.beats_baseline for place in board.places) + _unranked_trials(board)
    as_ranked = entry.as_ranked
    place = rank([replace(as_ranked, backtest=traded)], board.measure, candidates).places[0]
    residual = None
    if place.beats_baseline and (named := exposures()):
        residual = _residual(RankedBets(traded, Period(as_ranked.cutoff.cutoff)), named)
    if residual:
        residual = replace(residual, p=min(residual.p * candidates, 1.0))
    return replace(found, score=place.score, shows_edge=place.beats_baseline, residual=residual)


def _with_trading(
    line: ModelResult,
    analysis: Analysis,
    entry: RankingEntry,
    board: Leaderboard | None,
    returns: TradableReturns | None,
    tradable_exposures: Callable[[], Exposures | None],
) -> ModelResult:
    """Return the line with its analysis, to which is added what trading it would have made."""
    clean = clean_signal(entry)
    held, period = clean
    by_timing = board is not None and board.measure == "timing" and analysis.across_subjects
    if by_timing and analysis.costs:
        analysis = replace(analysis, timing_costs=costs(held.of_the_market(), period))
    stated = CleanSignal(entry.backtest.restricted_to(held.asked), period) if entry.live_only else clean
    traded = returns.backtest(held) if returns else None
    found = tradable_figures(stated, traded, returns) if traded and returns else None
    if traded and found:
        if by_timing:
            found = replace(found, timing_costs=costs(traded.of_the_market(), period))
        if board and line.rank and board.places[line.rank - 1].beats_baseline:
            found = _with_edge_test(found, entry, traded, board, tradable_exposures)
        analysis = replace(analysis, tradable=found)
        held = traded if analysis.rests_on_tradable else held
    if not line.rank or not analysis.advised_costs:
        return replace(line, analysis=analysis)
    profit = profit_over_time(CleanSignal(held.of_the_market() if by_timing else held, period))
    warnings = [*line.warnings, "unprofitable"] if analysis.advised_costs.loses_money else line.warnings
    return replace(line, analysis=replace(analysis, profit=profit), warnings=warnings)


def _subject_names(panel: Panel, subjects: pd.Series) -> list[str]:
    example = np.zeros(panel.subjects.max() + 1, int)
    example[panel.subjects] = np.arange(len(panel))
    return subjects.iloc[example].tolist()


def with_analysis(
    result: Result,
    entries: Mapping[str, RankingEntry],
    subjects: pd.Series,
    columns: pd.DataFrame,
    groups: str | None,
    tradable_returns: np.ndarray | None = None,
) -> Result:
    """`result` with each scored model's analysis and warning, and with the blend.

    `subjects`, `columns` and `tradable_returns` have a line for each row. The columns are the study's factors, and
    its `groups`.
    """
    signals = {model: clean_signal(entry) for model, entry in entries.items()}
    panel = next(iter(signals.values())).backtest.panel
    exposures, names = Exposures.of(panel, columns, groups), _subject_names(panel, subjects)
    # A model that is ranked on a handful of bets must pass the same tests before it is recommended.
    fewest = {line.model: 1 if line.rank else FEWEST_BETS for line in result.models}
    found = {model: analyse(clean, exposures, names, fewest[model]) for model, clean in signals.items()}
    analyses = _corrected({model: analysis for model, analysis in found.items() if analysis}, result)
    tradable = TradableReturns.of(panel, tradable_returns)

    @cache
    def tradable_exposures() -> Exposures | None:
        return Exposures.of(tradable.panel, columns, groups) if tradable and exposures.named else None

    def analysed(line: ModelResult) -> ModelResult:
        if line.model not in analyses:
            return line
        analysis, entry = analyses[line.model], entries[line.model]
        return _with_trading(line, analysis, entry, result.leaderboard, tradable, tradable_exposures)

    return replace(
        result,
        models=[analysed(line) for line in result.models],
        blend=_blend(result, signals, exposures, tradable),
        controls=exposures.named,
    )
