"""The result in the few narrow lines that fit an asset's page in the Dagster UI."""

from typing import Any

from recall_pipeline.report import outdated
from recall_pipeline.report.formatting import count, listed
from recall_pipeline.report.tables import ranking_tables
from recall_pipeline.results.types import Result
from recall_pipeline.stamps import Check

MEMORY_CHECK, STATUS_CHECK = "none_contaminated", "up_to_date"
CHECKS = {
    MEMORY_CHECK: "Names the models that remember outcomes, and then fails. It warns of a suspect or a missing result.",
    STATUS_CHECK: "Warns if a model has no result for the present study, and fails if the study can't be read.",
}


def _with_verdict(result: Result, verdict: str) -> dict[str, str]:
    """The models whose present or last verdict this is, each with the name to show."""
    names = {}
    for model in result.models:
        if model.memory and model.memory.verdict == verdict:
            names[model.model] = model.model
        elif model.last_verdict and model.last_verdict.verdict == verdict:
            names[model.model] = f"{model.model} (outdated)"
    return names


def _named(result: Result, verdict: str) -> str:
    """The models with this verdict, and those of which it is not known. It is "none" only if all were tested."""
    found = _with_verdict(result, verdict)
    others = [model for model in result.models if model.model not in found]
    unknown = [model.model for model in others if not model.memory or model.memory.verdict == "untested"]
    parts = [", ".join(found.values())] if found else []
    if unknown:
        parts.append(f"not known for {', '.join(unknown)}")
    suspects = _with_verdict(result, "suspect") if verdict == "remembers" else {}
    cleared = len(others) - len(unknown) - sum(model not in unknown for model in suspects)
    if unknown and not found and suspects:
        parts.append(f"not ruled out for {', '.join(suspects.values())}")
    if unknown and not found and cleared:
        parts.append(f"not found in {count(cleared, 'other model')}")
    return "; ".join(parts) or ("none" if result.models else "not known")


def _memory_check(result: Result) -> Check:
    """An error if any model remembers, and a warning if one is suspect or unfinished."""
    contaminated, suspects = _with_verdict(result, "remembers"), _with_verdict(result, "suspect")
    reason = f"Contaminated: {_named(result, 'remembers')}."
    if suspects:
        reason += f" Suspect: {', '.join(suspects.values())}."
    passed = bool(result.models) and not (contaminated or suspects or result.unfinished)
    return Check(passed, reason, grave=bool(contaminated))


def status(result: Result) -> str:
    if not result.unfinished:
        return "Up to date."
    unfinished = listed([model.model for model in result.unfinished])
    return f"Outdated: launch the job update_study to finish {unfinished}."


def checks(result: Result) -> dict[str, Check]:
    return {MEMORY_CHECK: _memory_check(result), STATUS_CHECK: Check(not result.unfinished, status(result))}


def _as_metadata(lines: list[list[str]]) -> dict[str, Any]:
    header, *body = lines
    return {"table": [dict(zip(header, line, strict=True)) for line in body]}


def _verdicts(result: Result) -> dict[str, Any]:
    return {"contaminated": _named(result, "remembers"), "suspect": _named(result, "suspect")}


def last_known(result: Result) -> dict[str, Any]:
    """The entries that need no present result."""
    shown = {"status": status(result), **_verdicts(result)}
    if result.last_ranking:
        shown["last verdict"] = f"Outdated: {result.last_ranking.verdict}"
    if result.last_ranking and result.last_ranking.narrow_lines:
        shown["last ranking"] = _as_metadata(result.last_ranking.narrow_lines)
    return shown


def entries(result: Result) -> dict[str, Any]:
    """By their labels, in the order shown."""
    if not result.unfinished:
        shown = {"verdict": result.verdict, **_verdicts(result)}
    elif result.scored:
        shown = last_known(result) | {"verdict": result.verdict}
    else:
        shown = last_known(result)
    for table in ranking_tables.narrow_leaderboard(result):
        shown["leaderboard"] = _as_metadata(table.lines)
    shown["what to do"] = " ".join(outdated.steps(result)) or "nothing"
    if result.unfinished:
        shown["no result"] = " ".join(
            f"{model.model} ({model.status}): {str(model.reason).rstrip('.')}." for model in result.unfinished
        )
    return shown
