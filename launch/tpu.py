"""Trains on a Cloud TPU slice: creates it, resumes after preemptions, and deletes it at the end.

    python launch/tpu.py first --zone us-east5-b --accelerator-type v6e-8 --spot -- \\
        --config=rccnn:imagenet --workdir=gs://BUCKET/first --config.data.source=gs://BUCKET/imagenet

It needs only Python and gcloud. If it is interrupted, the run goes on: the same command follows it.
"""

import argparse
import dataclasses
import json
import re
import shlex
import subprocess
import sys
import tarfile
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
ATTEMPTS = 3  # On one slice. A host's reboot and a mistake in the config look alike from here.

# A worker's run holds rcjax.lock. gcloud repeats a command whose connection drops, so each of
# these is safe to run twice. uv brings a Python, as the image's may be too old for JAX.
IS_RUNNING = "flock --nonblock rcjax.lock true || echo running"
INSTALL = (
    "flock rcjax.lock tar -xzf rcjax.tar.gz && cd rcjax && python3 -m pip install -q --user uv && "
    "python3 -m uv venv -q --allow-existing --python 3.12 && python3 -m uv pip install -q -e .[tpu]"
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
    """Returns whether the run finished."""
    failures = 0
    while failures < ATTEMPTS:
        failures = 0 if tpu.acquire() else failures
        following = False
        try:
            following = "running" in tpu.ssh("0", IS_RUNNING, capture=True)
            if not following:
                tpu.gcloud("tpu-vm", "scp", str(archive), f"{tpu.name}:", "--worker=all")
                tpu.ssh("all", INSTALL)
                tpu.ssh("all", START)
            tpu.ssh("0", FOLLOW)
        except subprocess.CalledProcessError:
            say("The run stopped, or can't be reached.")
            time.sleep(tpu.poll_seconds)  # A preemption takes a moment to show in the state.
            failures += not following and tpu.state() == "ACTIVE"
        else:
            return True
    return False


def pack(folder: Path, flags: list[str], variables: list[str]) -> Path:
    """The working tree's code, with a script that trains. Every word in it is quoted."""
    command = ["env", "--", *variables, ".venv/bin/rcjax", "train", "--detect-cluster", *flags]
    (script := folder / "run.sh").write_text(f"cd rcjax && exec {shlex.join(command)}\n")
    say(f"Each worker runs: {shlex.join(command)}")
    with tarfile.open(archive := folder / "rcjax.tar.gz", "w:gz") as tar:
        for path in [script, *(path for pattern in SHIPPED for path in PROJECT.glob(pattern))]:
            tar.add(path, f"rcjax/{path.name}")
    return archive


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
    for needed in ("--config[= ]", "--workdir[= ]gs://"):
        if not options.delete and not re.search(needed, " ".join(flags)):
            parser.error("after --, give --config=NAME and --workdir=gs://BUCKET/PATH")
    if not options.delete and (lack := what_workers_lack(flags, options.env)):
        parser.error(lack)
    return options, flags


def what_workers_lack(flags: list[str], variables: list[str]) -> str | None:
    """Finds out before a slice is paid for."""
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
    parser.add_argument("--config", default="")
    parser.add_argument("--config.data.source", dest="source", default="")
    given = parser.parse_known_args(flags)[0]
    file, _, variants = given.config.partition(":")
    shipped = [*PROJECT.glob("*.py"), *PROJECT.glob("configs/**/*.py")]
    is_built_in = PROJECT / f"configs/{file}.py" in shipped
    if not is_built_in and (Path(file).is_absolute() or PROJECT / file not in shipped):
        return f"the workers won't have {file}: put it in configs/, and give it as configs/NAME.py"
    source = given.source or (
        "tfds:" if re.search("mnist|cifar10|imagenet", variants) else "sample"
    )
    if not source.startswith(("gs://", "tfds:", "sample")):
        return f"the workers won't have {source}: copy it to gs://BUCKET/PATH"
    has_tfds = any(variable.startswith("TFDS_DATA_DIR=") for variable in variables)
    if source.startswith("tfds:") and not has_tfds and (is_built_in or given.source):
        return "give --env TFDS_DATA_DIR=gs://BUCKET/PATH, or --config.data.source=gs://BUCKET/PATH"
    return None


def main(words: list[str]) -> None:
    options, flags = parse(words)
    place = [f"--zone={options.zone}"] + [f"--project={options.project}"] * bool(options.project)
    hardware = [
        f"--accelerator-type={options.accelerator_type}",
        f"--runtime-version={options.runtime_version}",
        *["--spot"] * options.spot,
    ]
    tpu = Slice(f"rcjax-{options.name}", place, hardware, options.dry_run, options.poll_seconds)
    try:
        if options.delete:
            return tpu.delete()
        with tempfile.TemporaryDirectory() as folder:
            finished = train(tpu, pack(Path(folder), flags, options.env))
        if not options.keep:
            tpu.delete()
    except FileNotFoundError as error:
        sys.exit(f"Can't find {error.filename}. Install Google Cloud's command line.")
    except (KeyboardInterrupt, subprocess.CalledProcessError):
        sys.exit(
            f"Stopped. If {tpu.name} exists, it is still running and billed. Repeat the command to "
            "follow it, or add --delete."
        )
    if not finished:
        sys.exit(f"The run failed {ATTEMPTS} times. The log above says why.")


if __name__ == "__main__":
    main(sys.argv[1:])
