"""The package as a user installs it: outside the checkout, and at first without torch."""

import shutil
import subprocess
import sys
import sysconfig

import pytest

from recall_pipeline_tests.support.common import ROOT, command, hosted_study
from recall_pipeline_tests.support.studies import made_up_rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    for name in ("recall_pipeline", "data"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for step in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test"):
        subprocess.run(["git", *step.split()], cwd=folder, check=True, capture_output=True)
    return folder


def test_a_wheel_runs_a_hosted_study_and_a_git_url_the_default_one(tmp_path, clone, server):
    command("python", "-m", "build", "--wheel", "--outdir", tmp_path, clone)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    pip, installed = (tmp_path / "env" / "bin" / name for name in ("pip", "recall-pipeline"))
    install = [pip, "install", "--no-compile", "-c", ROOT / "constraints.txt"]
    command(*install, *tmp_path.glob("*.whl"))

    study = hosted_study(tmp_path / "hosted", server, made_up_rows(170))
    assert "beats the baseline" in command(installed, "run", cwd=study.parent).stdout
    assert (study.parent / "out" / "report.html").exists()
    command(installed, "init", "mine", cwd=tmp_path)
    assert 'pip install ".[local]"' in command(installed, "run", cwd=tmp_path / "mine", code=2).stderr
    assert 'pip install ".[cluster]"' in command(installed, "worker", code=2).stderr

    command(pip, "uninstall", "-y", "recall-pipeline")
    # Torch is lent from here, since unpacking it again takes minutes and tests only pip.
    (next((tmp_path / "env" / "lib").glob("*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))
    command(*install, f"recall-pipeline[local] @ git+file://localhost{clone}")
    assert "3 models" in command(installed, "run", "--limit", "16", cwd=tmp_path).stderr
    shutil.rmtree(tmp_path / "env")
