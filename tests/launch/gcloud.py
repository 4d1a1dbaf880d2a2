"""A stand-in for gcloud. A slice is two home folders, in which the commands really run."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

CLOUD = Path(os.environ["CLOUD"])
HOMES = [CLOUD / "slice/0", CLOUD / "slice/1"]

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


def main():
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
        for home in HOMES if given.worker == "all" else [HOMES[int(given.worker)]]:
            if command.endswith("scp"):
                assert given.operand1 == "rcjax-first:"
                shutil.copy(given.operand0, home)
            elif subprocess.run(["bash", "-c", given.command], cwd=home).returncode:
                sys.exit(1)


if __name__ == "__main__":
    main()
