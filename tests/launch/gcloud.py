"""A stand-in for gcloud. A slice is a few home folders, in which the commands really run."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

CLOUD = Path(os.environ["CLOUD"])
HOMES = [CLOUD / f"slice/{n}" for n in range(int(os.environ.get("WORKERS", 2)))]

# The operands and the flags that Google Cloud CLI 588's reference gives each command, of those in
# use. A capital marks a flag that takes a value, and "!" one that is required.
COMMANDS = {
    "queued-resources create": (1, "Node-id! Accelerator-type! Runtime-version! spot"),
    "queued-resources delete": (1, "force"),
    "queued-resources list": (0, "Format"),
    "tpu-vm ssh": (1, "Worker Command"),
    "tpu-vm scp": (2, "Worker"),
}


def parse(command, words):
    operands, flags = COMMANDS[command]
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for number in range(operands):
        parser.add_argument(f"operand{number}")
    for flag in [*flags.split(), "Zone!", "Project", "quiet"]:
        action = "store" if flag[0].isupper() else "store_true"
        parser.add_argument(f"--{flag.lower().strip('!')}", action=action, required="!" in flag)
    return parser.parse_args(words)


def list_objects(words):
    """The buckets are folders. A name that matches nothing is no error, but a missing bucket is."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("urls", nargs="+")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--format", choices=["value(name)"])
    parser.add_argument("--quiet", action="store_true")
    given, names = parser.parse_args(words), []
    for url in given.urls:
        bucket, _, pattern = url.removeprefix("gs://").partition("/")
        if bucket == "private":
            sys.exit("ERROR: You do not have permission to access b instance [private].")
        if not (folder := CLOUD / "buckets" / bucket).exists():
            sys.exit(f"ERROR: gs://{bucket} not found: 404.")
        names += filter(Path.is_file, folder.glob(pattern.replace("**", "**/*") or "*"))
    print(*names[: given.limit], sep="\n")


def check_key(workers):
    """Makes the key on first use. For several workers, an agent with any keys must hold it."""
    key = Path.home() / ".ssh/google_compute_engine"
    if not key.exists():
        key.parent.mkdir(exist_ok=True)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    agent = subprocess.run(["ssh-add", "-l"], capture_output=True)
    if len(workers) > 1 and agent.returncode == 0:
        fingerprint = subprocess.check_output(["ssh-keygen", "-lf", key]).split()[1]
        if fingerprint not in agent.stdout:
            sys.exit("ERROR: SSH Key is not present in the SSH agent.")


def main():
    if sys.argv[1:4] == ["storage", "objects", "list"]:
        return list_objects(sys.argv[4:])
    assert sys.argv[1:3] == ["compute", "tpus"]
    command, states = " ".join(sys.argv[3:5]), CLOUD / "states"
    given = parse(command, sys.argv[5:])
    with (CLOUD / "calls").open("a") as calls:
        print(sys.argv[4], *["spot"] * getattr(given, "spot", False), file=calls)
    if command.endswith("create"):
        for home in HOMES:
            home.mkdir(parents=True)
        states.write_text(os.environ.get("STATES", "WAITING_FOR_RESOURCES PROVISIONING ACTIVE"))
    elif command.endswith("delete"):
        assert given.force
        shutil.rmtree(CLOUD / "slice")
        states.unlink()
    elif command.endswith("list"):
        listing = {"someone-elses": "ACTIVE"}
        if states.exists():
            listing["rcjax-first"], *later = states.read_text().split()
            states.write_text(" ".join(later) or listing["rcjax-first"])
        rows = [
            {"name": f"projects/p/{name}", "state": {"state": s}} for name, s in listing.items()
        ]
        print(json.dumps(rows))
    else:
        assert states.read_text() == "ACTIVE"
        workers = HOMES if given.worker == "all" else [HOMES[int(given.worker)]]
        if sys.argv[4] in os.environ.get("BROKEN", ""):
            sys.exit(255)
        if command.endswith("scp"):
            check_key(workers)
        for home in workers:
            env = os.environ | {"HOME": str(home)}
            if command.endswith("scp"):
                assert given.operand1 == "rcjax-first:"
                shutil.copy(given.operand0, home)
            elif status := subprocess.call(["bash", "-c", given.command], cwd=home, env=env):
                sys.exit(status)


if __name__ == "__main__":
    main()
