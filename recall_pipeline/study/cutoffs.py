"""The shipped registry of training cutoffs."""

import datetime as dt
import tomllib
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from recall_pipeline.study.model_names import plain_name, without_build
from recall_pipeline.study.validators import last_day

REGISTRY = Path(__file__).with_name("cutoffs.toml")
_FIREWORKS_PREFIX = "accounts/fireworks/models"


@dataclass(frozen=True)
class KnownCutoff:
    day: dt.date
    kind: str
    source: str
    released: dt.date | None = None
    closed: bool = False
    maker: str | None = None
    redirected: bool = False  # The name was an older model's, and the dates are those of its successor.

    @property
    def basis(self) -> str:
        if self.redirected:
            return f"{self.kind}, for the newer model that this name now leads to: {self.source}"
        return f"{self.kind}: {self.source}"


@cache
def _tables() -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads(REGISTRY.read_text("utf-8"))


def registry() -> list[dict[str, Any]]:
    return _tables()["models"]


def _matches(name: str, patterns: list[str]) -> bool:
    # Compiling hundreds of patterns would delay every command, so those that begin with another letter are skipped.
    return any(fnmatchcase(name, pattern) for pattern in patterns if pattern[0] in f"*?[{name[:1]}")


def is_moving(model_id: str) -> bool:
    """Return whether the maker keeps replacing the weights behind this name, so that no date holds for long."""
    name = plain_name(model_id).rpartition("/")[2]
    return any(_matches(name, entry["names"]) for entry in _tables()["moving"])


@cache
def known_cutoff(model_id: str, by_release: bool = False) -> KnownCutoff | None:
    """Return the registry's cutoff for a maker's own model, or None.

    Someone else's copy may have been trained further, so it has none.
    """
    owner, _, name = plain_name(model_id).rpartition("/")
    for entry in registry():
        if owner not in ("", _FIREWORKS_PREFIX, *entry["owners"]):
            continue
        if _matches(name, entry["names"]):
            return _cutoff_of(entry, by_release)
        if _matches(name, entry.get("redirected", [])):
            return replace(_cutoff_of(entry, by_release), redirected=True)
    plain = plain_name(model_id)
    return None if without_build(plain) == plain else known_cutoff(without_build(plain), by_release)


def _cutoff_of(entry: dict[str, Any], by_release: bool) -> KnownCutoff:
    """Return a registry entry's cutoff, or its release date if that is asked for or it has no other."""
    released = last_day(entry["released"]) if "released" in entry else None
    if released and (by_release or "cutoff" not in entry):
        day = released
        kind = "released"
        source = entry.get("released_source") or entry["source"]
    else:
        day = last_day(entry["cutoff"])
        kind = entry.get("kind", "documented")
        source = entry["source"]
    return KnownCutoff(day, kind, source, released, entry.get("closed", False), entry.get("maker"))
