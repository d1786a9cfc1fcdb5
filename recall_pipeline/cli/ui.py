"""recall-pipeline ui"""

import os
import signal
import socket
import sys
from argparse import Namespace
from pathlib import Path

from recall_pipeline.errors import InputError
from recall_pipeline.locations import out_path, study_path
from recall_pipeline.orchestration import report_server
from recall_pipeline.orchestration.instance import dagster_home, end_abandoned_runs, with_working_history
from recall_pipeline.orchestration.report_server import ADDRESS_VARIABLE, HOST
from recall_pipeline.pipeline.steps.results import PAGE
from recall_pipeline.rows.inputs import checked_inputs
from recall_pipeline.store import Store, write_text
from recall_pipeline.study.load import load_study

# Not the next port, which is where a second study's UI is usually put.
_REPORT_PORT_OFFSET = 1000


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "there is no such port"
        raise InputError(f"Port {port} can't be used ({reason}). Choose another with --port.") from None


def _start_report_server(store: Store, port: int) -> str:
    """Start the report's server, and return its address.

    A second UI for one folder is refused, since its daemon would start every sensor's runs again.
    """
    lock_file = store.lock("ui").lock_file
    note = Path(lock_file).with_suffix(".port")
    report = report_server.start(store.root / PAGE, port + _REPORT_PORT_OFFSET, lock_file)
    if report is None:
        where = f" at http://{HOST}:{note.read_text()}" if note.exists() else ""
        raise InputError(f"A UI for {store.root} is already running{where}. Open that one, or stop it first.")
    write_text(note, str(port))
    return report


def main(options: Namespace) -> int:
    study = study_path(options.study).absolute()
    out = out_path(options.out).absolute()
    port = options.port
    store = Store.at(out)
    checked_inputs(load_study(study, store))
    report = _start_report_server(store, port)
    _require_free(port)
    with_working_history(store, lambda home, instance: end_abandoned_runs(store, home, instance))
    settings = {
        "DAGSTER_HOME": str(dagster_home(store)),
        "RECALL_STUDY": str(study),
        "RECALL_OUT": str(out),
        ADDRESS_VARIABLE: report,
    }
    print(f"The Dagster UI will be at http://{HOST}:{port}/assets/top3\nThe report is at {report}", flush=True)
    # In a background job Ctrl-C is ignored, and a Dagster that inherits this ignores `kill` too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    command = [sys.executable, "-m", "dagster", "dev", "-m", "recall_pipeline.definitions", "-h", HOST, "-p", str(port)]
    os.execve(sys.executable, command, os.environ | settings)
