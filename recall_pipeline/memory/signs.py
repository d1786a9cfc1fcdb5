"""What a test of memory gives, and the cutoff that follows from it."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from recall_pipeline.memory import thresholds
from recall_pipeline.stats.changepoint import DateRange

# Only memory can give a "proof". An easier past can also give a "doubt". A "precaution" moves the cutoff, but doesn't
# count against the model.
Kind = Literal["proof", "doubt", "precaution"]

# Each sign that a model can show, with what it means.
PROOFS = {
    "recall": "given only a subject and its dates, it knows the outcome",
    "late-recall": "it knows outcomes from after its declared cutoff",
    "link": "the rows that look memorised are the ones that it gets right",
}
DOUBTS = {
    "fall": "its edge falls at its cutoff",
    "late-fall": "its edge falls at a date after its declared cutoff",
    "familiar-fall": "its edge is on the rows that look memorised, and falls on clean rows",
    "masked-fall": "its edge falls when the subject and dates are hidden",
}


@dataclass(frozen=True)
class MemoryTest:
    """One test's result. `p` is its p-value against an honest model, and `end` the last day that it seems to know."""

    name: str
    p: float
    kind: Kind
    end: DateRange | None = None

    @property
    def is_sign(self) -> bool:
        """Return whether the test counts against the model: it is significant, and is more than a precaution."""
        return self.kind != "precaution" and self.p < thresholds.SIGN_ALPHA


def signs_of(tests: Iterable[MemoryTest]) -> list[str]:
    """Return the names of the tests that count against the model, with proofs before doubts."""
    found = {each.name for each in tests if each.is_sign}
    return [name for name in PROOFS | DOUBTS if name in found]


def has_proof(signs: Iterable[str]) -> bool:
    """Return whether any of these signs is one that skill or an easier past can't produce."""
    return any(sign in PROOFS for sign in signs)


def explained(signs: Iterable[str]) -> str:
    """Return what these signs mean, as clauses joined by semicolons."""
    return "; ".join((PROOFS | DOUBTS)[sign] for sign in signs)


def latest_end(declared: dt.date, tests: Iterable[MemoryTest]) -> dt.date:
    """Return the cutoff that these tests call for, or `declared` if none finds memory after it.

    A significant test whose end's whole 95% range is after `declared` asks for the later of that range's top and a year
    past the end. The latest such day holds. An earlier end moves nothing, because "unknown" is no proof of ignorance.
    """
    ends = [each.end for each in tests if each.end and each.p < thresholds.MOVE_ALPHA]
    return max((max(end.hi, end.date + thresholds.MARGIN) for end in ends if end.lo > declared), default=declared)
