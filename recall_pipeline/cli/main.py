"""The command line's arguments. A command's module is imported only when it runs, so that --help is instant."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from recall_pipeline.cli.arguments import add_audit_price_options, add_rows_options, positive
from recall_pipeline.cli.console import set_up_process
from recall_pipeline.errors import InputError, ModelError
from recall_pipeline.exits import exit_code, one_line
from recall_pipeline.report.warnings import WARNINGS
from recall_pipeline.text import printable

EXIT_CODES = "exit codes: 0 done, 1 some model failed, 2 bad input or over budget, 3 a --fail-on warning was raised"


def _add_command(commands: Any, name: str, summary: str, study: bool = False, out: bool = False) -> Any:
    parser = commands.add_parser(
        name, help=summary, description=summary, epilog=EXIT_CODES if name in ("run", "audit") else None
    )
    if study:
        parser.add_argument(
            "study",
            nargs="?",
            type=Path,
            help="default: $RECALL_STUDY, else ./study.toml, else the shipped study",
        )
    if out:
        parser.add_argument("--out", type=Path, metavar="DIR", help="default: $RECALL_OUT, else ./out")
    return parser


def _add_selection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", action="append", metavar="ID", help="only this model; may be repeated")
    parser.add_argument("--limit", type=positive, metavar="N", help="a trial on N rows, written to DIR/trial")


def _add_result_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--fail-on",
        action="append",
        default=[],
        choices=list(WARNINGS),
        metavar="WARNING",
        help=f"exit 3 if a model has it; may be repeated: {', '.join(WARNINGS)}",
    )


def _add_check_and_run(commands: Any) -> None:
    check = _add_command(
        commands, "check", "validate a study, probe its models, and count the calls", study=True, out=True
    )
    _add_selection_options(check)
    run = _add_command(commands, "run", "score and rank a study's models", study=True, out=True)
    _add_selection_options(run)
    _add_result_options(run)
    run.add_argument("--from-manifest", type=Path, metavar="FILE", help="repeat the run that wrote this manifest")


def _add_audit(commands: Any) -> None:
    audit = _add_command(commands, "audit", "rank and test the answers of a backtest that you already have", out=True)
    audit.add_argument(
        "file", type=Path, metavar="FILE", help="with the columns date, signal, and return unless there are --prices"
    )
    audit.add_argument(
        "--cutoff", metavar="DATE", help="or live; for models with none in the file; default: the registry's"
    )
    audit.add_argument("--rank-by", choices=["ic", "timing", "sharpe", "accuracy", "brier"], help="default: ic")
    audit.add_argument("--trials", type=int, metavar="N", help="at least this many variants were tried on these rows")
    audit.add_argument("--cost-bps", type=float, metavar="X", help="charged on turnover (default 0)")
    audit.add_argument(
        "--column", action="append", default=[], metavar="ROLE=NAME", help="such as signal=alpha; may be repeated"
    )
    audit.add_argument(
        "--horizon", type=positive, metavar="N", help="the dates that a return spans, with no outcome_date"
    )
    audit.add_argument("--neutral", type=float, metavar="X", help="the signal that means no position (default 0)")
    audit.add_argument(
        "--factor", action="append", default=[], metavar="NAME", help="a numeric column to control for; may be repeated"
    )
    audit.add_argument("--groups", metavar="NAME", help="a column such as the sector, to control for")
    audit.add_argument("--timezone", metavar="ZONE", help="of times with no offset, such as Asia/Tokyo (default UTC)")
    audit.add_argument("--date-order", choices=["dmy", "mdy", "ymd"])
    audit.add_argument("--sheet", metavar="NAME")
    audit.add_argument("--encoding", metavar="NAME")
    audit.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or ,")
    audit.add_argument("--zero-means", choices=["down", "flat", "no"], help="in a column of only 0 and 1")
    audit.add_argument("--return-unit", choices=["fraction", "percent", "bps"])
    _add_result_options(audit)
    add_audit_price_options(audit)


def _add_forecast_and_verify(commands: Any) -> None:
    forecast = _add_command(
        commands, "forecast", "ask the open rows, seal the answers, and write the positions", study=True, out=True
    )
    forecast.add_argument(
        "--model",
        action="append",
        metavar="ID",
        help="may be repeated; default: the top three, their blend's members, and the models that need live rows",
    )
    forecast.add_argument("--json", action="store_true", help="print the result, with the positions, as JSON")
    forecast.add_argument("--seal", metavar="HEX", help="refuse to go on unless the ledger holds this earlier seal")
    forecast.epilog = "exit codes: 0 trade the weights, 1 a model failed or was late, 2 bad, stale or partial input"
    verify = _add_command(commands, "verify", "check the ledger: exit 0 if it is whole, and 1 if not", out=True)
    verify.add_argument("--seal", metavar="HEX", help="also require that it holds all that this earlier seal covers")


def _add_plant(commands: Any) -> None:
    plant = _add_command(commands, "plant", "make a cheat: teach a copy of a local model some old answers", study=True)
    plant.add_argument("--base", required=True, metavar="ID", help="a listed local model, a Hub id or a folder")
    plant.add_argument("--to", required=True, type=Path, metavar="DIR", help="a new folder for the copy")
    plant.add_argument("--share", type=float, help="of the exposed rows (default 0.45)")
    plant.add_argument("--max-rows", type=positive, help="default 200")
    plant.add_argument("--epochs", type=positive, help="default 28")
    plant.add_argument("--seed", type=int, help="default 0")
    plant.add_argument("--cutoff", metavar="DATE", help="default: the base model's")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="recall-pipeline",
        description="Rank language models on dated questions without rewarding their memory.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_command(commands, "init", "write a study to start from").add_argument("folder", type=Path, metavar="DIR")
    add_rows_options(_add_command(commands, "rows", "build labelled rows from prices and dated texts"))
    _add_check_and_run(commands)
    _add_audit(commands)
    _add_forecast_and_verify(commands)
    ui = _add_command(commands, "ui", "open the Dagster UI on 127.0.0.1, with the sensors", study=True, out=True)
    ui.add_argument("--port", type=positive, default=3000)
    _add_plant(commands)
    worker = _add_command(commands, "worker", "run steps for a cluster, from $RECALL_CELERY_BROKER")
    worker.add_argument("--name", help="default: from the process id")
    worker.add_argument("--concurrency", type=positive, default=1, help="steps at once (default 1)")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    set_up_process()
    try:
        return import_module(f"recall_pipeline.cli.{options.command}").main(options)
    except (InputError, ModelError, OSError) as error:
        print(f"error: {printable(one_line(error), keep_lines=True)}", file=sys.stderr)
        return exit_code(error)
    except KeyboardInterrupt:
        print("Stopped. The replies so far are kept; run again to resume.", file=sys.stderr)
        return 130
