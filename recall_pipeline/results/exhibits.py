"""The numbers behind the report's charts and quoted rows."""

import datetime as dt
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from recall_pipeline.metrics.figures import FEWEST_BETS
from recall_pipeline.mia.trust_result import Trust
from recall_pipeline.ranking.ranking_entry import RankingEntry
from recall_pipeline.results.chart import GREY, Chart, Line
from recall_pipeline.results.curves import equity_chart, is_drawn, live_equity_chart, live_ic_charts
from recall_pipeline.results.quoted_bets import QuotedBets, quoted_bets, shortened
from recall_pipeline.results.types import Assessment, Result
from recall_pipeline.study.study import Study

ROWS_SHOWN, SUBJECTS_SHOWN = 5, 12
_MOST_PERIODS = 8


@dataclass(frozen=True)
class Quoted:
    date: dt.date
    p: float
    prompt: str
    reply: str
    outcome: int
    planted: bool


@dataclass(frozen=True)
class Details:
    charts: list[Chart]
    suspects: list[Quoted]


@dataclass(frozen=True)
class About:
    """What the page is about. `commonest` names the subjects with the most rows.

    `made_on` is the day of the run that ranked the models. It is kept out of the result, which no clock may change.
    """

    files: list[str]
    first: dt.date | None
    last: dt.date | None
    subjects: int
    commonest: list[str]
    made_on: dt.date


@dataclass(frozen=True)
class Exhibits:
    equity: Chart | None = None
    details: dict[str, Details] = field(default_factory=dict)
    about: About | None = None
    live_equity: Chart | None = None
    live_ics: dict[str, Chart] = field(default_factory=dict)
    bets: dict[str, QuotedBets] = field(default_factory=dict)


def _hit_rates(label: str, colour: int, days: np.ndarray, hits: np.ndarray, cutoff: dt.date) -> list[Line]:
    """The hit rate in periods of about equally many rows, none of which spans the cutoff or splits a date."""
    xs, ys = [], []
    for side in (days <= np.datetime64(cutoff), days > np.datetime64(cutoff)):
        if side.sum() >= FEWEST_BETS:
            numbers, count = days[side].view(int), min(side.sum() // FEWEST_BETS, _MOST_PERIODS)
            period = np.searchsorted(np.quantile(numbers, np.arange(1, count) / count), numbers)
            sizes = np.bincount(period)
            shown = sizes >= FEWEST_BETS / 2  # A busy date can leave the next period almost empty.
            xs += (np.bincount(period, numbers)[shown] / sizes[shown]).tolist()
            ys += (np.bincount(period, hits[side])[shown] / sizes[shown]).tolist()
    return [Line(label, xs, ys, colour)] if len(xs) > 1 else []


def _hit_rate_chart(rows: pd.DataFrame, records: pd.DataFrame, cutoff: dt.date, is_live_only: bool) -> Chart | None:
    days, truth, lines = rows["date"].to_numpy("datetime64[D]"), rows["target_direction"].to_numpy(), []
    for colour, (label, column) in enumerate((("forecasts", "direction"), ("recall", "recalled"))):
        said = records[column].to_numpy(float)
        called = np.abs(said) > 0
        lines += _hit_rates(label, colour, days[called], (said == truth)[called], cutoff)
    if not lines:
        return None
    calls = "answers of yes or no" if rows["yes_no"].any() else "calls of up or down"
    caption = f"Among its {calls}."
    days = days[~np.isnat(days)]
    cutoffs = [(GREY, cutoff)] if is_drawn(cutoff, days) and not is_live_only else []
    if cutoffs:
        caption += " Memory shows as a fall at the cutoff, which is the upright line."
    if cutoffs and 0 < np.count_nonzero(days > np.datetime64(cutoff)) < FEWEST_BETS:
        caption += " The rows after it are too few to draw."
    span = [float(days.min().view(int)), float(days.max().view(int))]
    return Chart("Share called right, over time", caption, "date", "share", lines, cutoffs, x_range=span)


def _roc_chart(audit: Trust) -> Chart:
    return Chart(
        "The calibrator's ROC curve",
        f"The further above the diagonal, the better it tells old rows from new. The AUC is {audit.auc.value:.2f}.",
        "share",
        "share",
        [Line("", np.linspace(0, 1, len(audit.roc)).tolist(), audit.roc)],
        diagonal=True,
        x_label="New rows flagged",
        y_label="Old rows flagged",
    )


def details(rows: pd.DataFrame, records: pd.DataFrame, assessment: Assessment) -> Details:
    cutoff, audit = assessment.reach.cutoff, assessment.audit
    days, truth = rows["date"].to_numpy("datetime64[D]"), rows["target_direction"].to_numpy()
    hit_rates = _hit_rate_chart(rows, records, cutoff, bool(assessment.live_only))
    charts = [hit_rates] if hit_rates else []
    if not audit:
        return Details(charts, [])
    p, exposed, lines = records["p_memorized"].to_numpy(float), days <= np.datetime64(cutoff), []
    for colour, (label, side) in enumerate((("after the cutoff", ~exposed), ("before it", exposed))):
        counts, edges = np.histogram(p[side & ~np.isnan(p)], 20, (0, 1))
        if counts.sum() >= FEWEST_BETS:
            shares = counts / counts.sum()
            lines.append(Line(label, edges.repeat(2)[1:-1].tolist(), shares.repeat(2).tolist(), colour))
    caption = "Rows to the right, with a higher p_memorized, look more familiar. Two heaps can be memory, or drift."
    if lines:
        charts.append(Chart("How memorised the rows look", caption, "number", "share", lines, x_label="p_memorized"))
    if audit.roc:
        charts.append(_roc_chart(audit))
    # A row after the cutoff can't be memorised, however it looks.
    likeliest = pd.Series(p)[exposed].dropna().nlargest(ROWS_SHOWN).index
    prompts, replies, planted = rows["prompt"], records["reply"].fillna(""), records["planted"]
    suspects = [
        Quoted(days[n].item(), p[n], shortened(prompts[n]), shortened(replies[n]), int(truth[n]), bool(planted[n]))
        for n in likeliest
    ]
    return Details(charts, suspects)


def _input_files(study: Study) -> list[str]:
    """The files' names, without their folders. A study of imported answers alone is known by their files."""
    answers = [entry.predictions for entry in study.settings.models if entry.predictions]
    if not study.settings.rows and len(answers) == len(study.settings.models) > 0:
        paths = answers
    else:
        paths = [study.path.name, study.settings.rows or "", *answers]
    return list(dict.fromkeys(study.file(path).name for path in paths if path))


def _about(study: Study, rows: pd.DataFrame) -> About:
    dates = rows["date"].dropna()
    sizes = rows["subject"].value_counts().drop("", errors="ignore").sort_index()
    return About(
        files=_input_files(study),
        first=dates.min().date() if len(dates) else None,
        last=dates.max().date() if len(dates) else None,
        subjects=len(sizes),
        commonest=sizes.nlargest(SUBJECTS_SHOWN).index.tolist(),
        made_on=dt.date.today(),
    )


def gather_exhibits(
    study: Study,
    rows: pd.DataFrame,
    result: Result,
    entries: Mapping[str, RankingEntry],
    details: dict[str, Details],
    texts_of: Callable[[str, list[int]], pd.DataFrame],
) -> Exhibits:
    """Return the page's charts and quoted rows. `texts_of` gives a model's `quotable` rows."""
    models = [entries[line.model] for line in result.by_interest]
    equity = equity_chart(models, {line.model: line.memory.verdict for line in result.scored if line.memory})
    if equity and rows["tradable_return"].notna().any():
        equity = replace(equity, caption=f"{equity.caption} Each trade is at its stated entry, not the next open.")
    return Exhibits(
        equity=equity,
        details=details,
        about=_about(study, rows),
        live_equity=live_equity_chart(models),
        live_ics=live_ic_charts(result, entries),
        bets={model.id: quoted_bets(model, rows, partial(texts_of, model.id)) for model in models},
    )
