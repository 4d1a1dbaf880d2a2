"""The workers' real install command, with the real pip and uv."""

import os
import runpy
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import platformdirs
import pytest

import rcjax
from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The workers run Linux.")


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [*pyenv.glob(f"versions/{version}.*/bin/python{version}")]
    return next(iter(found or Path("/usr/bin").glob(f"python{version}")), None)


def empty_libtpu(folder):
    """Overrides the real one, which is large, and looks for a TPU when JAX starts."""
    files = {
        "METADATA": "Metadata-Version: 2.1\nName: libtpu\nVersion: 0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(path := folder / "libtpu-0-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(f"libtpu-0.dist-info/{name}", text)
    (folder / "override.txt").write_text(f"libtpu @ {path.as_uri()}\n")
    return folder / "override.txt"


@pytest.mark.slow
def test_a_worker_installs_into_its_own_environment_and_can_do_so_again(tmp_path):
    home, programs, active = tmp_path / "home", tmp_path / "bin", tmp_path / "active"
    home.mkdir()
    programs.mkdir()
    ours = Path(sys.executable).resolve()
    default, preferred = find_python("3.10") or ours, find_python("3.12")
    (programs / "python3").symlink_to(default)
    for python in {ours, preferred or ours}:
        (programs / python.name).unlink(missing_ok=True)
        (programs / python.name).symlink_to(python)
    venv.create(active, symlinks=True)
    env = os.environ | {
        "HOME": str(home),
        "PATH": f"{programs}:/usr/bin:/bin",
        "VIRTUAL_ENV": str(active),
        "CONDA_PREFIX": str(active),
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": "",  # Ours are for our JAX, and the worker may install another.
        "PIP_CACHE_DIR": platformdirs.user_cache_dir("pip"),
        "UV_CACHE_DIR": platformdirs.user_cache_dir("uv"),
        "UV_HTTP_TIMEOUT": "180",
        "UV_OVERRIDE": str(empty_libtpu(tmp_path)),
        "UV_PYTHON_DOWNLOADS": "never",
    }

    def on_worker(command):
        result = subprocess.run(
            ["bash", "-c", command], cwd=home, env=env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    launcher = runpy.run_path(str(ROOT / "launch/tpu.py"))
    shutil.copy(launcher["pack"](tmp_path / "rcjax", [], []), home)
    for _ in range(2):
        on_worker(launcher["INSTALL"])

    own = home / "rcjax/.venv"
    assert on_worker("rcjax/.venv/bin/rcjax --version") == f"rcjax {rcjax.__version__}\n"
    assert f"{own}/bin/python" in (own / "bin/rcjax").read_text()
    script = "import sys, jax; print(*sys.version_info[:2], jax.default_backend())"
    major, minor, backend = on_worker(f"rcjax/.venv/bin/python -c '{script}'").split()
    assert (int(major), int(minor)) >= (3, 11) and backend == "cpu"
    assert minor == "12" or not preferred
    assert list(own.glob("lib/*/site-packages/libtpu-0.dist-info"))
    assert not list(active.glob("lib/*/site-packages/*")) and not (home / ".local/lib").exists()
