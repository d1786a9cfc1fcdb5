"""The assets that bring all models together. Some models may have no result, and are then named."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from recall_pipeline.asking.metadata import Reference
from recall_pipeline.asking.selection import minimums
from recall_pipeline.forward.live_rows import LiveAnswers
from recall_pipeline.leaks.findings import Hindsight
from recall_pipeline.leaks.trial_record import read_trials
from recall_pipeline.leaks.trials import Trial, earlier_trials
from recall_pipeline.pipeline.asset import AssetContext, AssetOutput, NotReady
from recall_pipeline.pipeline.failures import failure_of, is_abandoned
from recall_pipeline.pipeline.last_report import PAGE, STANDINGS, keeps_last_report, mark, with_last_known
from recall_pipeline.pipeline.steps.evaluation import TRIAL
from recall_pipeline.pipeline.steps.live import LiveTest, live_test
from recall_pipeline.pipeline.steps.model_calls import REFERENCE
from recall_pipeline.pipeline.steps.positions import show_in_report
from recall_pipeline.pipeline.steps.shared_inputs import CARRIED, HINDSIGHT, exposures_for, forecast_for, rows_and_panel
from recall_pipeline.ranking.judge import judge
from recall_pipeline.ranking.leaderboard import OtherTrials
from recall_pipeline.report import markdown, overview, page
from recall_pipeline.report.advice.recommendation import with_advice
from recall_pipeline.report.charts import charts
from recall_pipeline.results import migrations, standings
from recall_pipeline.results.analysis import with_analysis
from recall_pipeline.results.assessment import forecaster_of
from recall_pipeline.results.exhibits import Details, Exhibits, gather_exhibits
from recall_pipeline.results.exports import summary_csv
from recall_pipeline.results.manifest import build_manifest
from recall_pipeline.results.records import quotable, write_records
from recall_pipeline.results.types import Assessment, ModelResult, Result
from recall_pipeline.rows.inputs import RowNotes, require_what_is_ranked_by
from recall_pipeline.stamps import Stored
from recall_pipeline.store import file_digest, read_json_if_any, write_json, write_text

EXHIBITS = "exhibits.json"


def _without_result(context: AssetContext) -> ModelResult:
    """Return the line of a model that has no current result, with the reason."""
    if failure := failure_of(context):
        return standings.unjudged(context.model, "unusable" if is_abandoned(context) else "failed", failure.message)
    if context.path("evaluation.json").exists():
        return standings.unjudged(
            context.model, "outdated", "its inputs have changed since it was scored; run it again"
        )
    return standings.unjudged(context.model, "missing", "it has no result yet; run it")


def ranking_settings(context: AssetContext) -> list[Any]:
    """Return what the ranking depends on besides its upstream assets: the study, failures, ledger and trials."""
    failures = []
    for model_id in context.study.models:
        failure = failure_of(context.for_model(model_id))
        failures.append((model_id, failure.message if failure else None))
    records = [file_digest(path) for path in (context.store.ledger, context.store.trials) if path.exists()]
    return [context.study.input_hashes, context.study.discoveries, failures, records]


def _records(
    stored: Stored, rows: pd.DataFrame, live: LiveAnswers | None, columns: list[str] | None = None
) -> pd.DataFrame:
    """Return a model's records in the order of the rows, with its live answers as they were recorded."""
    records = standings.beside(stored.table(columns=columns), rows["row_id"])
    return live.applied_to(records) if live else records


def _other_trials(context: AssetContext, done: dict[str, Stored]) -> OtherTrials:
    present = [stored.value(Trial, TRIAL) for stored in done.values() if stored.has(TRIAL)]
    earlier = earlier_trials(read_trials(context.store), present)
    return OtherTrials([trial.last_judged for trial in earlier], context.study.settings.trials)


def _rank(
    context: AssetContext,
    result: Result,
    evaluation_rows: Stored,
    forecast: Stored,
    done: dict[str, Stored],
    live: LiveTest,
) -> tuple[Result, Exhibits]:
    """Judge and rank the models in `done`. Return `result` with their lines filled in, and the report's exhibits."""
    study = context.study
    settings = study.settings
    rows, panel = rows_and_panel(context, evaluation_rows)
    require_what_is_ranked_by(study, rows)
    assessments = {model_id: stored.value(Assessment, "evaluation.json") for model_id, stored in done.items()}
    entries = {}
    for model_id, assessment in assessments.items():
        least = minimums(study, panel, assessment.reach.cutoff, assessment.abilities.evidence)
        records = _records(done[model_id], rows, live.answers.get(model_id), standings.COLUMNS)
        model = study.models[model_id]
        entry = standings.ranking_entry(model, assessment, records, panel, least, settings.cost_bps)
        entries[model_id] = replace(entry, live_panel=live.panel)
    forecaster = forecaster_of(panel, forecast_for(rows, forecast), settings.cost_bps)
    judgement = judge(list(entries.values()), forecaster, settings.rank_by, _other_trials(context, done))
    lines = {line.model: line for line in result.models}
    for model_id, assessment in assessments.items():
        p_memorized = None
        if assessment.trusted:
            p_memorized = _records(done[model_id], rows, None, ["row_id", "p_memorized"])["p_memorized"].to_numpy()
        model = study.models[model_id]
        record = live.record(model_id, entries[model_id])
        lines[model_id] = standings.judged(model, assessment, entries[model_id], judgement, p_memorized, record)
    models = sorted(lines.values(), key=lambda line: line.rank or len(lines) + 1)
    result = replace(
        result,
        models=models,
        rows=len(rows),
        undated_rows=int((~panel.timeline.dated).sum()),
        across_subjects=any(entry.backtest.is_across_subjects() for entry in entries.values()),
        has_returns=panel.has_returns,
        yes_no=panel.yes_no,
        horizon=panel.timeline.horizon,
        cost_bps=settings.cost_bps,
        leaderboard=judgement.leaderboard,
        provisional=judgement.provisional,
        advice=evaluation_rows.value(RowNotes, "rows.json").advice,
        hindsight=evaluation_rows.value(Hindsight, HINDSIGHT),
    )
    result = with_analysis(
        live.added_to(result, entries),
        entries,
        rows["subject"],
        exposures_for(context, evaluation_rows),
        settings.groups,
        rows["tradable_return"].to_numpy(float),
    )
    details = {model_id: stored.value(Details, "details.json") for model_id, stored in done.items()}

    def texts_of(model_id: str, numbers: list[int]) -> pd.DataFrame:
        return quotable(done[model_id], evaluation_rows.path(CARRIED), model_id, rows, numbers)

    return result, gather_exhibits(study, rows, result, entries, details, texts_of)


def _notes(result: Result, exhibits: Exhibits) -> dict[str, Any]:
    """Return top3's metadata. The UI shows plain text in full, and folds Markdown away behind a click."""
    curve = charts.address(exhibits.equity) if exhibits.equity else None
    return overview.entries(result) | {"top3.md": {"md": markdown.top3_markdown(result, curve)}}


@dataclass(frozen=True)
class _Ranking:
    """The result, with the rows and the live answers behind it. Until a model is scored there are none of those."""

    result: Result
    exhibits: Exhibits = field(default_factory=Exhibits)
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    live: dict[str, LiveAnswers] = field(default_factory=dict)


def _ranking(
    context: AssetContext, evaluation_rows: Stored | None, control_forecast: Stored | None, done: dict[str, Stored]
) -> _Ranking:
    """Rank the models in `done`, and give each other model a line that says why it has no result."""
    study, live = context.study, live_test(context, evaluation_rows, done)
    lines = [_without_result(context.for_model(model_id)) for model_id in study.models]
    result = Result("", bool(study.limit), study.path.name, lines)
    if not done or not evaluation_rows or not control_forecast:
        return _Ranking(live.added_to(result, {}))
    result, exhibits = _rank(context, result, evaluation_rows, control_forecast, done, live)
    return _Ranking(result, exhibits, rows_and_panel(context, evaluation_rows)[0], live.answers)


def _publish(
    context: AssetContext,
    ranking: _Ranking,
    evaluation_rows: Stored | None,
    reference: Reference,
    done: dict[str, Stored],
) -> list[Path]:
    """Write the files at the top of the output folder, and return their paths."""
    root, result, equity = context.store.root, ranking.result, ranking.exhibits.equity
    if read_json_if_any(root / "result.json", Result) != result:
        mark(root / PAGE, page.marked_outdated)  # Until it is made again.
    records = ((line, _records(done[line.model], ranking.rows, ranking.live.get(line.model))) for line in result.scored)
    carried = evaluation_rows.path(CARRIED) if evaluation_rows else None
    files = [
        write_records(root / "records.parquet", ranking.rows, records, carried),
        write_text(root / "summary.csv", summary_csv(result)),
        write_json(root / "manifest.json", build_manifest(context.study, context.store, result, reference)),
        write_text(root / "top3.md", markdown.top3_markdown(result, "equity.svg" if equity else None)),
        write_json(root / "result.json", result),
    ]
    (root / "equity.svg").unlink(missing_ok=True)
    if equity:
        files.append(write_text(root / "equity.svg", charts.svg(equity)))
    return files


def top3(
    context: AssetContext,
    evaluation_rows: Stored | None,
    control_forecast: Stored | None,
    reference_features: Stored | None,
    model_evaluation: dict[str, Stored | None],
) -> AssetOutput:
    """The ranking on clean rows: top3.md, summary.csv, records.parquet, result.json and manifest.json."""
    root = context.store.root
    migrations.write_guard_files(context.store)
    done = {model_id: stored for model_id, stored in model_evaluation.items() if stored}
    ranking = _ranking(context, evaluation_rows, control_forecast, done)
    result = with_last_known(with_advice(ranking.result), context.store)
    files = [write_json(context.path(STANDINGS), result), write_json(context.path(EXHIBITS), ranking.exhibits)]
    notes = _notes(result, ranking.exhibits)
    if keeps_last_report(context, result):
        files += mark(root / "top3.md", markdown.marked_outdated)
    else:
        reference = reference_features.value(Reference, REFERENCE) if reference_features else Reference()
        files += _publish(context, replace(ranking, result=result), evaluation_rows, reference, done)
        notes["path"] = str(root / "top3.md")
    return AssetOutput(files, notes, overview.checks(result))


def report(context: AssetContext, top3: Stored | None, forecasts: Stored | None) -> AssetOutput:
    """report.html: one self-contained page to hand to a colleague, with the positions that were last written."""
    path = context.store.root / PAGE
    if top3 is None and not context.path(STANDINGS).exists():
        raise NotReady(f"report needs top3, which is missing in {context.store.root}. Materialise top3 first.")
    if top3 is None:  # A model may finish between the two steps, which is no failure.
        status = "Outdated: so is top3. Launch the job update_study."
        return AssetOutput(mark(path, page.marked_outdated), {"status": status, "path": str(path)})
    result = top3.value(Result)
    notes = {"status": overview.status(result), "path": str(path)}
    if keeps_last_report(context, result):
        return AssetOutput(mark(path, page.marked_outdated), notes)
    write_text(path, page.render_page(result, top3.value(Exhibits, EXHIBITS)))
    return AssetOutput(show_in_report(context.store), notes)
