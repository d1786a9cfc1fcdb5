"""recall-pipeline plant"""

import json
import os
from argparse import Namespace
from pathlib import Path

from pydantic import ValidationError

from recall_pipeline.asking.taught_rows import plant, rows_to_teach
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.errors import InputError, require_extra
from recall_pipeline.locations import out_path, study_path
from recall_pipeline.rows.inputs import read_inputs
from recall_pipeline.store import Store
from recall_pipeline.study.entries import ModelEntry
from recall_pipeline.study.load import load_study
from recall_pipeline.study.models import PLANTED_RECORD, resolve_model
from recall_pipeline.text import printable


def main(options: Namespace) -> int:
    require_extra("local", "torch", "transformers")
    study = load_study(study_path(options.study), Store.at(out_path()))
    if options.to.exists() and (options.to.is_file() or any(options.to.iterdir())):
        raise InputError(f"{options.to} already exists. Give --to a new folder.")
    given = {name: getattr(options, name) for name in ("share", "max_rows", "epochs", "seed")}
    recipe = {name: value for name, value in given.items() if value is not None}
    entry = {"id": str(options.to), "cutoff": options.cutoff, "plant": {"base": options.base, **recipe}}
    if listed := study.models.get(options.base):
        if not kind_of(listed.source).has_weights or listed.recipe:
            raise InputError(f"{options.base} is hosted or planted. Give --base an untouched local model.")
        entry["plant"]["base"] = str(listed.source.folder or listed.source.name)
        entry |= {"cutoff": options.cutoff or listed.cutoff, "revision": listed.source.revision}
    try:
        model = resolve_model(ModelEntry.model_validate(entry), study.settings, Path.cwd())
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"--{problem['loc'][-1]}: {problem['msg']}.") from None
    except ValueError:
        raise InputError(f"{options.base} has no known cutoff. Give it with --cutoff YYYY-MM-DD.") from None
    record = plant(rows_to_teach(read_inputs(study).rows, model), model, options.to.absolute())
    folder = Path(os.path.relpath(options.to, study.path.parent)).as_posix()
    print(printable(f"Taught {len(record.row_ids)} rows, which {options.to / PLANTED_RECORD} lists. To study it, add:"))
    print(f"\n[[models]]\nid = {json.dumps(folder)}")
    return 0
