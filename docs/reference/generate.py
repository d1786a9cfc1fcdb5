"""Write keys.md and commands.md, from the study's pydantic models and the command line's parser.

Run `python docs/reference/generate.py` after changing either. The names, defaults, choices and help come from the code.
What each key means is written here, and a key with no meaning, or a meaning with no key, is an error.
"""

import argparse
import json
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from recall_pipeline.cli.main import build_parser
from recall_pipeline.study.entries import Answers, ModelEntry, Plant, Watch
from recall_pipeline.study.layout import Columns
from recall_pipeline.study.providers import Price, Provider, PythonLimits
from recall_pipeline.study.settings import Masked, Race, Recall, Settings

NOTICE = "<!-- Written by generate.py. -->"
_LONGEST_DEFAULT = 50

STUDY = {
    "rows": "The [file of rows](files.md), unless every model has `predictions` or an asset gives the rows",
    "prompt_template": 'Builds each prompt from other columns, as in `"{headline} Next day, {ticker} went"`',
    "timezone": "Where a row's day ends, and the zone of a time with no offset",
    "horizon": "How many steps a return spans, where there is no `outcome_date`",
    "rank_by": "[The measure](../explanations/ranking.md#the-measures) to rank by",
    "cost_bps": "Basis points charged on turnover",
    "factors": "Columns of numbers to take out of each edge",
    "groups": "A column, such as the sector, to take out of each edge",
    "trials": "At least this many variants were tried on these rows",
    "cutoffs": '`"release"` uses the registry\'s release dates. It may also name [a YAML file](recall-guard.md)',
    "min_clean_rows": "A model with fewer clean rows waits",
    "min_clean_dates": "A model with fewer clean dates waits",
    "seed": "The seed of samples, splits and folds",
    "reference": "The model behind the feature `ref_delta`. If it fails, the others go on without it",
    "is_memorized": "A file of prompts that the models may have seen, for the calibrator",
    "oos_control": "A file of prompts that they can't have seen. Give both files or neither",
    "min_valid": "The control rows that a calibrator needs. Where those are its clean rows, a model waits for them",
    "min_auc": "The holdout AUC under which a calibrator is weak",
    "automate": "Turns on [the sensors](dagster.md#sensors)",
    "max_new_per_day": "The most new releases that are run in a day",
    "date_order": "Needed if no date shows whether the day or the month comes first",
    "decimal": "Needed if no number shows what 1,234 means",
    "zero_means": 'Needed if the labels or signals are only 0 and 1. With `"no"`, 1 is yes',
    "return_unit": "Needed if returns with no % sign are too large to be fractions",
    "neutral": "The imported signal that means no position, if that is not 0",
    "sheet": "Needed if several sheets of a workbook fit",
    "encoding": 'A text encoding, such as `"cp932"` for Shift-JIS',
}
# Each has a section of its own.
TABLES_OF_THE_STUDY = {"models", "providers", "python", "columns", "answers", "recall", "masked", "race", "watch"}

SECTIONS: list[tuple[str, type[BaseModel], dict[str, str]]] = [
    ("The top of the file", Settings, STUDY),
    (
        "`[[models]]`",
        ModelEntry,
        {
            "id": "Its name in the reports",
            "name": "The Hub id, folder or provider's name for it, if that is not the id",
            "provider": 'A [preset](providers.md#presets), a table under `providers`, or `"python"`',
            "cutoff": 'A day, a month (meaning its last day) or `"live"`. By default it is the registry\'s',
            "revision": "A Hub revision. For a hosted or Python model, any new text renews its replies",
            "system_prompt": "A system message before the prompt",
            "prompt_template": "Text around each prompt, whose only field is `{prompt}`",
            "scale": '`[low, high]` asks for a rating, and `"return"` for an expected return',
            "call": 'A Python model\'s `"package.module:function"`',
            "predictions": "A [file of its answers](files.md#files-of-answers), so that it is never asked",
            "precision": "A local model's number format",
            "plant": "Makes it a planted model",
            "evidence": "Lowers the kind of logprobs that a hosted model is asked for, to make fewer calls",
            "max_tokens": "The longest reply. By default it is 256 tokens, or up to 16,384 for a model that reasons",
            "temperature": "By default it is 0, where the model accepts that",
            "extra_body": "More fields for each request, merged over the provider's",
            "price": "Replaces the provider's `price`",
            "batch": "Replaces the provider's `batch`",
        },
    ),
    (
        "`[providers.NAME]`",
        Provider,
        {
            "base_url": "The server's address. A preset has its own, and may have other limits",
            "api_key_env": "The environment variable that holds the key",
            "api_key_call": 'A `"module:function"` that returns a fresh key',
            "headers": "More headers for each request",
            "requests_per_minute": "The rate limit",
            "max_concurrency": "The most requests at once",
            "max_calls": "The most requests in one run, with probes and retries",
            "max_usd": "The most dollars in one run. It needs a known price",
            "price": "Dollars for a million tokens, in place of the listed price",
            "batch": "Uses the Batch API, at half the price",
            "timeout_seconds": "The longest that a whole request may take",
            "max_retries": "How often a failed request is sent again",
            "extra_body": "More fields for each request",
            "status_url": "Where to poll after HTTP 202",
        },
    ),
    (
        "`[providers.python]`",
        PythonLimits,
        {
            "max_concurrency": "The most calls of one model at once",
            "max_calls": "The most calls in one run, over all Python models",
        },
    ),
    (
        "`price`",
        Price,
        {
            "input": "For the prompt",
            "output": "For the reply",
            "cached_input": "For tokens that are read from the provider's prompt cache",
            "cache_write": "For tokens that are written to it",
        },
    ),
    (
        "`plant`",
        Plant,
        {
            "base": "The local model to copy",
            "share": "The share of the exposed rows to teach",
            "max_rows": "The most rows to teach",
            "epochs": "The passes over those rows",
            "seed": "The seed of the choice and the training",
        },
    ),
    (
        "`[answers]`",
        Answers,
        {
            "up": 'The word for a rise. On yes/no rows it is "yes"',
            "down": 'The word for a fall. On yes/no rows it is "no"',
            "flat": "The word for no move",
            "instruction": "What follows the prompt for hosted and Python models. Yours replaces that of a `scale` too",
        },
    ),
    ("`[recall]`", Recall, {"question": "The question of recall", "max_rows": "The most questions for a model"}),
    ("`[masked]`", Masked, {"aliases": "Each subject's other names. The table turns masking on, even when empty"}),
    ("`[race]`", Race, {"finalists": "How many models are asked all their clean rows. It is at least 3"}),
    (
        "`[[watch]]`",
        Watch,
        {
            "provider": "A hosted provider to watch",
            "author": "Or an author on Hugging Face",
            "patterns": "The ids to take",
            "max_parameters": "The largest model to take from an author",
        },
    ),
]

# Said in place of an argument's --help, which leans on its heading there. The key is the command and the argument.
FULLER_HELP = {
    "init DIR": "the folder to write it in",
    "rows --to": "the file to write (default rows.jsonl)",
    "rows --every": "the step between rows (default: row, which is each line of the prices)",
    "rows --events": "make [a row for each text](../guides/events.md), in place of one for each step",
    "rows --keep": "a column of the prices, such as a sector, to carry into the rows; may be repeated",
    "rows --max-gap": "the longest gap in the prices that a row may span",
    "rows --value-column": "the column that the returns come from",
    "rows --values": "whether the file holds price levels, returns as fractions, or returns in percent",
    "rows --decimal": "the decimal mark, which is a point or a comma",
    "rows --timezone": "the exchange's time zone, such as America/New_York",
    "rows --encoding": "the prices' encoding, such as cp932 for Shift-JIS",
    "rows --texts": "a file or a folder of dated texts; may be repeated",
    "rows --text-timezone": "the zone of the texts' times, if they name none or are all falsely marked as UTC",
    "rows --text-encoding": "the texts' encoding",
    "audit FILE": "a [file of answers](files.md#files-of-answers)",
    "audit --cutoff": "a day or `live`, for the models that have none in the file (default: the registry's)",
    "audit --column": "your name for a column, such as signal=alpha; may be repeated",
    "audit --zero-means": "what 0 means in a column of only 0 and 1",
    "audit --prices": "a file or a folder of prices to work out the returns from; may be repeated",
    "plant --share": "the share of the exposed rows to teach",
}


def _code(values: Any) -> str:
    return ", ".join(f"`{value}`" for value in values)


def _choices(annotation: Any) -> list[str]:
    """Return the values that a type allows, or an empty list if it allows others than a few fixed ones."""
    if get_origin(annotation) is Literal:
        return [json.dumps(value) for value in get_args(annotation)]
    parts = [_choices(part) for part in get_args(annotation) if isinstance(part, type) or get_origin(part)]
    found = [choice for part in parts for choice in part]
    return found if len(found) > 1 else []


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, [], {}):
        return ""
    written = json.dumps(value)
    return f"`{written}`" if len(written) <= _LONGEST_DEFAULT else "built in"


def _key_table(table: type[BaseModel], meanings: dict[str, str]) -> str:
    keys = set(table.model_fields) - (TABLES_OF_THE_STUDY if table is Settings else set())
    if unmatched := keys ^ set(meanings):
        raise ValueError(f"{table.__name__} and its meanings in {__file__} differ in {sorted(unmatched)}.")
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, meaning in meanings.items():
        field = table.model_fields[key]
        if choices := _choices(field.annotation):
            meaning += f". One of {_code(choices)}"
        lines.append(f"| `{key}` | {_default(field)} | {meaning} |")
    return "\n".join(lines)


def keys_page() -> str:
    parts = [
        NOTICE,
        "# The study's keys",
        "Paths are relative to the study file. An unknown key is an error, and so is one that would be ignored.",
    ]
    for title, table, meanings in SECTIONS:
        parts += [f"## {title}", _key_table(table, meanings)]
    parts += [
        "## `[columns]`",
        'This table gives your name for [a column](files.md), as in `date = "Published"`. An empty name, as in\n'
        f'`return = ""`, says that no column has that role. Its keys are\n{_code(Columns.model_fields)}.',
    ]
    return "\n\n".join(parts) + "\n"


def _usage(action: argparse.Action) -> str:
    if not action.option_strings:
        return str(action.metavar or action.dest.upper())
    if action.nargs == 0:
        return action.option_strings[0]
    value = action.metavar or ("/".join(action.choices) if action.choices else action.dest.upper())
    return f"{action.option_strings[0]} {value}"


def _command_section(name: str, command: argparse.ArgumentParser, first_seen: dict[tuple[str, str], str]) -> str:
    """Return a command's section. An argument that an earlier command has too is only named."""
    described, bare, shared = [], [], {}
    for action in command._actions:
        if isinstance(action, argparse._HelpAction):
            continue
        usage = _usage(action)
        owner = first_seen.setdefault((usage, action.help or ""), name)
        if owner != name:
            shared.setdefault(owner, []).append(usage.split()[0])
        elif meaning := FULLER_HELP.get(f"{name} {usage.split()[0]}", action.help):
            described.append(f"- `{usage}`: {meaning.replace('$', '')}")
        else:
            bare.append(usage)
    sentences = [f"{command.description[0].upper()}{command.description[1:]}."]
    sentences += [f"As for `{owner}`, it takes {_code(usages)}." for owner, usages in shared.items()]
    if bare:
        described.append(f"- {_code(bare)}")
    return "\n\n".join(filter(None, [f"## {name}", "\n".join(sentences), "\n".join(described)]))


def commands_page() -> str:
    (commands,) = (each for each in build_parser()._actions if isinstance(each, argparse._SubParsersAction))
    first_seen: dict[tuple[str, str], str] = {}
    parts = [
        NOTICE,
        "# Commands and options",
        "An option that is named like [a key of the study](keys.md) means the same. "
        "The exit codes are in [the outputs](outputs.md#exit-codes).",
        *(_command_section(name, command, first_seen) for name, command in commands.choices.items()),
    ]
    arguments = {f"{name} {usage.split()[0]}" for (usage, _), name in first_seen.items()}
    if unmatched := FULLER_HELP.keys() - arguments:
        raise ValueError(f"{__file__} describes arguments that are gone: {sorted(unmatched)}.")
    return "\n\n".join(parts) + "\n"


PAGES = {"keys.md": keys_page, "commands.md": commands_page}

if __name__ == "__main__":
    for file_name, page in PAGES.items():
        Path(__file__).with_name(file_name).write_text(page(), "utf-8")
