"""The one resource: which study, and which output folder."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
import msgspec

from recall_pipeline.errors import InputError
from recall_pipeline.locations import out_path, study_path
from recall_pipeline.pipeline.asset import LAST_RANKING, LEDGER, MODEL_SETTINGS, STUDY, UNFINISHED_MODELS, AssetContext
from recall_pipeline.pipeline.dependencies import settings_version
from recall_pipeline.pipeline.graph import forecasts
from recall_pipeline.store import Store, digest, read_json_if_any, write_json
from recall_pipeline.study.load import Overrides, load_study, read_settings
from recall_pipeline.study.settings import Settings
from recall_pipeline.study.study import Study

UPDATE_JOB = "update_study"
BUDGET_TAG = "recall/budget"
DATA_VERSION = "dagster/data_version"


def report_version(instance: dg.DagsterInstance, key: dg.AssetKey, version: str, model_id: str | None = None) -> None:
    """Record an external asset's version, in two events.

    Dagster reads a partition's version from an observation, and a whole asset's from a materialisation.
    """
    for event in (dg.AssetObservation, dg.AssetMaterialization):
        instance.report_runless_asset_event(event(key, partition=model_id, tags={DATA_VERSION: version}))


@dataclass(frozen=True)
class Names:
    """What things are called under a key prefix, so that two studies can stand side by side."""

    prefix: tuple[str, ...] = ()

    def key(self, name: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, name])

    def of(self, name: str) -> str:
        return "_".join([*self.prefix, name]).replace("-", "_").replace(".", "_")


def _is_automated(settings: Settings) -> bool:
    return settings.automate or bool(settings.watch)


class StudyResource(dg.ConfigurableResource):
    """Left empty, `study` and `out` come from RECALL_STUDY and RECALL_OUT. `overrides` is for a trial or a repeat."""

    study: str = ""
    out: str = ""
    overrides: str = "{}"
    key_prefix: str = ""
    rows_from_asset: bool = False

    @property
    def names(self) -> Names:
        return Names(tuple(filter(None, self.key_prefix.split("/"))))

    @property
    def parsed_overrides(self) -> Overrides:
        return msgspec.json.decode(self.overrides, type=Overrides)

    @property
    def store(self) -> Store:
        return Store.at(out_path(self.out), trial=bool(self.parsed_overrides.limit))

    def asset_context(self) -> AssetContext:
        return AssetContext(load_study(study_path(self.study), self.store, self.parsed_overrides), self.store)

    @property
    def _record(self) -> Path:
        return self.store.folder(None) / "partitions.json"

    def is_automated(self) -> bool:
        """Return whether the study lets sensors spend. While it can't be read, what it last said holds."""
        try:
            return _is_automated(read_settings(study_path(self.study)))
        except InputError:
            return bool((read_json_if_any(self._record, dict) or {}).get("automated"))

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        # Before any step starts, since that is when Dagster notes which versions it was made from.
        if context.instance and context.run:
            with suppress(InputError, OSError):  # The step reports it, where the user will look.
                self.observe(context.instance, self.asset_context())

    def observe(self, instance: dg.DagsterInstance, asset_context: AssetContext) -> None:
        """Tell Dagster the study's present models, and the versions of its files, by which it shows what is stale."""
        with asset_context.store.lock("observing"):
            self._update_partitions(instance, asset_context.study)
            self._report_versions(instance, asset_context)

    def _update_partitions(self, instance: dg.DagsterInstance, study: Study) -> None:
        name = self.names.of("models")
        known = set(instance.get_dynamic_partitions(name))
        if new := [model_id for model_id in study.models if model_id not in known]:
            instance.add_dynamic_partitions(name, new)
        # Only this study's own are deleted, since a Dagster home may serve other studies too.
        before = read_json_if_any(self._record, dict) or {}
        for model_id in known.intersection(before.get("models", [])) - set(study.models):
            instance.delete_dynamic_partition(name, model_id)
        record = {"models": list(study.models), "automated": _is_automated(study.settings)}
        if before != record:
            write_json(self._record, record)

    def _report_versions(self, instance: dg.DagsterInstance, asset_context: AssetContext) -> None:
        study = asset_context.study
        versions = {model_id: settings_version(asset_context.for_model(model_id)) for model_id in study.models}
        study_version = digest(study.input_hashes, versions)
        if self._last_observed(instance, STUDY) == study_version:
            return
        # The UI warns that a run may fail if an asset upstream of it has never been materialised.
        for name in (UNFINISHED_MODELS, LEDGER, LAST_RANKING, forecasts.name):
            if self._last_observed(instance, name) is None:
                report_version(instance, self.names.key(name), "none")
        for model_id, version in versions.items():
            if self._last_observed(instance, MODEL_SETTINGS, model_id) != version:
                report_version(instance, self.names.key(MODEL_SETTINGS), version, model_id)
        report_version(instance, self.names.key(STUDY), study_version)

    def _last_observed(self, instance: dg.DagsterInstance, name: str, model_id: str | None = None) -> str | None:
        wanted = dg.AssetRecordsFilter(self.names.key(name), asset_partitions=[model_id] if model_id else None)
        found = [record.asset_materialization for record in instance.fetch_materializations(wanted, 1).records]
        return (found[0].tags or {}).get(DATA_VERSION) if found and found[0] else None
