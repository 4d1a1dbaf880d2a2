"""Trains on a Cloud TPU slice: creates it, resumes after preemptions, and deletes it at the end.

    python launch/tpu.py first --zone us-east5-b --accelerator-type v6e-8 --spot -- \\
        --config=rccnn:imagenet --workdir=gs://BUCKET/first --config.data.source=gs://BUCKET/imagenet

It needs only Python and gcloud. With rcjax's dependencies too, it checks the config beforehand.
If it is interrupted, the run goes on: the same command follows it.
"""

import argparse
import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
SHIPPED = ("pyproject.toml", "README.md", "LICENSE", "NOTICE", "rcjax", "configs", "*.py")
RUNTIMES = {
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}
PROGRAMS = {"gcloud": "Google Cloud's command line", "ssh-add": "OpenSSH, which gcloud uses"}
ATTEMPTS = 3  # On one slice. A host's reboot and a mistake in the config look alike from here.
RECONNECTIONS = 20  # Time to mend this machine's network or sign-in.

# A worker's run holds rcjax.lock. gcloud repeats a command whose connection drops, even while the
# first is still going, so each of these is safe to run twice.
IS_RUNNING = "flock --nonblock rcjax.lock true || echo running"
# The image's Python may be too old for JAX, so uv finds or downloads one. uv goes in a folder of
# its own, which pip allows in any environment, and is told each time which Python is meant.
INSTALL = (
    "exec 8>rcjax.install.lock && flock 8 && flock rcjax.lock tar -xzf rcjax.tar.gz && "
    'cd rcjax && uv() { PYTHONPATH=.uv python3 -m uv -q "$@"; } && '
    "get_uv='-m pip install -q --upgrade --target .uv uv' && "
    "{ uv --version >/dev/null 2>&1 || python3 $get_uv || /usr/bin/python3 $get_uv; } && "
    "venv='venv --allow-existing .venv --python' && { uv $venv 3.12 || uv $venv '>=3.11'; } && "
    "uv pip install --python .venv/bin/python -e '.[tpu]'"
)
START = (
    "exec 9>rcjax.lock; flock --nonblock 9 || exit 0; echo 1 >rcjax.status; "
    "setsid sh -c 'sh rcjax/run.sh; echo $? >rcjax.status' >rcjax.log 2>&1 </dev/null &"
)
FOLLOW = "flock rcjax.lock true & tail -n +1 -f --pid=$! rcjax.log; grep -qx 0 rcjax.status"


@dataclasses.dataclass(frozen=True)
class Slice:
    """A queued resource and its one node, which share a name."""

    name: str
    place: list[str]
    hardware: list[str]
    dry_run: bool
    poll_seconds: float

    def gcloud(self, *words: str, capture: bool = False) -> str:
        command = ["gcloud", "compute", "tpus", *words, *self.place, "--quiet"]
        if self.dry_run:
            print(shlex.join(command))
            return ""
        stdout = subprocess.PIPE if capture else None
        return subprocess.run(command, check=True, stdout=stdout, text=True).stdout

    def ssh(self, worker: str, command: str, capture: bool = False) -> str:
        flags = (f"--worker={worker}", f"--command={command}")
        return self.gcloud("tpu-vm", "ssh", self.name, *flags, capture=capture)

    def is_running(self) -> bool:
        return "running" in self.ssh("0", IS_RUNNING, capture=True)

    def state(self) -> str | None:
        listing = json.loads(
            self.gcloud("queued-resources", "list", "--format=json", capture=True) or "[]"
        )
        return {r["name"].split("/")[-1]: r["state"]["state"] for r in listing}.get(self.name)

    def settled_state(self) -> str | None:
        while (state := self.state()) not in (None, "ACTIVE", "SUSPENDED", "FAILED"):
            say(f"{self.name} is {state}.")
            time.sleep(self.poll_seconds)
        return state

    def acquire(self) -> bool:
        """Waits for an active slice, and returns whether it is a new one."""
        state, is_new = self.settled_state(), False
        while state != "ACTIVE":
            if state:
                self.delete()
            if is_new and state != "SUSPENDED":
                sys.exit(f"Google could not provide {self.name}. Check the zone and your quota.")
            node = f"--node-id={self.name}"
            self.gcloud("queued-resources", "create", self.name, node, *self.hardware)
            state, is_new = "ACTIVE" if self.dry_run else self.settled_state(), True
        return is_new

    def delete(self) -> None:
        self.gcloud("queued-resources", "delete", self.name, "--force")


def train(tpu: Slice, archive: Path) -> bool:
    """Returns whether the run finished. Only failures on the workers count against it."""
    failures = misses = 0
    while failures < ATTEMPTS:
        if tpu.acquire():
            failures = misses = 0
        try:
            if start_and_follow(tpu, archive):
                return True
            time.sleep(tpu.poll_seconds)  # A preemption takes a moment to show in the state.
            if tpu.state() == "ACTIVE" and not tpu.is_running():
                say("The run stopped.")
                failures += 1
            misses = 0
        except subprocess.CalledProcessError:
            if (misses := misses + 1) == RECONNECTIONS:
                raise
            say(f"{tpu.name} can't be reached from here. Trying again.")
            time.sleep(tpu.poll_seconds)
    return False


def start_and_follow(tpu: Slice, archive: Path) -> bool:
    """Returns whether the run finished, or raises if the workers can't be reached to begin with."""
    commands = [("0", FOLLOW)]
    if not tpu.is_running():
        tpu.gcloud("tpu-vm", "scp", str(archive), f"{tpu.name}:", "--worker=all")
        commands = [("all", INSTALL), ("all", START), *commands]
    try:
        for worker, command in commands:
            tpu.ssh(worker, command)
    except subprocess.CalledProcessError:
        return False
    return True


def pack(tree: Path, flags: list[str], variables: list[str]) -> Path:
    """Copies the working tree's code, with a script that trains, and returns it as an archive."""
    tree.mkdir()
    for path in (path for pattern in SHIPPED for path in PROJECT.glob(pattern)):
        if path.is_dir():
            shutil.copytree(path, tree / path.name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(path, tree)
    command = ["env", "--", *variables, ".venv/bin/rcjax", "train", "--detect-cluster", *flags]
    (tree / "run.sh").write_bytes(os.fsencode(f"cd rcjax && exec {shlex.join(command)}\n"))
    say(f"Each worker runs: {shlex.join(command)}")
    return Path(shutil.make_archive(str(tree), "gztar", tree.parent, tree.name))


def check_run(tree: Path, flags: list[str], options: argparse.Namespace) -> None:
    """Exits if the run could not start. JAX stays in another process, and on the CPU."""
    command = [
        sys.executable,
        str(PROJECT / "launch/check_run.py"),
        f"--launched-from={Path.cwd()}",
    ]
    command += [f"--accelerator-type={options.accelerator_type}", *["--offline"] * options.dry_run]
    # A config may read the workers' variables, but those that set up their Python don't suit ours.
    theirs = re.compile("HOME=|PATH=|PYTHON|LD_|JAX_|XLA_")
    given = [variable.split("=", 1) for variable in options.env if not theirs.match(variable)]
    env = {**os.environ, "TFDS_DATA_DIR": "", **dict(given), "JAX_PLATFORMS": "cpu"}
    if status := subprocess.call([*command, "--", *flags], cwd=tree, env=env, stdout=sys.stderr):
        sys.exit(status)


def prepare_ssh(accelerator: str) -> None:
    """Puts gcloud's key in the ssh agent, where gcloud needs it there to reach several workers.

    It refuses if the agent holds only other keys, and stalls if the key has a passphrase.
    """
    kind, _, size = accelerator.partition("-")
    is_one_worker = kind in RUNTIMES and size in ("1", "4", "8")
    key = Path.home() / ".ssh/google_compute_engine"

    def output(*command: str | Path) -> str:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        return "" if result.returncode else result.stdout

    def is_in_agent() -> bool:
        fingerprint = output("ssh-keygen", "-l", "-f", key).split()[1:2]
        return any(word in output("ssh-add", "-l") for word in fingerprint)

    has_passphrase = key.exists() and not output("ssh-keygen", "-y", "-P", "", "-f", key)
    if not has_passphrase and not output("ssh-add", "-l"):
        return
    if not key.exists():  # gcloud would make the same, but too late.
        key.parent.mkdir(mode=0o700, exist_ok=True)
        output("ssh-keygen", "-t", "rsa", "-N", "", "-f", key)
    if not is_in_agent():
        say(f"Adding {key} to your ssh agent, as gcloud needs.")
        subprocess.run(["ssh-add", key])
    if not is_in_agent() and not is_one_worker:
        sys.exit(
            "gcloud can't reach a pod's workers without its key in your ssh agent. Start an agent "
            f'that takes it, with: eval "$(ssh-agent)" && ssh-add {shlex.quote(str(key))}'
        )


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def parse(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__,
        usage="%(prog)s NAME --zone ZONE [options] -- TRAIN_FLAG...",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("name", metavar="NAME", help="the slice is called rcjax-NAME")
    add("--zone", required=True)
    add("--project", help="default: gcloud's")
    add("--accelerator-type", default="v6e-8", help="such as v5litepod-16; default: %(default)s")
    add("--runtime-version", help="default: the usual one for the accelerator")
    add("--spot", action="store_true", help="cheaper, and may be preempted")
    add("--env", action="append", default=[], metavar="KEY=VALUE", help="such as TFDS_DATA_DIR")
    add("--keep", action="store_true", help="leave the slice running at the end")
    add("--delete", action="store_true", help="only delete the slice")
    add("--dry-run", action="store_true", help="print the gcloud commands, and run none")
    add("--poll-seconds", type=float, default=30, help="default: %(default)s")
    split = words.index("--") if "--" in words else len(words)
    options, flags = parser.parse_args(words[:split]), words[split + 1 :]

    options.runtime_version = options.runtime_version or RUNTIMES.get(
        options.accelerator_type.partition("-")[0]
    )
    if not options.runtime_version:
        parser.error(f"give --runtime-version for any TPU but {', '.join(RUNTIMES)}")
    if not re.fullmatch(r"[a-z0-9-]*[a-z0-9]", options.name):
        parser.error("NAME may have only lower-case letters, digits and hyphens")
    if not all(re.match(r"\w+=", variable) for variable in options.env):
        parser.error("--env takes KEY=VALUE")
    return options, flags


def main(words: list[str]) -> None:
    options, flags = parse(words)
    place = [f"--zone={options.zone}"] + [f"--project={options.project}"] * bool(options.project)
    hardware = [
        f"--accelerator-type={options.accelerator_type}",
        f"--runtime-version={options.runtime_version}",
        *["--spot"] * options.spot,
    ]
    tpu = Slice(f"rcjax-{options.name}", place, hardware, options.dry_run, options.poll_seconds)
    for program, package in PROGRAMS.items():
        if not options.dry_run and not shutil.which(program):
            sys.exit(f"Can't find {program}. Install {package}.")
    try:
        if options.delete:
            return tpu.delete()
        with tempfile.TemporaryDirectory() as folder:
            archive = pack(tree := Path(folder, "rcjax"), flags, options.env)
            check_run(tree, flags, options)
            if not options.dry_run:
                prepare_ssh(options.accelerator_type)
            finished = train(tpu, archive)
        if not options.keep:
            tpu.delete()
    except (KeyboardInterrupt, subprocess.CalledProcessError, OSError) as error:
        if isinstance(error, OSError):
            say(str(error))
        sys.exit(
            f"Stopped. If {tpu.name} exists, it is still running and billed. Repeat the command to "
            "follow it, or add --delete."
        )
    if not finished:
        sys.exit(f"The run failed {ATTEMPTS} times. The log above says why.")


if __name__ == "__main__":
    main(sys.argv[1:])
