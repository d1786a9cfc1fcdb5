"""A study that is given from Python. It stays in memory, since an output folder may hold no key and name no code."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from recall_pipeline.errors import InputError
from recall_pipeline.store import digest
from recall_pipeline.study.python_code import PythonCode
from recall_pipeline.study.settings import Settings


@dataclass(frozen=True)
class GivenStudy:
    """`functions` has the code of each model whose `call` is a function, by the model's id."""

    settings: Settings
    functions: dict[str, PythonCode]

    @property
    def hash(self) -> str:
        return digest(self.settings, {model_id: code.fingerprint for model_id, code in self.functions.items()})


# A Dagster run is configured with plain values, so it finds its study here by name.
_HELD: dict[str, GivenStudy] = {}


@contextmanager
def held(study: GivenStudy) -> Iterator[str]:
    """Yield a name by which this process finds the study until the block ends."""
    name = uuid.uuid4().hex
    _HELD[name] = study
    try:
        yield name
    finally:
        del _HELD[name]


def given_study(name: str) -> GivenStudy:
    if name not in _HELD:
        raise InputError("This study was given from Python, and is in no file. Call `run` there again.")
    return _HELD[name]
