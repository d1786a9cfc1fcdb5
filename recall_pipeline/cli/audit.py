"""recall-pipeline audit"""

import re
import shlex
from argparse import Namespace

from recall_pipeline.api.auditing import PRICE_OPTIONS, audit_result
from recall_pipeline.cli.outcome import print_outcome
from recall_pipeline.errors import InputError
from recall_pipeline.locations import out_path
from recall_pipeline.rows.imported.answer_columns import USUAL_NAMES

_SETTINGS = (
    "rank_by",
    "cost_bps",
    "trials",
    "horizon",
    "neutral",
    "date_order",
    "sheet",
    "encoding",
    "decimal",
    "zero_means",
    "return_unit",
    "timezone",
    "groups",
)
_SETTING = re.compile(rf'\b({"|".join(_SETTINGS)}) = ("[^"]*"|N\b|\d+(?:\.\d+)?)')
_COLUMN = re.compile(r'\bcolumns\.(\w+) = "([^"]*)"')


def _columns(pairs: list[str]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in pairs:
        role, equals, name = pair.partition("=")
        role = role.strip().lower().replace("-", "_")
        if not equals or role not in USUAL_NAMES:
            raise InputError(f"--column {pair}: write ROLE=NAME, where the role is one of {', '.join(USUAL_NAMES)}.")
        if columns.setdefault(role, name) != name:
            raise InputError(f"--column names two columns for {role}: {columns[role]!r} and {name!r}. Give one.")
    return columns


def _with_options(message: str) -> str:
    """Return a reader's message with the study's keys rewritten as this command's options."""
    message = _SETTING.sub(lambda key: f"--{key[1].replace('_', '-')} {key[2]}", message)
    return _COLUMN.sub(lambda key: f"--column {key[1]}={shlex.quote(key[2])}", message)


def main(options: Namespace) -> int:
    out = out_path(options.out)
    settings = {name: getattr(options, name) for name in (*_SETTINGS, *PRICE_OPTIONS)}
    settings |= {"columns": _columns(options.column) or None, "factors": options.factor or None}
    try:
        result, exit_code = audit_result(options.file, options.cutoff, out, settings, options.prices)
    except InputError as error:
        raise InputError(_with_options(str(error))) from None
    return print_outcome(options, result, out.resolve(), [model.model for model in result.models], exit_code)
