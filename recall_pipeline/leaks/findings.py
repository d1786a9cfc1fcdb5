"""What the search for hindsight found, as it is stored."""

from dataclasses import dataclass, field

EXAMPLES = 3
REMEDY = "Check that each text and price was public before its row's entry, and that the return starts after it."
_CHARACTERS_AROUND = 70


@dataclass(frozen=True)
class LeakyRow:
    """A row whose prompt seems to know its outcome. `outcome` is its return, or None if it has only a direction."""

    row_id: str
    excerpt: str
    direction: int
    outcome: float | None


@dataclass(frozen=True)
class Leak:
    """`evidence` is a sentence with the figures that show the leak."""

    evidence: str
    examples: list[LeakyRow]


@dataclass(frozen=True)
class Hindsight:
    """The leaks in a study's prompts. Rows with no prompts can't be searched."""

    searched: bool = False
    leaks: list[Leak] = field(default_factory=list)


def excerpt(prompt: str, position: int) -> str:
    """Return the part of a prompt around this position, on one line."""
    start, end = max(position - _CHARACTERS_AROUND, 0), position + _CHARACTERS_AROUND
    text = " ".join(prompt[start:end].split())
    return f"{'...' if start else ''}{text}{'...' if end < len(prompt) else ''}"


def described(example: LeakyRow) -> str:
    """Return such as: AAPL 2024-03-01, which then returned +4.10%: "Apple soars"."""
    outcome = {1: "went up", 0: "stayed flat", -1: "went down"}[example.direction]
    if example.outcome is not None:
        outcome = f"returned {example.outcome:+.2%}"
    return f'{example.row_id}, which then {outcome}: "{example.excerpt}"'
