import re

import pytest

import rcjax
from tests.helpers import ROOT


@pytest.mark.slow
def test_the_python_page_runs_and_names_the_whole_interface(tmp_path, monkeypatch):
    page = (ROOT / "docs/python.md").read_text()
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, {})
    assert (tmp_path / "runs/first/results.json").exists()
    for name in rcjax.__all__:
        assert f"`rcjax.{name}" in page
        assert getattr(rcjax, name).__doc__
