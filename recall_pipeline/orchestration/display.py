"""What the Dagster UI shows of an asset: its links, its metadata and its checks."""

import os
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData

from recall_pipeline.orchestration.report_server import ADDRESS_VARIABLE
from recall_pipeline.orchestration.resources import DATA_VERSION, UPDATE_JOB, Names, report_version
from recall_pipeline.pipeline.asset import UNFINISHED_MODELS, Asset, AssetContext, AssetOutput
from recall_pipeline.pipeline.graph import ASSETS
from recall_pipeline.stamps import Check


def links(names: Names) -> str:
    """Return the Markdown links for a result's description, which unlike metadata can hold today's address."""
    job = names.of(UPDATE_JOB)
    text = f"To bring the whole study up to date, [**launch {job}**](/guess/{job}/playground)."
    address = os.environ.get(ADDRESS_VARIABLE)
    return f"[**Open the report**]({address}). {text}" if address else text


def _value(note: Any) -> Any:
    if isinstance(note, dict) and "table" in note:
        return dg.MetadataValue.table([dg.TableRecord(line) for line in note["table"]])
    return dg.MetadataValue.md(note["md"]) if isinstance(note, dict) else note


def _metadata(notes: Mapping[str, Any]) -> dict[str, Any]:
    return {label: _value(note) for label, note in notes.items()}


def _outcome(check: Check) -> dict[str, Any]:
    severity = dg.AssetCheckSeverity.ERROR if check.grave else dg.AssetCheckSeverity.WARN
    return {
        "passed": check.passed,
        "severity": severity,
        "description": check.reason,
        "metadata": {"reason": check.reason},
    }


def _check_results(checks: Mapping[str, Check]) -> list[dg.AssetCheckResult]:
    return [dg.AssetCheckResult(check_name=name, **_outcome(check)) for name, check in checks.items()]


def step_results(version: str, notes: Mapping[str, Any], checks: Mapping[str, Check]) -> Iterator[Any]:
    """Yield a step's materialisation, and the results of its checks."""
    yield dg.MaterializeResult(value=None, metadata=_metadata(notes), data_version=dg.DataVersion(version))
    yield from _check_results(checks)


def keep_unsynced(instance: dg.DagsterInstance, names: Names) -> None:
    """Make the UI show the results as unsynced. It counts no outdated partition as such by itself."""
    report_version(instance, names.key(UNFINISHED_MODELS), uuid.uuid4().hex)


def show_failure(
    instance: dg.DagsterInstance, names: Names, asset: Asset, failure: AssetOutput
) -> list[dg.AssetCheckResult]:
    """Put a failure on the asset's page, and return the results of its checks."""
    # The page shows only the latest materialisation, and would show one of this run as a success.
    event = dg.AssetMaterialization(names.key(asset.name), metadata=_metadata(failure.notes))
    instance.report_runless_asset_event(event)
    keep_unsynced(instance, names)
    return _check_results(failure.checks)


def _evaluation(
    instance: dg.DagsterInstance, key: dg.AssetKey, name: str, check: Check, model_id: str | None = None
) -> dg.AssetCheckEvaluation:
    """Return a check's evaluation that points to the latest materialisation, as the UI hides any other."""
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[model_id] if model_id else None)
    target = None
    for record in instance.fetch_materializations(wanted, limit=1).records:
        target = AssetCheckEvaluationTargetMaterializationData(
            storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
        )
    return dg.AssetCheckEvaluation(key, name, partition=model_id, target_materialization_data=target, **_outcome(check))


def show_without_a_run(instance: dg.DagsterInstance, key: dg.AssetKey, page: AssetOutput) -> None:
    """Put these entries and checks on an asset's page. Its data version stays, so that nothing becomes unsynced."""
    last = instance.get_latest_materialization_event(key)
    tags = (last.asset_materialization.tags if last and last.asset_materialization else None) or {}
    version = {DATA_VERSION: tags.get(DATA_VERSION, "none")}
    instance.report_runless_asset_event(dg.AssetMaterialization(key, metadata=_metadata(page.notes), tags=version))
    for name, check in page.checks.items():
        instance.report_runless_asset_event(_evaluation(instance, key, name, check))


def show_partition(context: dg.OpExecutionContext, names: Names, asset: Asset, asset_context: AssetContext) -> None:
    """Record in this run a model's partition that was made with no step of its own."""
    if stored := asset.last(asset_context):
        metadata = _metadata(stored.stamp.notes)
        context.log_event(dg.AssetMaterialization(names.key(asset.name), None, metadata, asset_context.model_id))


def is_shown(instance: dg.DagsterInstance, key: dg.AssetKey, page: AssetOutput) -> bool:
    """Return whether an asset's page has these texts and checks already."""
    event = instance.get_latest_materialization_event(key)
    shown = event.asset_materialization.metadata if event and event.asset_materialization else {}
    texts = {label: note for label, note in page.notes.items() if isinstance(note, str)}
    if any(label not in shown or shown[label].value != text for label, text in texts.items()):
        return False
    for name, check in page.checks.items():
        latest = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(key, name))
        if not latest or not latest.event or not latest.evaluation or latest.evaluation.description != check.reason:
            return False
    return True


def repeat_hidden_checks(context: dg.AssetExecutionContext, checks: Mapping[str, Check]) -> None:
    """Report again each check that a later run has hidden.

    The UI takes a check from the run that began last, and shows none if another run has materialised since.
    """
    instance = context.instance
    key = context.asset_key
    for name, check in checks.items():
        latest = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(key, name))
        if latest and latest.run_id != context.run.run_id:
            instance.report_runless_asset_event(_evaluation(instance, key, name, check))


def _last_checks(asset: Asset, asset_context: AssetContext, name: str) -> dict[str, Check]:
    stored = {model_id: asset.last(asset_context.for_model(model_id)) for model_id in asset_context.study.models}
    return {key: each.stamp.checks[name] for key, each in stored.items() if each and name in each.stamp.checks}


def repeat_failed_checks(context: dg.AssetExecutionContext, names: Names, asset_context: AssetContext) -> None:
    """Repeat the gravest failure of each model's check.

    A check's pane shows only its latest evaluation, whichever model that was for. These are events of this run,
    since Dagster can store only one runless evaluation of a partition's check.
    """
    for asset in (each for each in ASSETS.values() if each.per_model):
        for name in asset.checks:
            checks = _last_checks(asset, asset_context, name)
            failed = [model_id for model_id, check in checks.items() if not check.passed]
            if failed:
                gravest = max(failed, key=lambda model_id: checks[model_id].grave)
                reason = f"{gravest}: {checks[gravest].reason}"
                if len(failed) > 1:
                    reason = f"Fails for {', '.join(failed)}. {reason}"
                check = replace(checks[gravest], reason=reason)
                context.log_event(_evaluation(context.instance, names.key(asset.name), name, check, gravest))
