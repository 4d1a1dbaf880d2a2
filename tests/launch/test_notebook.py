import json
import shutil
import subprocess
import sys
import types
import urllib.request
from importlib import metadata
from pathlib import Path

import papermill
import pytest

import rcjax
from tests.helpers import ROOT, scenes, sketch_model, write_pictures


@pytest.mark.slow
def test_the_notebook_audits_repairs_exports_and_serves(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    rcjax.export(sketch_model(), model := tmp_path / "model.onnx")
    shrunk = {"model_name": str(model), "against": "quarter-turns", "effort": "fast"}
    for seed, name in enumerate(["photos", "test_photos"]):
        shrunk[name] = str(write_pictures(tmp_path / name, scenes(100, seed)))
    notebook = papermill.execute_notebook(
        ROOT / "launch/colab.ipynb", tmp_path / "run.ipynb", shrunk, cwd=tmp_path
    )
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4
    printed = "".join(output.get("text", "") for output in outputs)
    assert all(x in printed for x in ("will use 1 x cpu", "rcjax repair", "shipping", "Served: "))
    assert (tmp_path / "fixed/repair.json").exists() and (tmp_path / "report/report.html").exists()


def tagged_cell(tag):
    cells = json.loads((ROOT / "launch/colab.ipynb").read_text())["cells"]
    [cell] = [cell for cell in cells if cell["metadata"].get("tags") == [tag]]
    return "".join(cell["source"])


def test_without_photos_the_notebook_keeps_some_of_each_downloaded_class(tmp_path, monkeypatch):
    for folder in ("train/n1", "train/n2", "val/n1", "val/n2"):
        write_pictures(tmp_path / "remote/imagenette2-320" / folder, scenes(45))
    archive = shutil.make_archive(tmp_path / "archive", "gztar", tmp_path / "remote")
    monkeypatch.setattr(urllib.request, "urlretrieve", lambda _, to: [shutil.copy(archive, to)])
    monkeypatch.chdir(tmp_path)
    exec(tagged_cell("photos"), names := {"photos": "", "test_photos": ""})
    assert [len(list(Path(names[x]).glob("*/*"))) for x in ("photos", "test_photos")] == [80, 60]


def test_without_test_photos_the_notebook_sets_some_aside(tmp_path, monkeypatch):
    for name in ("cat", "dog"):
        write_pictures(tmp_path / "mine" / name, scenes(45))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    exec(tagged_cell("photos"), names := {"photos": str(tmp_path / "mine"), "test_photos": ""})
    train, test = (
        {file.parts[-2:] for file in Path(names[x]).glob("*/*")} for x in ("photos", "test_photos")
    )
    assert (len(train), len(test), train & test) == (60, 30, set())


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
        exec(tagged_cell("install"), self.names)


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
