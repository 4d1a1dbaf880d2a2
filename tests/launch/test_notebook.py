import papermill
import pytest

from tests.helpers import ROOT


@pytest.mark.slow
def test_the_notebook_trains_repairs_audits_and_draws(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")
    shrunk = {"steps": 100, "quick": True}
    notebook = papermill.execute_notebook(
        ROOT / "launch/colab.ipynb", tmp_path / "run.ipynb", shrunk, cwd=tmp_path
    )
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4
    assert (tmp_path / "fixed/repair.json").exists() and (tmp_path / "report/report.html").exists()
