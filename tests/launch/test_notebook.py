import json
import subprocess
import sys
import types
from importlib import metadata
from pathlib import Path

import papermill
import pytest

from tests.helpers import ROOT


@pytest.mark.slow
def test_the_notebook_trains_repairs_audits_and_draws(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")
    monkeypatch.delenv("XLA_FLAGS")
    shrunk = {"steps": 100, "quick": True}
    notebook = papermill.execute_notebook(
        ROOT / "launch/colab.ipynb", tmp_path / "run.ipynb", shrunk, cwd=tmp_path
    )
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4
    assert any("will use 1 x cpu" in output.get("text", "") for output in outputs)
    assert (tmp_path / "fixed/repair.json").exists() and (tmp_path / "report/report.html").exists()


class Runtime:
    """A kernel that has imported Pillow, and a pip that takes the newest Pillow that it may."""

    def __init__(self, site, monkeypatch):
        self.site, self.commands, self.names = site, [], {"source": "rcjax.zip"}
        pillow = types.ModuleType("PIL")
        pillow.__file__ = str(site / "pillow.py")
        monkeypatch.setitem(sys.modules, "imported_pillow", pillow)
        distributions = metadata.distributions
        monkeypatch.setattr(
            metadata, "distributions", lambda **name: distributions(path=[str(site)], **name)
        )
        monkeypatch.setattr(subprocess, "run", self.pip)

    def add(self, name, version):
        module = name.replace("-", "_")
        (info := self.site / f"{module}.dist-info").mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (info / "RECORD").write_text(f"{module}.py,,\n")
        (self.site / f"{module}.py").touch()
        metadata.MetadataPathFinder().invalidate_caches()

    def pip(self, command, **_):
        pins = Path(command[-1]).read_text().split() if "--constraint" in command else []
        self.commands.append((command, pins))
        if "pillow==10.0" in pins:
            return subprocess.CompletedProcess(command, 1, "", "ResolutionImpossible")
        if not any(pin.startswith("pillow==") for pin in pins):
            self.add("pillow", "12.0")
        self.add("rcjax", "1")
        return subprocess.CompletedProcess(command, 0)

    def run_install_cell(self):
        cells = json.loads((ROOT / "launch/colab.ipynb").read_text())["cells"]
        [cell] = [cell for cell in cells if cell["metadata"].get("tags") == ["install"]]
        exec("".join(cell["source"]), self.names)


@pytest.mark.parametrize(
    ("plugin", "extras"),
    [
        ("jaxlib", []),
        ("jax-cuda12-plugin", ["jax[cuda12]"]),
        ("jax-cuda13-plugin", ["jax[cuda13]"]),
        ("libtpu", ["jax[tpu]"]),
    ],
)
def test_the_install_keeps_the_accelerator_and_what_is_imported(
    tmp_path, monkeypatch, plugin, extras
):
    runtime = Runtime(tmp_path, monkeypatch)
    runtime.add(plugin, "0.7")
    runtime.add("pillow", "11.3")
    runtime.run_install_cell()
    runtime.run_install_cell()
    [(command, pins)] = runtime.commands
    assert command[command.index("rcjax.zip") + 1 : -2] == extras
    assert pins == ["pillow==11.3"]


def test_an_upgrade_under_the_kernel_stops_the_notebook_until_a_restart(tmp_path, monkeypatch):
    runtime = Runtime(tmp_path, monkeypatch)
    runtime.add("libtpu", "0.0.1")
    runtime.add("pillow", "10.0")
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"newer pillow .* Restart session"):
            runtime.run_install_cell()
    runtime.names = {"source": "rcjax.zip"}
    runtime.run_install_cell()
    assert ["jax[tpu]" in command for command, _ in runtime.commands] == [True, True]
