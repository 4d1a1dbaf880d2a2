import os
import shlex
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The workers run Linux.")

ODD = "--config.data.source=gs://b/it's $(touch ran) `touch ran`; é"
FLAGS = ["--config=rccnn", "--workdir=gs://b/run", ODD]


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    """Its `bin` comes first on the PATH."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("CLOUD", str(tmp_path))
    stand_in = shlex.join([sys.executable, "-S", str(ROOT / "tests/launch/gcloud.py")])
    program(tmp_path, "gcloud", f'exec {stand_in} "$@"')
    install = 'mkdir -p .venv/bin && cp "$CLOUD/bin/rcjax" .venv/bin'
    program(tmp_path, "python3", f"test -f pyproject.toml -a -f configs/rccnn.py && {install}")
    return tmp_path


def program(cloud, name, script):
    (cloud / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (cloud / "bin" / name).chmod(0o755)


def tpu(*options, flags=FLAGS):
    command = [sys.executable, ROOT / "launch/tpu.py", "first", "--zone=z", "--poll-seconds=0"]
    command += [*options, "--", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def calls(cloud, *kinds):
    return [line for line in (cloud / "calls").read_text().splitlines() if line.startswith(kinds)]


def test_a_preempted_run_resumes_on_a_new_slice_which_is_then_deleted(cloud):
    program(
        cloud,
        "rcjax",
        """worker=$(basename "$(dirname "$PWD")")
        printf '%s\\n' "$DATA" "$@" >"$CLOUD/given$worker"
        test "$worker" = 1 && exit
        test -e "$CLOUD/preempted" && echo Resuming && exit
        touch "$CLOUD/preempted"; sleep 1; echo SUSPENDING SUSPENDED >"$CLOUD/states"; exit 143""",
    )
    result = tpu("--spot", "--env", "DATA=a $b")
    assert (result.returncode, "Resuming" in result.stdout) == (0, True), result.stderr
    assert calls(cloud, "create", "delete") == ["create spot", "delete"] * 2
    for worker in "01":
        given = (cloud / f"given{worker}").read_text().splitlines()
        assert given == ["a $b", "train", "--detect-cluster", *FLAGS]


def test_a_run_that_keeps_failing_is_shown_and_costs_no_more(cloud):
    program(cloud, "rcjax", "echo no such data >&2; exit 1")
    result = tpu()
    assert (result.returncode, result.stdout.count("no such data")) == (1, 3)
    assert calls(cloud, "create", "delete") == ["create", "delete"]


def test_a_run_in_progress_is_followed_and_not_started_again(cloud):
    program(cloud, "rcjax", "true")
    assert tpu("--keep").returncode == 0
    wait = 'until test "$(grep -c ssh "$CLOUD/calls")" = 6; do sleep 0.1; done'
    with subprocess.Popen(
        ["flock", cloud / "slice/0/rcjax.lock", "timeout", "60", "sh", "-c", wait]
    ):
        assert tpu("--keep").returncode == 0
    assert tpu("--delete", flags=[]).returncode == 0
    assert calls(cloud, "create", "scp", "delete") == ["create", "scp", "delete"]


def test_a_request_that_fails_is_not_repeated(cloud, monkeypatch):
    monkeypatch.setenv("STATES", "ACCEPTED FAILED")
    assert "quota" in tpu().stderr
    assert calls(cloud, "create", "delete") == ["create", "delete"]


def test_a_dry_run_or_a_local_workdir_starts_nothing(cloud):
    commands = list(
        map(shlex.split, tpu("--dry-run", "--accelerator-type=v5p-8").stdout.splitlines())
    )
    assert [words[4] for words in commands] == [
        "list",
        "create",
        "ssh",
        "scp",
        "ssh",
        "ssh",
        "ssh",
        "delete",
    ]
    assert "--runtime-version=v2-alpha-tpuv5" in commands[1]
    assert "gs://BUCKET" in tpu(flags=["--config=rccnn", "--workdir=run"]).stderr
    assert not (cloud / "calls").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config=elsewhere/my.py"], "won't have elsewhere/my.py"),
        (["--config", str(ROOT / "configs/rccnn.py")], "won't have"),
        (["--config=configs/rccnn.py", "--config.data.source", "photos"], "won't have photos"),
        (["--config=rccnn:imagenet"], "TFDS_DATA_DIR"),
    ],
)
def test_a_run_that_the_workers_could_not_start_costs_nothing(cloud, flags, message):
    assert message in tpu(flags=[*flags, "--workdir=gs://b/run"]).stderr.splitlines()[-1]
    assert not (cloud / "calls").exists()


@pytest.mark.parametrize(("status", "queued"), [(143, "requeue 7\n"), (0, ""), (1, "")])
def test_the_slurm_job_requeues_only_when_it_was_told_to_stop(cloud, status, queued):
    program(cloud, "srun", f'printf "%s\\n" "$@" >&2; exit {status}')
    program(cloud, "scontrol", 'echo "$@"')
    env = os.environ | {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "8"}
    command = [ROOT / "launch/slurm.sh", *FLAGS]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (status, queued)
    assert result.stderr.splitlines()[2:] == ["rcjax", "train", "--detect-cluster", *FLAGS]
