"""The stored types. Every report is made from these."""

import datetime as dt
from dataclasses import dataclass, field
from typing import Literal

from recall_pipeline.asking.race_place import RacePlace
from recall_pipeline.backends.protocol import Abilities
from recall_pipeline.forward.live_record import LedgerSummary, LiveRecord
from recall_pipeline.leaks.findings import Hindsight
from recall_pipeline.memory.findings import EffectiveCutoff, Mask, Memory
from recall_pipeline.mia.trust_result import Trust
from recall_pipeline.ranking.board import Leaderboard, Scores
from recall_pipeline.results.analysis_types import Analysis, Blend
from recall_pipeline.stats.estimates import Interval

UNFINISHED = ("failed", "missing", "outdated")


@dataclass(frozen=True)
class Assessment:
    """What one model's answers show on their own. `reference` says why there is no ref_delta despite a reference.

    `reach` is its cutoff, and `signs` are all its signs of memory. `barred` says why it may not be ranked, and
    `live_only` why only its live answers are clean.
    """

    abilities: Abilities
    cutoff_basis: str
    reach: EffectiveCutoff
    signs: list[str] = field(default_factory=list)
    mask: Mask | None = None
    barred: str | None = None
    parse_rate: float | None = None
    coverage: float | None = None
    constant: float | None = None
    only_answer: int | None = None
    recalled_subjects: list[str] = field(default_factory=list)
    problems: dict[str, int] = field(default_factory=dict)
    cost_usd: float | None = None
    reference: str | None = None
    unreadable: bool = False
    uncalibrated: bool = False
    no_calibrator: str | None = None
    holdout_auc: float | None = None
    is_weak: bool = False
    audit: Trust | None = None
    race: RacePlace | None = None
    live_only: str | None = None

    @property
    def trusted(self) -> bool:
        return self.audit is not None and self.audit.trusted


@dataclass(frozen=True)
class LastVerdict:
    """An unfinished model's verdict on memory when it last had one, and the cutoff that then held."""

    verdict: str
    cutoff: dt.date


@dataclass(frozen=True)
class LastRanking:
    """An earlier ranking, as the reports showed it. It is kept while one of its `models` is unfinished."""

    verdict: str
    models: list[str]
    lines: list[list[str]]
    narrow_lines: list[list[str]] = field(default_factory=list)


@dataclass(frozen=True)
class Finding:
    """What one of the advice's checks found.

    `clause` is a few words for the verdict: what failed, or what could not be checked. A failure may raise a `warning`.
    """

    outcome: Literal["passed", "failed", "could not be made"]
    sentence: str
    clause: str = ""
    warning: str | None = None

    @property
    def has_failed(self) -> bool:
        return self.outcome == "failed"


@dataclass(frozen=True)
class ModelResult:
    """`status` is ranked, planted, waiting, eliminated, removed, unusable, or one of UNFINISHED.

    `cutoff` is as declared.

    `clean` and `analysis` are on the rows after the model's own cutoff, and on its live rows. The other scores are on
    all rows. `live` is None unless some answer of its has a recorded time. `checks` has each finding by its name.
    """

    model: str
    status: str
    cutoff: dt.date | None
    cutoff_basis: str
    provider: str
    reason: str | None = None
    answered_as: str | None = None
    rank: int | None = None
    warnings: list[str] = field(default_factory=list)
    clean: Scores | None = None
    all_rows: Scores | None = None
    masked: Scores | None = None
    discounted: Scores | None = None
    brier: float | None = None
    clean_acc: Interval | None = None
    clean_rows: int = 0
    clean_from: dt.date | None = None
    clean_to: dt.date | None = None
    all_rows_acc: float | None = None
    memguard_acc: float | None = None
    memory: Memory | None = None
    assessment: Assessment | None = None
    last_verdict: LastVerdict | None = None
    analysis: Analysis | None = None
    live: LiveRecord | None = None
    checks: dict[str, Finding] = field(default_factory=dict)
    recommended: bool = False

    @property
    def failures(self) -> dict[str, Finding]:
        return {name: finding for name, finding in self.checks.items() if finding.has_failed}

    @property
    def has_edge(self) -> bool:
        return "edge" in self.checks and not self.checks["edge"].has_failed

    @property
    def is_refused(self) -> bool:
        """Whether it has an edge that fails a check."""
        return self.has_edge and bool(self.failures)


@dataclass(frozen=True)
class Result:
    """`models` holds the ranked ones first, in order. `provisional` is the leaderboard on masked rows.

    `advice` has remarks on the rows, and `controls` names the study's factors and groups.
    """

    verdict: str
    trial: bool
    study: str
    models: list[ModelResult]
    rows: int = 0
    undated_rows: int = 0
    across_subjects: bool = False
    has_returns: bool = False
    yes_no: bool = False
    horizon: int = 1
    cost_bps: float = 0.0
    leaderboard: Leaderboard | None = None
    provisional: Leaderboard | None = None
    advice: list[str] = field(default_factory=list)
    last_ranking: LastRanking | None = None
    blend: Blend | None = None
    ledger: LedgerSummary | None = None
    controls: list[str] = field(default_factory=list)
    hindsight: Hindsight = field(default_factory=Hindsight)

    def line_of(self, model_id: str) -> ModelResult:
        return next(model for model in self.models if model.model == model_id)

    @property
    def recommended(self) -> ModelResult | None:
        return next((model for model in self.models if model.recommended), None)

    @property
    def ranked(self) -> list[ModelResult]:
        return [model for model in self.models if model.rank]

    @property
    def leaders(self) -> list[ModelResult]:
        """The top three, and the recommended model if it is not among them."""
        return [model for model in self.ranked if model.recommended or (model.rank and model.rank <= 3)]

    @property
    def by_interest(self) -> list[ModelResult]:
        """The scored models for where there is no room for all: the leaders, those that may remember, and the rest."""
        leaders = {model.model for model in self.leaders}

        def order(model: ModelResult) -> int:
            if model.model in leaders:
                return 0
            return 1 if model.memory and model.memory.verdict in ("remembers", "suspect") else 2

        return sorted(self.scored, key=order)

    @property
    def scored(self) -> list[ModelResult]:
        return [model for model in self.models if model.memory]

    @property
    def unfinished(self) -> list[ModelResult]:
        return [model for model in self.models if model.status in UNFINISHED]


@dataclass(frozen=True)
class Failure:
    """Why a model's last run failed. `settings` is the hash of the study as it then bore on that model."""

    message: str
    final: bool
    settings: str = ""
    budget_id: str = ""
    exit_code: int = 1
