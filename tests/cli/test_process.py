import os
import platform
import subprocess
import sys

import pytest

# Whether a large block that was freed is still the process's own.
SCRIPT = """
import os, sys
before = dict(os.environ)
import rcjax.cli
if sys.argv[1] == "command":
    rcjax.cli.process.prepare()
else:
    rcjax.load, rcjax.train_and_evaluate, rcjax.repair
    assert not any(name.startswith(("JAX", "XLA", "RCJAX")) for name in {*os.environ} - {*before})
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
start = resident()
len(b"x" * 200_000_000)
print(resident() - start > 100_000_000)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The settings are glibc's.")
@pytest.mark.parametrize(
    ("way", "settings", "keeps"),
    [
        ("command", {}, True),
        ("command", {"JAX_PLATFORMS": "cuda"}, False),
        ("command", {"MALLOC_ARENA_MAX": "2"}, False),
        ("library", {}, False),
    ],
)
def test_only_a_command_on_a_cpu_keeps_freed_memory(way, settings, keeps):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "GLIBC_"))}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, way], env=env | settings)
    assert printed.decode().strip() == str(keeps)
