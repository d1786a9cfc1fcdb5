"""Rank language models on dated questions without rewarding their memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recall_pipeline.auditing import audit as audit
    from recall_pipeline.errors import InputError as InputError
    from recall_pipeline.errors import ModelError as ModelError
    from recall_pipeline.forecasting import forecast as forecast
    from recall_pipeline.guard import Guard as Guard
    from recall_pipeline.guard import GuardedAnswer as GuardedAnswer
    from recall_pipeline.library import EvalRow as EvalRow
    from recall_pipeline.library import build_baseline as build_baseline
    from recall_pipeline.library import open_model as open_model
    from recall_pipeline.library import train as train
    from recall_pipeline.mia.calibrator import MCSCalibrator as MCSCalibrator
    from recall_pipeline.mia.control import ControlBaseline as ControlBaseline
    from recall_pipeline.mia.control import standardise as standardise
    from recall_pipeline.mia.features import MiaFeatures as MiaFeatures
    from recall_pipeline.mia.features import compute_mia_features as compute_mia_features

# Imported on first use, so that `recall-pipeline --help` loads no numerical library.
_MODULE_OF = {
    "ControlBaseline": "mia.control",
    "EvalRow": "library",
    "Guard": "guard",
    "GuardedAnswer": "guard",
    "InputError": "errors",
    "MCSCalibrator": "mia.calibrator",
    "MiaFeatures": "mia.features",
    "ModelError": "errors",
    "audit": "auditing",
    "build_baseline": "library",
    "compute_mia_features": "mia.features",
    "forecast": "forecasting",
    "open_model": "library",
    "standardise": "mia.control",
    "train": "library",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
