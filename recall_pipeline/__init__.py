"""Rank language models on dated questions without rewarding their memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from recall_pipeline.garbage import collecting_less_often

if TYPE_CHECKING:
    from recall_pipeline.api.auditing import audit as audit
    from recall_pipeline.api.forecasting import forecast as forecast
    from recall_pipeline.api.guard import Guard as Guard
    from recall_pipeline.api.guard import GuardedAnswer as GuardedAnswer
    from recall_pipeline.api.library import EvalRow as EvalRow
    from recall_pipeline.api.library import build_baseline as build_baseline
    from recall_pipeline.api.library import open_model as open_model
    from recall_pipeline.api.library import train as train
    from recall_pipeline.api.market_rows import make_rows as make_rows
    from recall_pipeline.api.results import Results as Results
    from recall_pipeline.api.results import load as load
    from recall_pipeline.api.running import run as run
    from recall_pipeline.errors import InputError as InputError
    from recall_pipeline.errors import ModelError as ModelError
    from recall_pipeline.mia.calibrator import MCSCalibrator as MCSCalibrator
    from recall_pipeline.mia.control import ControlBaseline as ControlBaseline
    from recall_pipeline.mia.control import standardise as standardise
    from recall_pipeline.mia.features import MiaFeatures as MiaFeatures
    from recall_pipeline.mia.features import compute_mia_features as compute_mia_features

# Imported on first use, so that `recall-pipeline --help` loads no numerical library.
_MODULE_OF = {
    "ControlBaseline": "mia.control",
    "EvalRow": "api.library",
    "Guard": "api.guard",
    "GuardedAnswer": "api.guard",
    "InputError": "errors",
    "MCSCalibrator": "mia.calibrator",
    "MiaFeatures": "mia.features",
    "ModelError": "errors",
    "audit": "api.auditing",
    "build_baseline": "api.library",
    "compute_mia_features": "mia.features",
    "forecast": "api.forecasting",
    "make_rows": "api.market_rows",
    "open_model": "api.library",
    "Results": "api.results",
    "load": "api.results",
    "run": "api.running",
    "standardise": "mia.control",
    "train": "api.library",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with collecting_less_often():
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
