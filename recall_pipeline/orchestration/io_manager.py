"""Our outputs as DataFrames, for the assets of a user's own project."""

from typing import Any

import dagster as dg
import pandas as pd

from recall_pipeline.orchestration.resources import StudyResource
from recall_pipeline.pipeline.asset import RESULTS, Snapshot
from recall_pipeline.pipeline.graph import ASSETS, forecasts, model_forecast, top3
from recall_pipeline.pipeline.steps.positions import morning_of
from recall_pipeline.results.exports import summary
from recall_pipeline.results.types import Result
from recall_pipeline.stamps import Stored


def _as_table(stored: Stored) -> pd.DataFrame:
    """Return an asset's main file as a table. A JSON file becomes one line."""
    if stored.path().suffix == ".parquet":
        return stored.table()
    return pd.json_normalize(stored.value(dict))


class StudyIOManager(dg.IOManager):
    """An asset with partitions loads as one table with a `model` column, without the models that have no result."""

    def __init__(self, study: StudyResource) -> None:
        self.study = study

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """Each asset has written and stamped its files by now, since they must be readable without Dagster."""

    def load_input(self, context: dg.InputContext) -> pd.DataFrame:
        asset = ASSETS[context.asset_key.path[-1]]
        snapshot = Snapshot(self.study.asset_context())
        if asset.group == RESULTS:
            if ranking := snapshot.current(top3):
                return summary(ranking.value(Result))
        elif asset is model_forecast:  # With the weights that can be traded now.
            inputs, keys = snapshot.inputs(forecasts, None), context.asset_partition_keys
            if any(map(inputs[asset.name].get, keys)):
                table = morning_of(snapshot.context, **inputs)[1]
                return table[table["model"].isin(keys)].reset_index(drop=True)
        elif asset.per_model:
            tables = []
            for model_id in context.asset_partition_keys:
                stored = snapshot.current(asset, model_id) if model_id in snapshot.context.study.models else None
                if stored:
                    tables.append(_as_table(stored).assign(model=model_id))
            if tables:
                return pd.concat(tables, ignore_index=True)
        elif stored := snapshot.current(asset):
            return _as_table(stored)
        root = snapshot.context.store.root
        raise dg.Failure(f"{asset.name} is missing or outdated in {root}. Materialise it first.")


def io_manager_for(resource_key: str) -> dg.IOManagerDefinition:
    return dg.IOManagerDefinition(
        lambda context: StudyIOManager(getattr(context.resources, resource_key)), required_resource_keys={resource_key}
    )
