"""forecasts.csv, and the models that it is about by default."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd

from recall_pipeline.analysis.blend import Member, blend_signals
from recall_pipeline.forward.positions import HISTORY_COLUMNS
from recall_pipeline.race.rounds import LEADERS
from recall_pipeline.results.exports import csv_text
from recall_pipeline.results.types import UNFINISHED, ModelResult, Result
from recall_pipeline.study.study import Study

FILE = "forecasts.csv"
BLEND = "blend"
COLUMNS = {
    "model": "str",
    "row_id": "str",
    "date": "M8[ms]",
    "subject": "str",
    "signal": "float",
    "weight": "float",
    "answered_at": "datetime64[ms, UTC]",
}


def no_forecasts() -> pd.DataFrame:
    return pd.DataFrame(columns=list(COLUMNS)).astype(COLUMNS)


def table_of(answers: pd.DataFrame) -> pd.DataFrame:
    """Return open rows, with their answers from the ledger and their weights, as a table of forecasts."""
    return answers.assign(answered_at=answers["answered_at"].dt.tz_localize("UTC"))[list(COLUMNS)].astype(COLUMNS)


def forecasts_csv(table: pd.DataFrame) -> str:
    written = table.assign(
        date=table["date"].dt.strftime("%Y-%m-%d"), answered_at=table["answered_at"].dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    )
    return csv_text(list(COLUMNS), written.astype(object).where(written.notna(), None).itertuples(index=False))


def _leaders(result: Result) -> list[str]:
    """While models are being scored again, the ranking lacks them, so the one before it holds.

    A leader whose last run failed is asked too, since a day's live answers can't be had later.
    """
    if result.last_ranking and any(model.status == "outdated" for model in result.models):
        return result.last_ranking.models[:LEADERS]
    # The blend's members are the top three, unless the ranking is by another measure or distrusts one of them.
    members = [member.model for member in result.blend.members] if result.blend else []
    unfinished = {model.model for model in result.unfinished}
    last_leaders = result.last_ranking.models[:LEADERS] if result.last_ranking else []
    return [*(model.model for model in result.leaders), *members, *sorted(unfinished & set(last_leaders))]


def _is_waiting(model: ModelResult | None, has_forecast: bool) -> bool:
    """A model that has no result yet is waiting too. One that is outdated or has failed goes on as it was."""
    if model is None or model.status in ("waiting", "missing"):
        return True
    return model.status in UNFINISHED and has_forecast


def default_models(study: Study, result: Result | None, have_forecast: Collection[str]) -> list[str]:
    """Return the top three of the last result, and then the models that still wait for clean rows."""
    lines = {model.model: model for model in result.models} if result else {}
    leaders = [model_id for model_id in _leaders(result) if model_id in study.models] if result else []
    waiting = [
        model.id
        for model in study.models.values()
        if not model.planted and _is_waiting(lines.get(model.id), model.id in have_forecast)
    ]
    return list(dict.fromkeys([*leaders, *waiting]))


def blended(
    members: Sequence[Member], tables: Mapping[str, pd.DataFrame], open_rows: pd.DataFrame, model_ids: Collection[str]
) -> pd.DataFrame:
    """Return the open rows that a member answered, with the blend's signal and the time of its last answer."""
    name = BLEND
    while name in model_ids:
        name = f"({name})"
    own = {member.model: tables[member.model].set_index("row_id").reindex(open_rows["row_id"]) for member in members}
    times = pd.concat([table["answered_at"].dt.tz_localize(None) for table in own.values()], axis=1).max(axis=1)
    signal = blend_signals(members, {model_id: table["signal"].to_numpy() for model_id, table in own.items()})
    return open_rows.assign(model=name, signal=signal, answered_at=times.to_numpy()).dropna(subset="answered_at")


def earlier_signals(root: Path, model_id: str) -> pd.DataFrame:
    """Return the model's forecasts in the last report's records, by row. There are none before the first run."""
    path = root / "records.parquet"
    if not path.exists():
        return pd.DataFrame(columns=HISTORY_COLUMNS)
    records = pd.read_parquet(path, columns=["row_id", *HISTORY_COLUMNS], filters=[("model", "=", model_id)])
    return records.dropna(subset="signal").set_index("row_id")


def earlier_blend(root: Path, members: Sequence[Member]) -> pd.DataFrame:
    """Return what these members' blend would have said on the rows of the last report."""
    own = {member.model: earlier_signals(root, member.model) for member in members}
    rows = pd.concat(own.values())
    rows = rows[~rows.index.duplicated()]
    signals = {model_id: table["signal"].reindex(rows.index).to_numpy(float) for model_id, table in own.items()}
    return rows.assign(signal=blend_signals(members, signals))
