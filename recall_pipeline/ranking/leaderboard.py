"""Rank each model on its own clean rows, and compare each pair on the rows that they share."""

import datetime as dt
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from recall_pipeline.ranking.board import Challenge, Leaderboard, RankedModel
from recall_pipeline.ranking.comparison import PairedTest, more_dates_to_decide, paired_test, smallest_detectable
from recall_pipeline.ranking.measures import ACCURACY, MEASURES, Measure, commonest_direction
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.stats.estimates import ALPHA, Estimate, Interval, holm
from recall_pipeline.stats.periods import ALWAYS, Period
from recall_pipeline.stats.score_series import ScoreSeries
from recall_pipeline.stats.sequential import anytime_p_positive

# A model's answers have stopped if the study has rows on this many later dates, and over this many more days.
_LATER_DATES, _LATER_DAYS = 3, dt.timedelta(days=90)


@dataclass(frozen=True)
class OtherTrials:
    """The variants that were tried on these rows besides the present models.

    `last_judged` has a day for each that was recorded. The study says that there were at least `stated` in all.
    """

    last_judged: Sequence[dt.date] = ()
    stated: int = 1

    def total(self, entrants: int) -> int:
        """Return the number of variants to correct for, given this many present ones."""
        return max(entrants + len(self.last_judged), self.stated)


NO_OTHER_TRIALS = OtherTrials()


@dataclass(frozen=True)
class _Record:
    """One model on its own rows. `baseline` is what no skill scores there, or None if that is simply zero."""

    model: RankingEntry
    period: Period
    rows: np.ndarray
    series: ScoreSeries
    baseline: ScoreSeries | None
    score: Interval

    @classmethod
    def of(cls, measure: Measure, model: RankingEntry, period: Period) -> "_Record":
        series, rows = measure.series(model, period), measure.rows(model, period)
        baseline = measure.baseline([model], rows, period)
        return cls(model, period, rows, series, baseline, measure.interval(series))

    @property
    def edge(self) -> Estimate:
        """Return its score less the baseline's."""
        return self.series - self.baseline if self.baseline else self.series.estimate


def _p_edge(measure: Measure, record: _Record) -> float:
    """Return twice the one-sided p-value of its edge.

    Live rows arrive daily, and people look each time. So with them, the edge must also stand without them, or pass a
    test that allows for those looks.
    """
    p, model = 2 * record.edge.p_positive, record.model
    if model.live is None:
        return p
    at_any_time = anytime_p_positive(record.edge, model.backtest.panel.timeline.count_dates(record.rows))
    if not (record.rows & ~model.live).any():
        return max(p, at_any_time)
    backtest = _Record.of(measure, replace(model, backtest=model.backtest.restricted_to(~model.live)), record.period)
    return max(p, min(at_any_time, 2 * backtest.edge.p_positive))


@dataclass(frozen=True)
class _Pairs:
    """Each ordered pair's test, and the pairs in which the first wins. `tail` is the level of the strictest test."""

    tests: dict[tuple[str, str], PairedTest]
    wins: set[tuple[str, str]]
    tail: float


def _compare_all(measure: Measure, records: Mapping[str, _Record], entrants: int) -> _Pairs:
    tests = {}
    for first, second in combinations(records.values(), 2):
        shared_period = max(first.period, second.period, key=lambda period: period.after or dt.date.min)
        test = paired_test(measure, first.model, second.model, shared_period)
        if test:
            tests[first.model.id, second.model.id] = test
    count = max(math.comb(entrants, 2), 1)
    adjusted = holm([test.gap.p_nonzero for test in tests.values()], count)
    decided = [pair for pair, p in zip(tests, adjusted, strict=True) if p < ALPHA]
    wins = {(a, b) if tests[a, b].gap.value > 0 else (b, a) for a, b in decided}
    return _Pairs(tests | {(b, a): test.reversed() for (a, b), test in tests.items()}, wins, ALPHA / 2 / count)


def _in_order(records: Mapping[str, _Record], wins: set[tuple[str, str]]) -> list[str]:
    """Return the models by their lower bound, each after all that beat it. In a cycle the lower bound decides."""
    remaining = sorted(records, key=lambda key: (-records[key].score.lo, -records[key].score.value, key))
    order = []
    while remaining:
        unbeaten = (key for key in remaining if not any((other, key) in wins for other in remaining))
        order.append(next(unbeaten, remaining[0]))
        remaining.remove(order[-1])
    return order


def _is_fading(record: _Record, days: np.ndarray) -> bool:
    """Return whether its IC is higher in the first half of its clean dates than in the second, which has no edge.

    That is how a faint leak past the cutoff looks. It counts only where recall could not be tested on those rows.
    """
    cutoff, backtest = record.model.cutoff, record.model.backtest
    may_have_seen_rows = backtest.panel.timeline.exposed(cutoff.cutoff).any()
    if record.period == ALWAYS or cutoff.recall_clean or not may_have_seen_rows or not len(days):
        return False
    middle, live = days[len(days) // 2].item(), record.model.live
    if live is not None and live[record.rows & backtest.panel.timeline.exposed(middle)].all():
        return False  # No leak can reach a live answer.
    early, late = backtest.ic(Period(cutoff.cutoff, middle)).estimate, backtest.ic(Period(middle)).estimate
    return (early - late).p_positive < ALPHA and late.p_positive >= ALPHA


def _place(measure: Measure, record: _Record, has_edge: bool, order: list[str], pairs: _Pairs) -> RankedModel:
    key, timeline, score = record.model.id, record.model.backtest.panel.timeline, record.score
    others = [other for other in order if other != key]
    compared = [other for other in others if (key, other) in pairs.tests]
    days = timeline.days[np.unique(timeline.day_numbers[record.rows & timeline.dated])]
    later = timeline.days[timeline.days > days[-1]] if len(days) else days
    return RankedModel(
        model=key,
        score=measure.as_reported(score),
        accuracy=ACCURACY.interval(ACCURACY.series(record.model, record.period)),
        beats_baseline=has_edge,
        tied_with=[other for other in compared if not {(key, other), (other, key)} & pairs.wins],
        rows=int(record.rows.sum()),
        dates=timeline.count_dates(record.rows),
        first=days[0].item() if len(days) else None,
        last=days[-1].item() if len(days) else None,
        beaten_by=[other for other in compared if (other, key) in pairs.wins],
        not_compared=[other for other in others if other not in compared],
        has_stopped=len(later) >= _LATER_DATES and (later[-1] - days[-1]).item() > _LATER_DAYS,
        is_fading=has_edge and _is_fading(record, days),
    )


def _challenge(measure: Measure, newcomer: str, leader: str, pairs: _Pairs) -> Challenge:
    test = pairs.tests.get((newcomer, leader))
    if test is None:
        return Challenge(newcomer, leader, "undecided")
    widest = measure.best - measure.worst
    gap = test.gap.interval(-widest, widest)
    if (newcomer, leader) in pairs.wins:
        return Challenge(newcomer, leader, "ahead", test.dates, gap)
    if (leader, newcomer) in pairs.wins:
        return Challenge(newcomer, leader, "behind", test.dates, gap)
    return Challenge(newcomer, leader, "undecided", test.dates, gap, more_dates_to_decide(test, pairs.tail))


def _challenges(measure: Measure, places: list[RankedModel], pairs: _Pairs) -> list[Challenge]:
    """Return each newcomer's standing against the leader. A newcomer starts in the later half of the longest record."""
    longest = max(places, key=lambda place: place.dates)
    if not longest.first or not longest.last:
        return []
    middle = longest.first + (longest.last - longest.first) / 2
    newcomers = [place.model for place in places if place.first and place.first > middle]
    leader = next(place.model for place in places if place.model not in newcomers)
    return [_challenge(measure, newcomer, leader, pairs) for newcomer in newcomers]


def _detectable_edge(measure: Measure, records: Sequence[_Record], entrants: int) -> float | None:
    """Return the smallest detectable edge of a typical model with the most rows. None if no score is that high."""
    most = max(record.rows.sum() for record in records)
    longest = sorted(
        (each for each in records if each.rows.sum() == most), key=lambda each: each.series.estimate.variance
    )
    typical = longest[len(longest) // 2]
    noise = typical.series
    if typical.baseline and measure.typical_variance:
        noise = replace(typical.baseline, noise=measure.typical_variance)
    edge = smallest_detectable(noise.estimate, ALPHA / 2 / entrants)
    room = measure.best - (typical.baseline.estimate.value if typical.baseline else 0.0)
    return edge if edge <= room else None


def _has_live_edge_alone(measure: Measure, record: _Record, entrants: int, others: OtherTrials) -> bool:
    """Return whether its live rows show an edge by themselves, once the trials that ended before them are left out.

    Those trials can't have helped to choose a model that is lucky on the live rows.
    """
    model, timeline = record.model, record.model.backtest.panel.timeline
    if model.live is None or not (record.rows & model.live & timeline.dated).any():
        return False
    began = timeline.dates[record.rows & model.live & timeline.dated].min().item()
    count = entrants + sum(day > began for day in others.last_judged)
    if not (record.rows & ~model.live).any():  # The study's stated number can only be about these rows.
        count = max(count, others.stated)
    if count >= others.total(entrants):
        return False
    live = _Record.of(measure, replace(model, backtest=model.backtest.restricted_to(model.live)), record.period)
    return _p_edge(measure, live) * count < ALPHA


def rank(
    models: Sequence[RankingEntry],
    rank_by: str = "ic",
    entrants: int = 0,
    on_all_rows: bool = False,
    others: OtherTrials = NO_OTHER_TRIALS,
) -> Leaderboard:
    """Return the leaderboard: the models in order of their lower 95% bound, with each paired test's winner first.

    Each is scored on the rows after its own cutoff, or with `on_all_rows` on all. The tests of edges, and those of
    pairs, each get Holm's correction. It counts the `entrants` that these models were chosen from, and `others`.
    Live rows can show an edge by themselves, with a correction for only the trials that didn't end before them.
    """
    measure = MEASURES[rank_by]
    panel, entrants = models[0].backtest.panel, max(entrants, len(models))
    after = None if on_all_rows else min(model.cutoff.cutoff for model in models)
    records = {
        model.id: _Record.of(measure, model, ALWAYS if on_all_rows else Period(model.cutoff.cutoff)) for model in models
    }
    trials = others.total(entrants)
    pairs = _compare_all(measure, records, trials)
    order = _in_order(records, pairs.wins)
    p_edges = holm([_p_edge(measure, records[key]) for key in order], trials)
    places = []
    for key, p in zip(order, p_edges, strict=True):
        has_edge = p < ALPHA or _has_live_edge_alone(measure, records[key], entrants, others)
        places.append(_place(measure, records[key], has_edge, order, pairs))

    rows = np.any([record.rows for record in records.values()], axis=0)
    asked = np.any(
        [each.model.backtest.asked & panel.timeline.within(each.period) for each in records.values()], axis=0
    )
    majority, baseline = commonest_direction(panel, asked), measure.baseline(models, rows, Period(after))
    is_close = len(order) > 1 and order[1] in places[0].tied_with
    return Leaderboard(
        measure=rank_by,
        rows=int(rows.sum()),
        dates=panel.timeline.count_dates(rows),
        after=after,
        baseline_direction=majority,
        baseline=panel.timeline.dependence.share(panel.directions[asked] == majority, asked),
        to_beat=abs(baseline.estimate.value) if baseline else 0.0,
        places=places,
        detectable_edge=_detectable_edge(measure, list(records.values()), trials),
        dates_to_separate=more_dates_to_decide(pairs.tests[order[0], order[1]], pairs.tail) if is_close else None,
        challenges=_challenges(measure, places, pairs),
        trials=trials,
    )
