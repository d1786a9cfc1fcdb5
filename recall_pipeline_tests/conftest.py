import logging
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from recall_pipeline_tests.support.stand_in import Pretender, StandIn

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest tests first, so that no core is idle at the end."""
    longest = ("test_cluster.py", "test_planting.py", "test_assets.py", "test_error_rates.py")
    items.sort(key=lambda test: test.path.name not in longest)


@pytest.fixture(scope="session", autouse=True)
def own_environment():
    """Keep the user's downloads, and none of their settings, keys or rate limits."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as scratch:
        caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(caches / "huggingface")))
        patch.setenv("PIP_CACHE_DIR", os.environ.get("PIP_CACHE_DIR", str(caches / "pip")))
        patch.setenv("XDG_CACHE_HOME", scratch)
        # Or each of the many processes that the tests start would compile its imports again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        for name in list(os.environ):
            if name.startswith(("RECALL_", "DAGSTER_")) or name.endswith("_API_KEY"):
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def own_logging():
    """The command sends the package's log to the terminal alone, where `caplog` would not see it."""
    log = logging.getLogger("recall_pipeline")
    yield
    log.handlers.clear()
    log.propagate = True
    log.setLevel(logging.NOTSET)


@pytest.fixture
def server():
    with StandIn({"m": Pretender()}) as running:
        yield running
