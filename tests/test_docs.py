import pytest

import rcjax
from tests.helpers import ROOT, python_examples


@pytest.mark.slow
def test_the_python_page_runs_and_names_the_whole_interface(tmp_path, monkeypatch):
    page = (ROOT / "docs/python.md").read_text()
    monkeypatch.chdir(tmp_path)
    for example in python_examples():
        if "import nnx" not in example:  # test_nnx.py runs that one, on a JAX that NNX works with.
            exec(example, {})
    assert (tmp_path / "runs/first/results.json").exists()
    for name in rcjax.__all__:
        assert f"`rcjax.{name}" in page
        assert getattr(rcjax, name).__doc__
