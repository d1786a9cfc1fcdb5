import html

import nbclient
import nbformat
import pytest

from recall_pipeline_tests.support.common import ROOT


@pytest.mark.slow
def test_the_example_runs_in_a_real_kernel_and_finds_its_edge(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "first_study.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    nbformat.write(notebook, tmp_path / "executed.ipynb")
    *_, shown, report = (cell.outputs[-1]["data"] for cell in notebook.cells if cell.get("execution_count", 0) > 3)
    assert "Warning" not in str([output.get("text") for cell in notebook.cells for output in cell.get("outputs", [])])
    assert "Request:" in shown["text/plain"]
    assert "Use reader." in html.unescape(report["text/html"])
    assert "Use chartist" not in report["text/plain"]
