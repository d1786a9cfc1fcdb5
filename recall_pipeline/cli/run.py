"""recall-pipeline run"""

from argparse import Namespace

from recall_pipeline.api.running import run_study
from recall_pipeline.cli.console import set_up_process
from recall_pipeline.cli.outcome import print_outcome
from recall_pipeline.errors import InputError
from recall_pipeline.locations import out_path, study_path
from recall_pipeline.pipeline.running import chosen_models, context_with_budget
from recall_pipeline.results.manifest import to_repeat
from recall_pipeline.study.load import Overrides


def main(options: Namespace) -> int:
    if options.from_manifest and options.limit:
        raise InputError("A manifest holds its own limit. Leave out --limit.")
    study = study_path(options.study)
    overrides = Overrides(limit=options.limit)
    out = out_path(options.out)
    if options.from_manifest:
        study, overrides = to_repeat(options.from_manifest, options.study, out)
    with context_with_budget(study, out, overrides) as context:
        model_ids = chosen_models(context, options.model)
        result, exit_code = run_study(context, overrides, model_ids, set_up_process)
    return print_outcome(options, result, context.store.root, model_ids, exit_code)
