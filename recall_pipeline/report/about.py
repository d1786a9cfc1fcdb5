"""What the page is about: its files, its period, its subjects and the day of its run."""

from recall_pipeline.report.formatting import count, listed
from recall_pipeline.results.exhibits import About
from recall_pipeline.results.types import Result

# The line above the verdict names the subjects only if they fit in this many characters.
_ROOM_FOR_SUBJECTS = 40


def files(result: Result, about: About | None) -> str:
    return listed(about.files, 3) if about else result.study


def _period(about: About) -> str:
    if about.first is None:
        return ""
    return str(about.first) if about.first == about.last else f"{about.first} to {about.last}"


def _subjects(about: About) -> str:
    if not about.subjects:
        return ""
    names = ", ".join(about.commonest)
    if about.subjects == len(about.commonest) and len(names) <= _ROOM_FOR_SUBJECTS:
        return names
    return count(about.subjects, "subject")


def heading(result: Result, about: About | None) -> list[str]:
    """The parts of the line above the verdict."""
    sizes = [count(result.rows, "row"), count(len(result.models), "model")]
    if not about:
        return [result.study, *sizes]
    parts = [files(result, about), _period(about), _subjects(about), *sizes, f"run on {about.made_on}"]
    return [part for part in parts if part]


def facts(about: About) -> list[list[str]]:
    """The same in full, for the end of the page."""
    subjects = ", ".join(about.commonest)
    if about.subjects > len(about.commonest):
        subjects += f" and {about.subjects - len(about.commonest):,} more"
    lines = [
        ["Made from", ", ".join(about.files)],
        ["Period", _period(about)],
        ["Subjects", subjects],
        ["Run on", f"{about.made_on}, by recall-pipeline"],
    ]
    return [line for line in lines if line[1]]
