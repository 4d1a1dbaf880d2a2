import os
import shlex
import subprocess
import sys
import time
import venv

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The workers run Linux.")

ODD_NAME = "it's $(touch ran) `touch ran`; é"
ODD = f"--config.data.source=gs://b/{ODD_NAME}"
FLAGS = ["--config=rccnn", "--workdir=gs://b/run", ODD]


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    """Its `bin` comes first on the PATH."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("CLOUD", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.chdir(tmp_path)
    venv.create(tmp_path / "bare", symlinks=True)
    for name in (f"{ODD_NAME}/cat/0.jpg", "tfds/mnist/3.0.1/features.json", "digits.npz"):
        (tmp_path / "buckets/b" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "buckets/b" / name).touch()
    stand_in = shlex.join([sys.executable, "-S", str(ROOT / "tests/launch/gcloud.py")])
    program(tmp_path, "gcloud", f'exec {stand_in} "$@"')
    install = 'mkdir -p .venv/bin && cp "$CLOUD/bin/rcjax" .venv/bin'
    program(tmp_path, "python3", f"test -f pyproject.toml -a -f configs/rccnn.py && {install}")
    return tmp_path


def program(cloud, name, script):
    (cloud / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (cloud / "bin" / name).chmod(0o755)


def tpu(*options, flags=FLAGS, python="bare/bin/python"):
    """By default it runs on a Python that has no packages."""
    command = [python, ROOT / "launch/tpu.py", "first", "--zone=z", "--poll-seconds=0"]
    command += [*options, "--", *flags]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )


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
        (["--config=lenses", "--config.host.model=buckets/b"], "won't have buckets/b"),
        (["--config=lenses", "--config.host.model=w.safetensors"], "won't have w.safetensors"),
        (["--config=lenses", "--config.host.model=gs://b/host"], "nothing at gs://b/host"),
        (["--config=rccnn", "--config.method.loss=mine/loss.py:f"], "won't have mine/loss.py"),
        (["--config=rccnn", "--config.train.batch_size=12"], "between the 8 chips"),
        (["--config=rccnn", "--config.data.source=gs://b/digits"], "nothing at gs://b/digits"),
        (["--config=rccnn", "--workdir=gs://typo/run"], "gs://typo does not exist"),
        (["--config=rccnn", "--processes=2"], "Leave out --processes"),
    ],
)
def test_a_run_that_the_workers_could_not_start_costs_nothing(cloud, flags, message):
    assert message in tpu(flags=["--workdir=gs://b/run", *flags]).stderr.splitlines()[-1]
    assert not (cloud / "calls").exists()


@pytest.mark.parametrize(
    "flag",
    [
        "--config.data.source=gs://b/digits.npz",
        "--config.data.source=gs://private/photos",
        "--config.data.source=tfds:mnist:3.0.1",
        "--config.host.model=timm/resnet18.a1_in1k",
        "--config.method.loss=configs/lenses.py:epochs",
        "--config.train.batch_size=12",
    ],
)
def test_a_run_that_might_start_is_queued(cloud, monkeypatch, flag):
    monkeypatch.setenv("STATES", "FAILED")
    options = "--accelerator-type=v5p-8", "--env=TFDS_DATA_DIR=gs://b/tfds/"
    result = tpu(*options, flags=["--config=lenses", "--workdir=gs://b/run", flag])
    assert "values are NOT checked" in result.stderr
    assert calls(cloud, "create") == ["create"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config=rccnn", "--config.train.stepz=1"], "Unknown config key 'train.stepz'"),
        (["--config=rccnn:imagenet"], "batch of 256 can't be divided between the 512 chips"),
    ],
)
def test_rcjax_checks_the_config_where_it_can_be_imported(cloud, flags, message):
    flags = ["--workdir=gs://b/run", *flags]
    result = tpu("--accelerator-type=v5p-1024", flags=flags, python=sys.executable)
    assert result.returncode == 1 and message in result.stderr.splitlines()[-1]
    assert not (cloud / "calls").exists()


def test_a_missing_gcloud_is_named(cloud, monkeypatch):
    monkeypatch.setenv("PATH", str(cloud / "bare/bin"))
    assert tpu().stderr == "Can't find gcloud. Install Google Cloud's command line.\n"


@pytest.mark.parametrize("broken", ["scp", "ssh"])
@pytest.mark.slow
def test_a_slice_that_cannot_be_reached_from_here_is_kept(cloud, monkeypatch, broken):
    monkeypatch.setenv("BROKEN", broken)
    result = tpu()
    assert result.returncode == 1 and "still running and billed" in result.stderr
    assert calls(cloud, "create", "delete") == ["create"]


def test_an_install_that_keeps_failing_costs_no_more(cloud):
    program(cloud, "tar", "exit 1")
    assert "failed 3 times" in tpu().stderr
    assert calls(cloud, "create", "delete") == ["create", "delete"]


def make_key(path, passphrase=""):
    path.parent.mkdir(exist_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return path


@pytest.fixture
def agent(cloud, monkeypatch, tmp_path_factory):
    """An ssh agent of the test's own, with a key that is not gcloud's."""
    socket = tmp_path_factory.mktemp("ssh") / "s"  # A socket's path must be short.
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as process:
        try:
            monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
            while subprocess.run(["ssh-add", "-l"], capture_output=True).returncode == 2:
                assert process.poll() is None
                time.sleep(0.01)
            subprocess.run(["ssh-add", "-q", make_key(cloud / "other")], check=True)
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize("is_first_use", [True, False])
def test_a_pod_is_reached_though_the_agent_held_only_other_keys(cloud, agent, is_first_use):
    program(cloud, "rcjax", "true")
    if not is_first_use:
        make_key(cloud / ".ssh/google_compute_engine")
    result = tpu("--accelerator-type=v6e-16")
    assert result.returncode == 0, result.stderr
    assert calls(cloud, "create", "scp", "delete") == ["create", "scp", "delete"]


def test_a_locked_key_with_no_agent_stops_only_a_pod(cloud, monkeypatch):
    program(cloud, "rcjax", "true")
    make_key(cloud / ".ssh/google_compute_engine", "secret")
    assert "ssh-add" in tpu("--accelerator-type=v6e-16").stderr.splitlines()[-1]
    assert not (cloud / "calls").exists()
    monkeypatch.setenv("WORKERS", "1")
    assert tpu("--accelerator-type=v6e-8").returncode == 0


@pytest.mark.parametrize(("status", "queued"), [(143, "requeue 7\n"), (0, ""), (1, "")])
def test_the_slurm_job_requeues_only_when_it_was_told_to_stop(cloud, status, queued):
    program(cloud, "srun", f'printf "%s\\n" "$@" >&2; exit {status}')
    program(cloud, "scontrol", 'echo "$@"')
    env = os.environ | {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "8"}
    command = [ROOT / "launch/slurm.sh", *FLAGS]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (status, queued)
    assert result.stderr.splitlines()[2:] == ["rcjax", "train", "--detect-cluster", *FLAGS]
