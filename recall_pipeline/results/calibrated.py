"""All that Guard needs of a model, in one file so that its parts always belong together."""

from dataclasses import dataclass
from pathlib import Path

from recall_pipeline.asking.metadata import Reference
from recall_pipeline.backends.protocol import Abilities
from recall_pipeline.mia.calibrator import Coefficients, NoCalibrator
from recall_pipeline.mia.control import ControlBaseline
from recall_pipeline.mia.trust_result import Trust
from recall_pipeline.store import Store, read_json, read_json_if_any
from recall_pipeline.study.sources import Source

FILE = "guard.json"


@dataclass(frozen=True)
class Calibrated:
    """The contents of guard.json.

    `min_k_pp_floor` is the bound that its features were computed with. None is no bound, as in older files.
    """

    source: Source
    abilities: Abilities
    reference: Reference | None
    baseline: ControlBaseline
    calibrator: Coefficients | None
    no_calibrator: str | None
    audit: Trust | None
    min_k_pp_floor: float | None = None


def read_calibrator(path: Path) -> Coefficients | NoCalibrator:
    """Return the coefficients in a calibrator.json, or the reason why the model has none."""
    return read_json_if_any(path, NoCalibrator) or read_json(path, Coefficients)


def read_calibrated(store: Store, model_id: str) -> Calibrated | None:
    """Return what the model's last finished run stored for Guard, or None if there is no such file."""
    path = store.folder(model_id) / FILE
    return read_json(path, Calibrated) if path.exists() else None
