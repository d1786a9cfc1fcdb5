"""forecasts.csv, and the models that it is about by default."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd

from recall_pipeline.analysis.blend import Member, blend_signals
from recall_pipeline.forward.positions import HISTORY_COLUMNS
from recall_pipeline.race.rounds import LEADERS
from recall_pipeline.results.exports import csv_text
from recall_pipeline.results.types import UNFINISHED, ModelResult, Result
from recall_pipeline.study.models import Model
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
    "deadline": "datetime64[ms, UTC]",
    "status": "str",
}
_MOMENTS = ("answered_at", "deadline")


def no_forecasts() -> pd.DataFrame:
    return pd.DataFrame(columns=list(COLUMNS)).astype(COLUMNS)


def table_of(answers: pd.DataFrame) -> pd.DataFrame:
    """Return open rows, with their answers, weights and statuses, as a table of forecasts."""
    in_utc = {name: pd.to_datetime(answers[name]).dt.tz_localize("UTC") for name in _MOMENTS}
    return answers.assign(**in_utc)[list(COLUMNS)].astype(COLUMNS)


def table_with_all_columns(stored: pd.DataFrame) -> pd.DataFrame:
    """Return a stored table of forecasts. One of format 3 had no deadline and no status."""
    return pd.concat([no_forecasts(), stored])


def as_written(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its dates and times as text, and None for a blank."""
    moments = {name: table[name].dt.strftime("%Y-%m-%dT%H:%M:%SZ") for name in _MOMENTS}
    written = table.assign(date=table["date"].dt.strftime("%Y-%m-%d"), **moments)
    return written.astype(object).where(written.notna(), None)


def forecasts_csv(table: pd.DataFrame) -> str:
    return csv_text(list(COLUMNS), as_written(table).itertuples(index=False))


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


def _needs_live_answers(model: Model, line: ModelResult | None, has_forecast: bool) -> bool:
    """Return whether only a forecast can give a model the rows that it is judged on, or it has no result yet.

    One that is outdated or has failed goes on as it was.
    """
    if model.live_only or line is None or line.status in ("waiting", "missing"):
        return True
    if line.recommended or "needs-live-test" in line.warnings or (line.assessment and line.assessment.live_only):
        return True
    return line.status in UNFINISHED and has_forecast


def reasons_not_to_ask(study: Study, result: Result | None, have_forecast: Collection[str]) -> dict[str, str | None]:
    """Return why each model is not asked by default, or None if it is. The last result's top three come first."""
    lines = {model.model: model for model in result.models} if result else {}
    leaders = [model_id for model_id in _leaders(result) if model_id in study.models] if result else []
    reasons: dict[str, str | None] = dict.fromkeys(leaders)
    for model in study.models.values():
        line = lines.get(model.id)
        if model.planted:
            reasons[model.id] = "planted"
        elif model.id in leaders or _needs_live_answers(model, line, model.id in have_forecast):
            reasons[model.id] = None
        elif line:
            reasons[model.id] = "outside the top three" if line.rank else line.status
    return reasons


def blend_name(model_ids: Collection[str]) -> str:
    name = BLEND
    while name in model_ids:
        name = f"({name})"
    return name


def blended(members: Sequence[Member], answers: Mapping[str, pd.DataFrame], open_rows: pd.DataFrame) -> pd.DataFrame:
    """Return the open rows that a member was asked, with the blend's signal and the time of its last answer."""
    asked = pd.concat([answers[member.model]["row_id"] for member in members])
    rows = open_rows[open_rows["row_id"].isin(asked)]
    own = {member.model: answers[member.model].set_index("row_id").reindex(rows["row_id"]) for member in members}
    times = pd.concat([table["answered_at"] for table in own.values()], axis=1).max(axis=1).to_numpy()
    signal = blend_signals(members, {model_id: table["signal"].to_numpy() for model_id, table in own.items()})
    return rows.assign(signal=signal, answered_at=times, is_timely=times <= rows["deadline"])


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
