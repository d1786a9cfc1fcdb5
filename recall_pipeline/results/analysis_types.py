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


@dataclass(frozen=True)
class Analysis:
    """One model. A part is None or empty where the rows can't give it. `resemblances` has the closest first.

    Where cross-sections are ranked by timing, `timing_costs` is for holding all subjects, long or short together.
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


@dataclass(frozen=True)
class Blend:
    """`members` are today's leaders, best first, out of `candidates` models. With few dates there is no `record`."""

    members: list[Member]
    candidates: int
    record: BlendRecord | None
