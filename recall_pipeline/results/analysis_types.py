"""What is stored of each model's edge beyond its rank, and of the blend of the leaders. All of it is on clean rows."""

import datetime as dt
from dataclasses import dataclass, field

from recall_pipeline.analysis.attribution import Concentration, GroupFigures, Legs, Quantile
from recall_pipeline.analysis.blend import Member
from recall_pipeline.analysis.costs import Costs
from recall_pipeline.analysis.reliability import Reliability
from recall_pipeline.analysis.resemblance import Resemblance
from recall_pipeline.analysis.steadiness import Steadiness
from recall_pipeline.stats.estimates import Interval


@dataclass(frozen=True)
class Residual:
    """The IC once the study's `columns` are taken out, and reversal and momentum if `has_past_returns`.

    `p` is twice the one-sided p-value of an edge. Among the models with an edge, it has Holm's correction.
    `untested_groups` names the column of groups where too few bets have a peer for the groups' moves to be taken out.
    """

    ic: Interval
    p: float
    columns: list[str]
    has_past_returns: bool
    untested_groups: str | None = None
    # The columns that are blank on most bets, or have one value, so that nothing of them could be taken out.
    unknown: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Tradable:
    """A signal on `tradable_return`. `rows` counts its clean answers that have one, which are `share` of them all.

    `stated_ic` is its IC on the same rows' `return`, and `fall` is that less `ic`. Only a model with an edge has a
    `score`, in the leaderboard's measure. It `shows_edge` by the leaderboard's own test.
    """

    rows: int
    share: float
    ic: Interval
    stated_ic: Interval
    fall: Interval
    costs: Costs | None
    timing_costs: Costs | None = None
    score: Interval | None = None
    shows_edge: bool = False
    residual: Residual | None = None

    @property
    def covers_most_rows(self) -> bool:
        return self.share >= 0.5

    @property
    def is_decisive(self) -> bool:
        """Whether the advice rests on it. A minority of the rows must show either an edge or a fall."""
        return self.covers_most_rows or self.shows_edge or self.fall.lo > 0


@dataclass(frozen=True)
class YearlyReturn:
    year: int
    net_return: Interval


@dataclass(frozen=True)
class Profit:
    """Yearly returns after costs. `earlier` and `later` are on the halves of the entries, and `fall` is their gap."""

    years: list[YearlyReturn]
    later_from: dt.date
    earlier: Interval
    later: Interval
    fall: Interval

    @property
    def has_faded(self) -> bool:
        """Whether it clearly fell, and the later half shows no profit of its own."""
        return self.fall.lo > 0 and self.later.lo <= 0


@dataclass(frozen=True)
class Analysis:
    """One model. A part is None or empty where the rows can't give it. `resemblances` has the closest first.

    Where cross-sections are ranked by timing, `timing_costs` is for holding all subjects, long or short together.
    `profit` is that of the portfolio whose costs are `advised_costs`, and only a ranked model has it.
    """

    across_subjects: bool
    steadiness: Steadiness
    costs: Costs | None = None
    residual: Residual | None = None
    resemblances: list[Resemblance] = field(default_factory=list)
    quantiles: list[Quantile] = field(default_factory=list)
    legs: Legs | None = None
    groups: list[GroupFigures] = field(default_factory=list)
    concentration: Concentration | None = None
    reliability: Reliability | None = None
    timing_costs: Costs | None = None
    tradable: Tradable | None = None
    profit: Profit | None = None

    @property
    def rests_on_tradable(self) -> bool:
        return bool(self.tradable and self.tradable.is_decisive and self.tradable.costs)

    @property
    def advised_costs(self) -> Costs | None:
        """The portfolio that the advice is about, at tradable prices where those are known."""
        if self.tradable and self.rests_on_tradable:
            return self.tradable.timing_costs or self.tradable.costs
        return self.timing_costs or self.costs

    @property
    def advised_residual(self) -> Residual | None:
        return self.tradable.residual if self.tradable and self.tradable.residual else self.residual

    @property
    def ic_a_step_late(self) -> Interval | None:
        return next((each.ic for each in self.steadiness.decay if each.lag == 1), None)


@dataclass(frozen=True)
class BlendRecord:
    """The walk-forward test of a blend. `leader_ic` is that of holding only the first member of each blend.

    `gain` is the blend's IC less that one, on the rows that both have.
    """

    rows: int
    first: dt.date
    last: dt.date
    ic: Interval
    leader_ic: Interval
    gain: Interval
    costs: Costs | None
    leader_costs: Costs | None
    residual: Residual | None
    tradable: Tradable | None = None


@dataclass(frozen=True)
class Blend:
    """`members` are today's leaders, best first, out of `candidates` models. With few dates there is no `record`."""

    members: list[Member]
    candidates: int
    record: BlendRecord | None
