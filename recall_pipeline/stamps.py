"""What a stored output was made from. The bare Dagster CLI keeps no history, so the folder must."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from recall_pipeline.store import digest, file_digest, read_json

T = TypeVar("T")


@dataclass(frozen=True)
class Check:
    passed: bool
    reason: str
    grave: bool = False


@dataclass(frozen=True)
class Stamp:
    """`inputs` covers the asset's code version, its settings and its upstream files. `files` has its own hashes.

    `given` is the hash of rows that came from outside, and `retry` says that a later run should try for more.
    `notes` and `checks` are what the Dagster UI shows.
    """

    inputs: str
    files: dict[str, str]
    given: str = ""
    retry: bool = False
    notes: dict[str, Any] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)


@dataclass(frozen=True)
class Stored:
    """One asset's files, under the output folder `root`."""

    root: Path
    stamp: Stamp

    def __hash__(self) -> int:
        """Equal ones hold the same files, so that `lru_cache` can keep what a step has read for the next."""
        return hash(self.version)

    @property
    def version(self) -> str:
        return digest(self.stamp.files)

    @property
    def is_whole(self) -> bool:
        files = {self.root / name: expected for name, expected in self.stamp.files.items()}
        return all(path.is_file() and file_digest(path) == expected for path, expected in files.items())

    def path(self, name: str | None = None) -> Path:
        """Return the path of the file with this name, or else of the first."""
        return next(self.root / each for each in self.stamp.files if name in (None, Path(each).name))

    def has(self, name: str) -> bool:
        return any(Path(each).name == name for each in self.stamp.files)

    def table(self, name: str | None = None, **options: Any) -> pd.DataFrame:
        return pd.read_parquet(self.path(name), **options)

    def value(self, kind: type[T], name: str | None = None) -> T:
        return read_json(self.path(name), kind)
