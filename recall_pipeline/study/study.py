"""A loaded study file: its settings and its models."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from recall_pipeline.store import file_digest
from recall_pipeline.study.discovered import Discovery
from recall_pipeline.study.models import Model
from recall_pipeline.study.settings import Settings
from recall_pipeline.study.sources import Source


@dataclass(frozen=True)
class Study:
    path: Path
    settings: Settings
    models: dict[str, Model]
    reference: Source | None
    discoveries: list[Discovery]
    limit: int | None = None
    # For a study that was given from Python, a hash of its settings and functions, which are in no file.
    given_hash: str = ""

    def file(self, name: str) -> Path:
        return self.path.parent / name.replace("\\", "/")

    @cached_property
    def input_hashes(self) -> dict[str, str]:
        """Return the hash of the study file, and then of each file that it names. A missing file has ''."""
        settings = self.settings
        names = [self.path.name, settings.rows, settings.is_memorized, settings.oos_control]
        names += [entry.predictions for entry in settings.models]
        if settings.cutoffs not in ("documented", "release"):
            names.append(settings.cutoffs)
        hashes = {}
        for name in names:
            if name:
                path = self.file(name)
                hashes[name] = file_digest(path) if path.exists() else ""
        if self.given_hash:
            hashes[self.path.name] = self.given_hash
        return hashes
