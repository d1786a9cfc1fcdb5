"""Run the examples of the README and the docs. A text block right after one holds lines of its output."""

import os
import re
import subprocess
import tomllib

import pytest

from recall_pipeline.report.warnings import WARNINGS
from recall_pipeline.results.exports import SUMMARY_COLUMNS
from recall_pipeline.results.records import RECORDS
from recall_pipeline.store import Store
from recall_pipeline.study import entries
from recall_pipeline.study.models import resolve_models
from recall_pipeline.study.providers import Provider
from recall_pipeline.study.settings import Masked, Race, Recall, Settings
from recall_pipeline_tests.support.common import BIN, ROOT, command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# They share one finished study, so they stay in one process.
needs_the_study = pytest.mark.xdist_group("docs")


def examples(language):
    pattern = rf"^```{language}\n((?:(?!```).*\n)*)```\n(?:\n```text\n((?:(?!```).*\n)*)```)?"
    return [
        pytest.param(code, shown, id=f"{page.stem}-{number}")
        for page in PAGES
        if page.stem != "forward-test"  # Its steps take several days: see test_worked_example.py.
        for number, (code, shown) in enumerate(re.findall(pattern, page.read_text("utf-8"), re.M))
    ]


def assert_shows(output, shown):
    assert [line for line in shown.splitlines() if line.strip() not in output] == [], output


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    command("recall-pipeline", "init", folder)
    command("recall-pipeline", "run", cwd=folder)
    return folder


@needs_the_study
@pytest.mark.parametrize(("code", "shown"), examples("sh"))
@pytest.mark.slow
def test_shell_examples(tmp_path, request, code, shown):
    if code.startswith("make"):
        # The whole default study takes minutes, so make only shows its commands. test_install.py runs a trial of it.
        listed = subprocess.check_output(code.replace("make ", "make --dry-run "), shell=True, cwd=ROOT, text=True)
        assert "recall-pipeline run data/study.toml --out out" in listed
        return
    for folder in re.findall(r"recall-pipeline init (\S+)", code):
        (tmp_path / folder / "out").mkdir(parents=True)
        Store.at(tmp_path / folder / "out").cache.symlink_to(
            request.getfixturevalue("finished_study") / "out" / "cache"
        )
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", code], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert shown or list(tmp_path.rglob("top3.md"))
    assert_shows(done.stdout + done.stderr, shown)


@needs_the_study
@pytest.mark.parametrize(("code", "shown"), examples("python"))
@pytest.mark.slow
def test_python_examples(finished_study, code, shown):
    assert shown
    assert_shows(command("python", "-c", code, cwd=finished_study).stdout, shown)


@pytest.mark.parametrize(("code", "shown"), examples("toml"))
def test_study_examples(tmp_path, code, shown):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "cutoffs.yaml").write_text("models:\n  org/any: 2023-12\n")
    settings = Settings.model_validate(tomllib.loads(code))
    assert len(resolve_models(tmp_path / "study.toml", settings, [])) == code.count("[[models]]")


def test_the_reference_names_every_key_and_column():
    text = "".join((ROOT / "docs" / name).read_text("utf-8") for name in ("reference.md", "reading-the-report.md"))
    tables = (
        Settings,
        Recall,
        Masked,
        Race,
        entries.ModelEntry,
        entries.Plant,
        entries.Answers,
        entries.Watch,
        Provider,
    )
    columns = [*SUMMARY_COLUMNS, *(name for name in RECORDS.names if not name.startswith("z_"))]
    names = {*columns, *WARNINGS, *(name for table in tables for name in table.model_fields)} - {"models"}
    assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
