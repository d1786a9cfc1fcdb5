"""Run the manual's examples as a reader would. A text block right after one holds lines of its output."""

import os
import re
import runpy
import shutil
import subprocess
import tomllib

import pytest

from recall_pipeline.pipeline.graph import ASSETS
from recall_pipeline.report.advice.checks import OF_AN_EDGE, OF_EVERY_MODEL
from recall_pipeline.report.warnings import WARNINGS
from recall_pipeline.results import forecasts
from recall_pipeline.results.exports import SUMMARY_COLUMNS
from recall_pipeline.results.records import RECORDS
from recall_pipeline.study.models import resolve_models
from recall_pipeline.study.providers import PRESETS
from recall_pipeline.study.settings import Settings
from recall_pipeline_tests.support.common import BIN, ROOT
from recall_pipeline_tests.support.stand_in import Pretender, StandIn

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
GUIDES = sorted((DOCS / "guides").glob("*.md"))
TUTORIAL = DOCS / "start" / "tutorial.md"
GENERATOR = runpy.run_path(str(DOCS / "reference" / "generate.py"))
# The tutorial invents prices up to today, so every Python process of an example starts with this.
CLOCK = "import os, time_machine\ntime_machine.travel(os.environ['NOW']).start()\n"
FIRST_DAY = 21
# They share the tutorial's folder, so they stay in one process.
follows_the_tutorial = pytest.mark.xdist_group("docs")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples(page, languages="sh|python"):
    """Return the language, the code and the shown output of each example."""
    pattern = rf"^```({languages})\n((?:(?!```).*\n)*)```\n(?:\n```text\n((?:(?!```).*\n)*)```)?"
    return re.findall(pattern, page.read_text("utf-8"), re.M)


def run_example(folder, language, code, shown, day=FIRST_DAY):
    clock = folder.parent / "clock"
    clock.mkdir(exist_ok=True)
    (clock / "sitecustomize.py").write_text(CLOCK)
    variables = {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join([str(clock), str(ROOT)]),
        "NOW": f"2026-12-{day} 22:00 +0000",
    }
    arguments = ["bash", "-ec", code] if language == "sh" else [BIN / "python", "-c", code]
    done = subprocess.run(arguments, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    output = done.stdout + done.stderr
    print(output)
    assert done.returncode == 0, code
    assert [line for line in shown.splitlines() if line.strip() not in output] == []
    return output


def on_the_stand_in(code, server):
    """Return an example with its provider moved to a loopback server, where a closed model's name gives no cutoff."""
    if "[providers.openai]" not in code and "[providers.litellm]" not in code:
        return code
    code = re.sub(r"^base_url = .*\n", "", code, flags=re.M)
    code = re.sub(
        r"^\[providers\.\w+\]$", rf'\g<0>\nbase_url = "{server.url}"\nrequests_per_minute = 6e4', code, flags=re.M
    )
    return re.sub(r"^provider = .*", r"\g<0>\ncutoff = 2025-08-31", code, flags=re.M)


@pytest.fixture(scope="module")
def after_the_tutorial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "tutorial"
    folder.mkdir()
    for example in examples(TUTORIAL):
        run_example(folder, *example)
    return folder


@pytest.fixture
def folder(after_the_tutorial, tmp_path):
    return shutil.copytree(after_the_tutorial, tmp_path / "reader")


@pytest.mark.slow
@follows_the_tutorial
def test_the_tutorial_ends_in_positions(after_the_tutorial):
    lines = (after_the_tutorial / "out" / "forecasts.csv").read_text().splitlines()
    assert sum(line.startswith("reader,") and line.endswith(",live") for line in lines) == 6


@pytest.mark.slow
@follows_the_tutorial
@pytest.mark.parametrize("page", [page for page in GUIDES if page.stem != "production"], ids=name_of)
def test_a_guides_examples(folder, page):
    with StandIn({"gpt-5.4-mini": Pretender(), "research-default": Pretender()}) as server:
        for language, code, shown in examples(page):
            run_example(folder, language, on_the_stand_in(code, server), shown)


@pytest.mark.slow
@follows_the_tutorial
def test_the_daily_job_builds_a_live_record_and_alerts_on_a_bad_morning(folder):
    write_script, read_record = examples(DOCS / "guides" / "production.md")
    run_example(folder, *write_script, day=FIRST_DAY + 1)
    for day in (2, 3):
        run_example(folder, "sh", "./morning.sh", "", FIRST_DAY + day)
    run_example(folder, *read_record, day=FIRST_DAY + 3)

    (folder / "download.py").write_text("")
    run_example(folder, "sh", "./morning.sh || echo exit $?", "ALERT\nthe rows are stale\nexit 2", FIRST_DAY + 4)
    shutil.rmtree(folder / "out" / "ledger")
    run_example(folder, "sh", "./morning.sh || echo exit $?", "ALERT\nThe ledger was lost\nexit 2", FIRST_DAY + 4)


def test_only_the_pages_that_are_run_have_examples_and_each_shows_some_output():
    run = [page for page in PAGES if any(shown for _, _, shown in examples(page))]
    assert run == [*GUIDES, TUTORIAL]
    assert [page for page in PAGES if examples(page)] == [ROOT / "README.md", *run]


def test_the_readmes_commands_exist():
    # The whole default study takes minutes, so make only shows its commands. test_install.py runs a trial of it.
    ((_, code, _),) = examples(ROOT / "README.md")
    listed = subprocess.check_output(code.replace("make ", "make --dry-run "), shell=True, cwd=ROOT, text=True)
    assert "recall-pipeline run data/study.toml --out out" in listed
    assert "pytest" in listed


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "toml")], ids=name_of)
def test_study_examples(tmp_path, page):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "cutoffs.yaml").write_text("models:\n  org/any: 2023-12\n")
    for _, code in re.findall(r"^```(py)\n(.*?)```", page.read_text("utf-8"), re.M | re.S):
        (tmp_path / "tokens.py").write_text(code)
    for _, code, _ in examples(page, "toml"):
        settings = Settings.model_validate({"rows": "rows.csv"} | tomllib.loads(code))
        assert len(resolve_models(tmp_path / "study.toml", settings, [])) == code.count("[[models]]")


@pytest.mark.parametrize("name", GENERATOR["PAGES"])
def test_the_generated_reference_follows_the_code(name):
    written = (DOCS / "reference" / name).read_text("utf-8")
    assert written == GENERATOR["PAGES"][name](), "Run python docs/reference/generate.py"


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("reference/outputs.md", [*SUMMARY_COLUMNS, *forecasts.COLUMNS, *WARNINGS]),
        ("reference/outputs.md", [name for name in RECORDS.names if not name.startswith("z_")]),
        ("guides/advice.md", [*OF_EVERY_MODEL, *OF_AN_EDGE]),
        ("reference/providers.md", list(PRESETS)),
        ("reference/dagster.md", list(ASSETS)),
    ],
)
def test_the_manual_names_every_column_warning_check_preset_and_asset(page, names):
    text = (DOCS / page).read_text("utf-8")
    assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page for page in map(name_of, PAGES[1:]) if f"]({page})" not in readme] == []


def test_the_pages_that_the_code_names_exist():
    files = [path for folder in ("recall_pipeline", "benchmarks") for path in (ROOT / folder).rglob("*.py")]
    named = {page for file in files for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", file.read_text("utf-8"))}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []
