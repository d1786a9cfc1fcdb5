"""Run the manual's example as a user would, one day after another, with a real local model."""

import os
import re
import subprocess

import pytest

from recall_pipeline_tests.support.common import BIN, ROOT

# Every Python process of the example starts with this.
CLOCK = "import os, time_machine\ntime_machine.travel(os.environ['NOW']).start()\n"


@pytest.mark.slow
def test_pick_forecast_add_the_outcomes_and_read_the_live_record(tmp_path):
    page = (ROOT / "docs" / "forward-test.md").read_text("utf-8")
    pick, each_day, read = re.findall(r"^```sh\n(.*?)```\n\n```text\n(.*?)```", page, re.M | re.S)
    (tmp_path / "clock").mkdir()
    (tmp_path / "clock" / "sitecustomize.py").write_text(CLOCK)
    for day, (code, shown) in [(1, pick), (1, each_day), (2, each_day), (3, each_day), (4, read)]:
        settings = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join([str(tmp_path / "clock"), str(ROOT)]),
            "NOW": f"2026-12-2{day} 22:00 +0000",
        }
        done = subprocess.run(
            ["bash", "-ec", code], cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert [line for line in shown.splitlines() if line not in done.stdout] == [], done.stdout
    assert "| EleutherAI/pythia-14m | 36 on 3 dates |" in done.stdout
