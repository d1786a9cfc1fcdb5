"""Read recall_guard's cutoffs.yaml, which has a day for each model id under `models`."""

import datetime as dt
from pathlib import Path

import yaml

from recall_pipeline.errors import InputError
from recall_pipeline.study.validators import last_day
from recall_pipeline.text import read_text

MAX_BYTES = 2**20
_REMEDY = "Write `models:`, and under it an indented line such as `my-model: 2023-12-31` for each."


def read_cutoffs(path: Path) -> dict[str, dt.date]:
    cutoffs: dict[str, dt.date] = {}
    problems = []
    for name, value in _entries(path):
        place = f"line {name.start_mark.line + 1}"
        if not isinstance(name, yaml.ScalarNode) or not isinstance(value, yaml.ScalarNode):
            problems.append(f"{place}: not a model and its cutoff. {_REMEDY}")
            continue
        try:
            day = last_day(value.value)
        except ValueError as error:
            problems.append(f"{place}: the cutoff of {name.value!r}: {error}.")
            continue
        if cutoffs.setdefault(name.value.strip(), day) != day:
            problems.append(f"{place}: {name.value!r} has a second cutoff. Keep one.")
    if problems:
        raise InputError.listing(path, problems)
    return cutoffs


def _entries(path: Path) -> list[tuple[yaml.Node, yaml.Node]]:
    """Return each model's name and cutoff as YAML nodes.

    Nodes know their lines, and leave each value as it was typed, so 2024.10 stays October.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is too large for a file of cutoffs. {_REMEDY}")
        # YAML takes neither a tab nor a web page's no-break space for a space.
        root = yaml.compose(read_text(path).expandtabs(2).replace("\xa0", " "), yaml.SafeLoader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path; it is relative to the study file.") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}: " if mark else ""
        raise InputError(
            f"{path}: {place}not valid YAML ({getattr(error, 'problem', 'unreadable')}). {_REMEDY}"
        ) from None
    sections = root.value if isinstance(root, yaml.MappingNode) else []
    found = [value for name, value in sections if str(name.value).lower() == "models"]
    if not found or not all(isinstance(value, yaml.MappingNode) for value in found):
        line = found[0].start_mark.line + 1 if found else 1
        raise InputError(f"{path}: line {line}: no models. {_REMEDY}")
    return [entry for value in found for entry in value.value]
