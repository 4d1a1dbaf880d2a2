import os
import platform
import subprocess
import sys

import pytest

from rcjax.cli import main, process

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It sets up glibc.")

KEEPS_A_FREED_BLOCK = """
import os, rcjax.cli
rcjax.cli.process.prepare()
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
start = resident()
len(b"x" * 50_000_000)
assert resident() - start > 25_000_000
"""


@pytest.fixture(autouse=True)
def default_allocator(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("MALLOC_", "GLIBC_"))]:
        monkeypatch.delenv(name)


def test_a_command_on_a_cpu_keeps_freed_memory():
    assert subprocess.run([sys.executable, "-c", KEEPS_A_FREED_BLOCK]).returncode == 0


@pytest.mark.parametrize("setting", [("JAX_PLATFORMS", "cuda"), ("MALLOC_ARENA_MAX", "2")])
def test_an_accelerator_or_the_users_own_setting_leaves_the_allocator_alone(setting, monkeypatch):
    calls = []
    monkeypatch.setattr(process, "_keep_freed_memory", lambda: calls.append(1))
    monkeypatch.setenv(*setting)
    process.prepare()
    assert not calls


@pytest.mark.parametrize(
    ("command", "given", "expected"),
    [("predict", None, "false"), ("predict", "true", "true"), ("train", None, None)],
)
def test_only_training_reserves_a_gpus_memory(command, given, expected, monkeypatch):
    name, seen = "XLA_PYTHON_CLIENT_PREALLOCATE", []
    monkeypatch.delenv(name, raising=False)
    if given:
        monkeypatch.setenv(name, given)
    monkeypatch.setattr(f"rcjax.cli.{command}.run", lambda _: seen.append(os.getenv(name)))
    main([command, *(["--config=rccnn"] if command == "train" else ["model", "photos"])])
    assert seen == [expected] and os.getenv(name) == given


@pytest.mark.parametrize(
    ("given", "added"),
    [("", True), ("--xla_a=8", True), ("--xla_backend_optimization_level=3", False), ("f", False)],
)
def test_the_users_other_xla_flags_do_not_change_how_programs_round(given, added, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", given)
    flags = process.settings_without_training().get("XLA_FLAGS", given).split()
    assert flags == given.split() + ["--xla_backend_optimization_level=1"] * added
