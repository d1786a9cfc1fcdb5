"""The code location: `dagster dev -m recall_pipeline.definitions`."""

from recall_pipeline.garbage import collecting_less_often
from recall_pipeline.locations import celery_broker

with collecting_less_often():
    from recall_pipeline.orchestration.defs import standalone_defs

    defs = standalone_defs(on_workers=bool(celery_broker()))
