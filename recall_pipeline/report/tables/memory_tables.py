"""The tables of who remembers, and of how much memory inflates a backtest."""

from recall_pipeline.memory.findings import Drop, Inflation, Memory, RecallRate
from recall_pipeline.report.formatting import (
    NONE,
    ROWS_WORTH_QUOTING,
    TOO_FEW,
    plain,
    plain_range,
    points_range,
)
from recall_pipeline.report.tables.tables import TextTable, has_enough_clean_rows, naive_order, table_of
from recall_pipeline.results.types import ModelResult, Result
from recall_pipeline.study.models import LIVE_ONLY


def _fall(drop: Drop | None, decimals: int) -> str:
    if drop is None:
        return NONE
    control = f", control {plain(drop.control_fall, decimals)}" if abs(drop.control_fall) > 1e-9 else ""
    return f"{plain(drop.exposed, decimals)} → {plain(drop.clean, decimals)}{control}"


def _inflation(model: ModelResult) -> Inflation | None:
    """Its inflation, if there are enough rows on both sides of its cutoff to quote it."""
    found = model.memory.inflation if model.memory else None
    if found and found.exposed_rows >= ROWS_WORTH_QUOTING and has_enough_clean_rows(model):
        return found
    return None


def has_enough_recall(rate: RecallRate, memory: Memory) -> bool:
    """Whether a rate of recall is shown. One that proves memory is, however few answers it took."""
    return rate.answered >= ROWS_WORTH_QUOTING or (rate is memory.recall_exposed and "recall" in memory.signs)


def _recall(memory: Memory) -> str:
    rate = memory.recall_exposed
    if rate is None or rate.correlation is None:
        return NONE
    return plain_range(rate.correlation) if has_enough_recall(rate, memory) else TOO_FEW


def _cutoff(model: ModelResult, memory: Memory) -> str:
    if model.cutoff_basis == LIVE_ONLY:
        return "live"
    return str(memory.cutoff) if memory.cutoff == model.cutoff else f"{memory.cutoff} (moved)"


def memory(result: Result) -> list[TextTable]:
    lines = []
    for model in naive_order(result):
        assert model.memory
        found, inflation = model.memory, _inflation(model)
        lines.append(
            {
                "Model": model.model,
                "Verdict": found.verdict,
                "Cutoff": _cutoff(model, found),
                "Memory ends": str(found.end.date) if found.end else "",
                "Recall (95%)": _recall(found),
                "IC before → after": _fall(inflation.ic if inflation else None, 3),
                "IC inflation (95%)": plain_range(inflation.ic.excess if inflation else None, 3),
                "Mask": found.mask.status if found.mask else "",
            }
        )
    notes = []
    if any(line["Recall (95%)"] != NONE for line in lines):
        notes.append("Recall is the correlation of its answers with the outcomes, given only a subject and its dates.")
    if any(map(_inflation, result.scored)):
        notes.append(
            "Inflation is the fall at the model's own cutoff, less the fall of a control with skill that saw neither "
            "period, if any."
        )
    if any(model.memory and model.memory.inflation and not _inflation(model) for model in result.scored):
        notes.append("No inflation is given with too few rows on one side of the cutoff.")
    return table_of("Who remembers", lines, " ".join(notes))


def short_memory(result: Result) -> list[TextTable]:
    """Return each model's verdict on memory, with its reason in a sentence."""
    lines = [
        {
            "Model": model.model,
            "Verdict": found.verdict,
            "Cutoff": _cutoff(model, found),
            "Why": f"{found.reason[:1].upper()}{found.reason[1:]}.",
        }
        for model in result.by_interest
        if (found := model.memory)
    ]
    return table_of("Who remembers", lines)


def inflation_facts(model: ModelResult) -> list[list[str]]:
    found = _inflation(model)
    if not found:
        return []
    facts = [["Inflation in IC", f"{_fall(found.ic, 3)}: {plain_range(found.ic.excess, 3)}"]]
    if found.sharpe:
        facts.append(["Inflation in Sharpe", f"{_fall(found.sharpe, 2)}: {plain_range(found.sharpe.excess)}"])
    control = found.control or "none had any skill, so this is the plain fall"
    return [*facts, ["Inflation in accuracy, in points", points_range(found.points)], ["Control", control]]
