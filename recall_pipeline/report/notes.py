"""What the reports say in sentences, as plain text."""

from recall_pipeline.memory.findings import Memory, RecallRate
from recall_pipeline.report.formatting import (
    NAMES,
    NONE,
    ROWS_WORTH_QUOTING,
    TOO_FEW,
    count,
    listed,
    percent,
    percent_range,
    plain_range,
    word,
)
from recall_pipeline.report.tables.memory_tables import has_enough_recall, inflation_facts
from recall_pipeline.report.tables.tables import has_enough_clean_rows
from recall_pipeline.report.warnings import WARNINGS
from recall_pipeline.results.types import Assessment, ModelResult, Result
from recall_pipeline.study.models import LIVE_ONLY

OUTDATED = "This report is outdated: the study, its rows or recall-pipeline have changed since. Run it again."


def what_the_ic_is(result: Result) -> str:
    if result.across_subjects:
        return (
            "The IC is the rank correlation of signal and outcome across the subjects that are entered together, "
            "averaged over time. 0 is no skill."
        )
    return (
        "The IC is a correlation over time: each signal is ranked among the earlier ones, and its outcome is compared "
        "with the later ones. It can differ from a plain rank correlation of all rows. 0 is no skill."
    )


def rule(result: Result) -> str:
    measure = result.leaderboard.measure if result.leaderboard else "ic"
    sentences = [
        "Each model is judged on the rows dated after its own cutoff, by the worse end of the 95% interval of its "
        f"{NAMES[measure].plain}.",
        what_the_ic_is(result),
        "A signal that always leans one way earns none by that.",
    ]
    if result.across_subjects:
        sentences.append(
            "The timing IC is a correlation over time: each date's mean signal is ranked among the earlier ones, and "
            "its mean outcome is compared with the later ones."
        )
    sentences += [
        "Intervals allow for rows that share a subject or a risk.",
        "An edge is shown only if it stands after Holm's correction for the number of models.",
        "Two models are compared on the rows that are clean for both and that both answered, by a paired test that is "
        "corrected likewise. The winner stands above the loser, and without a winner they are tied.",
    ]
    if any(model.live and model.live.rows for model in result.models):
        sentences.append(
            "Live rows are clean whatever the cutoff. Since they are looked at daily, an edge must stand without "
            "them, or pass a test that allows for those looks."
        )
    return " ".join(sentences)


def warnings_explained(result: Result) -> list[str]:
    holders = {name: [model.model for model in result.models if name in model.warnings] for name in WARNINGS}
    return [f"{name} ({listed(models)}): {WARNINGS[name]}" for name, models in holders.items() if models]


def findings(model: ModelResult, result: Result) -> list[str]:
    assert model.memory and model.assessment
    return _on_memory(model, model.memory, model.assessment) + _on_answers(model.assessment, result)


def _on_memory(model: ModelResult, memory: Memory, found: Assessment) -> list[str]:
    notes = [f"{memory.verdict.capitalize()}: {memory.reason}."]
    if found.recalled_subjects:
        notes.append(f"It is shown to recall {listed(found.recalled_subjects, 6)}.")
    for what, when in (("memory ends", memory.end), ("edge falls", memory.falls_at)):
        if when:
            notes.append(f"Its {what} near {when.date} ({when.lo} to {when.hi}).")
    if found.reach.untested_until:
        notes.append(
            f"Its maker's cutoff of {model.cutoff} is moved to its release on {memory.cutoff}, because its recall was "
            "not tested on the rows between. If you trust the maker's date, give it as `cutoff`."
        )
    elif memory.cutoff != model.cutoff:
        notes.append(f"Its declared cutoff of {model.cutoff} is moved to {memory.cutoff}, with a margin for fading.")
    if memory.mask and memory.mask.leaks:
        notes.append(f"Its mask leaks, so there is no masked figure: {'; '.join(memory.mask.leaks)}.")
    elif memory.mask and memory.mask.cost and model.clean_rows >= ROWS_WORTH_QUOTING:
        notes.append(f"On clean rows, masking costs it {plain_range(memory.mask.cost, 3)} of IC.")
    if found.trusted:
        notes.append("Its calibrator is trusted, so answers that look memorised can be discounted.")
    return notes


def _on_answers(found: Assessment, result: Result) -> list[str]:
    notes = []
    if found.constant is not None:
        notes.append("Its signal is constant: it never varies, so it has no IC.")
    elif found.only_answer is not None:
        notes.append(f'Its answer is always "{word(found.only_answer, result)}", though its signal varies in strength.')
    if found.parse_rate is not None and found.parse_rate < 1:
        notes.append(f"It answered {percent(found.parse_rate)} of the rows.")
    notes += [f"{count(rows, 'row')}: {problem}." for problem, rows in found.problems.items()]
    if found.reference:
        notes.append(f"It has no ref_delta: {found.reference}.")
    return notes


def _recall(rate: RecallRate | None, memory: Memory) -> str:
    if rate is None:
        return "not asked"
    answered = f"{rate.answered:,} of {count(rate.rows, 'question')} answered"
    if rate.hits and has_enough_recall(rate, memory):
        return f"{answered}, and {percent_range(rate.hits)} of those rightly"
    return answered


def _clean_accuracy(model: ModelResult) -> str:
    if not model.clean_acc:
        return NONE
    if not has_enough_clean_rows(model):
        return f"{TOO_FEW} ({model.clean_rows:,})"
    return f"{percent_range(model.clean_acc)} of {model.clean_rows:,}"


def memory_facts(model: ModelResult) -> list[list[str]]:
    assert model.memory
    cutoff = "live" if model.cutoff_basis == LIVE_ONLY else model.cutoff
    is_quoted = model.rank or (model.all_rows and model.all_rows.rows >= ROWS_WORTH_QUOTING)
    return [
        ["Declared cutoff", f"{cutoff} ({model.cutoff_basis})"],
        ["Accuracy on clean rows", _clean_accuracy(model)],
        ["Accuracy on all rows", percent(model.all_rows_acc) if is_quoted or not model.all_rows else TOO_FEW],
        *inflation_facts(model),
        ["Asked for the outcome, before its cutoff", _recall(model.memory.recall_exposed, model.memory)],
        ["The same, after its cutoff", _recall(model.memory.recall_clean, model.memory)],
    ]


def calibrator(model: ModelResult) -> str:
    found = model.assessment
    assert found
    if not found.audit:
        return f"There is no calibrator to pick out memorised answers: {found.no_calibrator}."
    standing = "trusted" if found.trusted else "not trusted, so nothing is discounted"
    return f"Its calibrator is {standing}. {found.audit.reason}"


def calibrator_facts(model: ModelResult) -> list[list[str]]:
    found = model.assessment
    assert found and found.audit
    audit, able = found.audit, found.abilities
    approximate = "" if able.exact_min_k_pp else ", with only the likeliest alternatives (Min-K%++ is approximate)"
    placebos = ", ".join(f"{placebo.auc:.2f}" for placebo in audit.placebos)
    return [
        ["What is scored", f"the {able.evidence}'s own tokens{approximate}"],
        [
            "Tells old rows from new (AUC; guessing gives 0.50)",
            f"{plain_range(audit.auc)}; holdout {found.holdout_auc:.2f}",
        ],
        ["The same at false cutoffs, with nothing to remember", placebos or "too few clean rows"],
        ["The same from the words alone (drift)", NONE if audit.text_auc is None else f"{audit.text_auc:.2f}"],
        ["A high score goes with being right, before its cutoff (0 is no link)", plain_range(audit.link_exposed)],
        ["The same, after its cutoff", plain_range(audit.link_clean) if has_enough_clean_rows(model) else TOO_FEW],
        ["Rows like those it was fitted on", percent(audit.share_in_range)],
    ]
