"""One morning's forecast: what each model answered, and whether its positions may be traded."""

import datetime as dt
from dataclasses import dataclass, field

import pandas as pd

from recall_pipeline.forward.feed import Feed
from recall_pipeline.metrics.panel import SUBJECTS_FOR_A_CROSS_SECTION
from recall_pipeline.stamps import Check

COMPLETE, CURRENT = "forecast_complete", "feed_current"
CHECKS = {
    COMPLETE: "Fails if today's rows are partial, or a model has not answered them in time.",
    CURRENT: "Fails if new open rows are overdue. It warns if a forecast finds every deadline passed.",
}


def utc_now() -> pd.Timestamp:
    """Return the present second as the rows' times are held: in UTC, with no zone."""
    return pd.Timestamp(dt.datetime.now(dt.UTC).replace(tzinfo=None, microsecond=0))


def spelled(moment: dt.datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


@dataclass(frozen=True)
class AskingOutcome:
    """How asking one model ended. `seal` is that of the ledger's first `lines` lines, which hold all its answers.

    With `is_time_up`, the error is only that some rows had no reply in time, and they count as abstentions.
    """

    error: str | None = None
    exit_code: int = 0
    notes: list[str] = field(default_factory=list)
    seal: str | None = None
    lines: int = 0
    is_time_up: bool = False


@dataclass(frozen=True)
class ModelMorning:
    """A model's or the blend's lines of forecasts.csv, counted. With a `problem`, none of them has a weight.

    `can_retry` says that a row of today has no reply, so that asking again may help.
    """

    model: str
    recommended: bool
    open_rows: int
    live: int
    late: int
    unanswered: int
    long: int
    short: int
    problem: str | None = None
    exit_code: int = 0
    can_retry: bool = False
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Morning:
    """What stands behind forecasts.csv. `problem` is one that leaves every model without weights.

    `not_asked` says why each of the study's other models has no line, and `awaited` lists those that should have one.
    """

    written_at: dt.datetime
    feed: Feed = field(default_factory=Feed)
    models: list[ModelMorning] = field(default_factory=list)
    problem: str | None = None
    exit_code: int = 0
    not_asked: dict[str, str] = field(default_factory=dict)
    awaited: list[str] = field(default_factory=list)
    seal: str | None = None

    @property
    def model_problems(self) -> list[str]:
        return [f"{model.model}: {model.problem}" for model in self.models if model.problem]

    def checks(self, now: dt.datetime) -> dict[str, Check]:
        return {COMPLETE: self._completeness(now), CURRENT: self._currency(now)}

    def _completeness(self, now: dt.datetime) -> Check:
        feed = self.feed
        # That the deadline has passed is the other check's business.
        problems = [feed.partial if feed.is_past else self.problem, *self.model_problems]
        if any(problems):
            return Check(False, " ".join(filter(None, problems)), grave=True)
        if self.awaited and feed.deadline:
            return Check(False, f"Not asked yet: {', '.join(self.awaited)}.", grave=now > feed.deadline)
        if feed.deadline is None:
            return Check(True, "There is no open row to answer.")
        return Check(True, f"Every model answered the rows of {feed.date} by {spelled(feed.deadline)}.")

    def _currency(self, now: dt.datetime) -> Check:
        feed = self.feed
        if feed.quiet_from and now > feed.quiet_from:
            reason = f"The feed has gone quiet: new open rows were due by {spelled(feed.quiet_from)}, and none came."
            return Check(False, f"{reason} Unless the market is shut, check the job that writes them.", grave=True)
        if self.problem and (feed.is_past or feed.deadline is None):
            return Check(False, self.problem)
        if feed.deadline is None:
            return Check(True, "The study has no forward test.")
        return Check(True, f"The newest rows are of {feed.date}, and due by {spelled(feed.deadline)}.")


def is_live(answers: pd.DataFrame) -> pd.Series:
    return answers["signal"].notna() & answers["is_timely"]


def statuses(answers: pd.DataFrame) -> pd.Series:
    """Return whether each answer is live, late or unanswered."""
    status = pd.Series("unanswered", answers.index, "str")
    return status.mask(answers["signal"].notna(), "late").mask(is_live(answers), "live")


def why_no_weights(today: pd.DataFrame, attempt: AskingOutcome) -> str | None:
    """Return why a model's answers to today's rows make no book, or None if they do.

    A model may abstain on some rows. It must answer most of them, and most of each cross-section.
    """
    if attempt.error and (today.empty or not (attempt.is_time_up or today["is_timely"].all())):
        return attempt.error
    if today.empty:
        return "It has no line for today's rows."
    for _, book in [(None, today), *today.groupby("entry_time")]:
        live = int(is_live(book).sum())
        if 2 * live <= len(book) and (book is today or len(book) >= SUBJECTS_FOR_A_CROSS_SECTION):
            if attempt.is_time_up:
                return attempt.error
            late = int(book["signal"].notna().sum()) - live
            if late:
                return f"{late:,} of its {len(book):,} answers came after their deadline."
            return f"It gave no signal for {len(book) - live:,} of {len(book):,} rows."
    return None


def feed_problem(feed: Feed, any_model_failed: bool) -> tuple[str | None, int]:
    """Return why no model gets weights, if the rows are the cause, and the exit code."""
    if feed.deadline is None:
        return "No open row has a date, and so none has a deadline. Add a column `date`.", 2
    if feed.is_past:
        passed = f"The last deadline, for the rows of {feed.date}, passed at {spelled(feed.deadline)}"
        if any_model_failed:
            return f"{passed}, so it is too late to trade. If there should be later rows, check your prices.", 1
        return f"{passed}, so the rows are stale. Write today's, and forecast again.", 2
    if feed.partial:
        remedy = "If any subjects have left for good, the smaller universe gets weights from the next morning on."
        return f"{feed.partial} That is a partial feed: forecast again once the rest has arrived. {remedy}", 2
    return None, 0
