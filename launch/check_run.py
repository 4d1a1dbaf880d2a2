"""Finds what would stop a run on a TPU slice, before the slice is paid for.

tpu.py runs this in a copy of the files that the workers get, so what is missing here is missing
there. It exits with the first fault that it finds.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

Settings = dict[str, Any]  # Values by dotted key, such as "train.steps".

# The number in an accelerator type counts cores, and JAX joins the two of a v4 or v5p chip.
CORES_A_DEVICE = {"v4": 2, "v5litepod": 1, "v5p": 2, "v6e": 1}
LAUNCHERS_OWN = ("--coordinator", "--processes", "--process-id", "--check")


def check_flags(flags: list[str]) -> dict[str, str]:
    """Returns each flag's value."""
    given = {}
    for word, following in itertools.zip_longest(flags, flags[1:], fillvalue=""):
        flag, equals, value = word.partition("=")
        if flag in LAUNCHERS_OWN:
            sys.exit(f"Leave out {flag}: the launcher starts the workers and joins them.")
        if flag.startswith("--"):
            given[flag.removeprefix("--")] = value if equals else following
    if "config" not in given or not given.get("workdir", "").startswith("gs://"):
        sys.exit("After --, give --config=NAME and --workdir=gs://BUCKET/PATH.")
    file = given["config"].partition(":")[0]
    if not is_shipped(file) and not is_shipped(f"configs/{file}.py"):
        sys.exit(f"The workers won't have {file}: put it in configs/, and give configs/NAME.py.")
    return given


def check_config(name: str, flags: list[str]) -> Settings:
    """Has rcjax check the run, and returns the config's settings as far as they can be known."""
    sys.path.insert(0, str(Path.cwd()))
    try:
        from rcjax import cli, get_config, train_and_evaluate  # noqa: F401
        from rcjax.training.config.settings import flatten, with_defaults
    except Exception as error:  # An old Python or JAX can fail in any way.
        print(
            f"The config's variants, keys and values are NOT checked, as {sys.executable} can't "
            f"import rcjax ({error}). To check them, launch from an environment that has rcjax.",
            file=sys.stderr,
        )
        paper = re.fullmatch(r"(rccnn|lenses):.*\b(mnist|cifar10|imagenet)\b.*", name)
        return {"data.source": "tfds:"} if paper else {}
    alone = [flag for flag in flags if flag != "--detect-cluster"]
    if status := cli.main(["train", "--check", *alone]):
        sys.exit(status)
    return flatten(with_defaults(get_config(name)))


def check_batches(settings: Settings, accelerator: str) -> None:
    kind, _, cores = accelerator.partition("-")
    if kind not in CORES_A_DEVICE or not cores.isdigit():
        return
    chips = max(int(cores) // CORES_A_DEVICE[kind], 1)
    trains_a_host = settings.get("host.model") == ""
    for key in ["train.batch_size", *["host.batch_size"] * trains_a_host]:
        size = str(settings.get(key))
        if size.isdigit() and int(size) % chips:
            sys.exit(
                f"A batch of {size} can't be divided between the {chips} chips of a {accelerator}. "
                f"Set --config.{key} to a multiple of {chips}."
            )


def check_local_files(settings: Settings, launched_from: Path) -> None:
    source = settings.get("data.source", "sample")
    if not (source == "sample" or source.startswith(("gs://", "tfds:")) or is_shipped(source)):
        sys.exit(f"The workers won't have {source}: copy it to gs://BUCKET/PATH.")
    if source.startswith("tfds:") and not os.environ.get("TFDS_DATA_DIR", "").startswith("gs://"):
        sys.exit("Give --env TFDS_DATA_DIR=gs://BUCKET/PATH, or --config.data.source=gs://...")

    model = settings.get("host.model", "")
    on_hub = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(?<!\.safetensors)", model)
    is_local = not on_hub or (launched_from / on_hub[1]).exists()  # As runs/first is.
    if is_local and not model.startswith("gs://") and not is_shipped(model):
        sys.exit(
            f"The workers won't have {model}: give a hub name, copy a workdir to gs://BUCKET/PATH, "
            "or put the model in configs/."
        )

    file = settings.get("method.loss", "").rpartition(":")[0]
    if file.endswith(".py") and not is_shipped(file):
        sys.exit(f"The workers won't have {file}: put it in configs/, and give configs/NAME.py.")


def is_shipped(name: str) -> bool:
    path = Path(name)
    return not path.is_absolute() and ".." not in path.parts and path.exists()


def check_buckets(settings: Settings, workdir: str) -> None:
    source = settings.get("data.source", "")
    if source.startswith("tfds:"):
        name = re.split("[:/]", source)[1]
        source = f"{os.environ['TFDS_DATA_DIR'].rstrip('/')}/{name}"
    holds_objects("/".join(workdir.split("/")[:3]))  # It may be empty, but it must exist.
    for url in (source, settings.get("host.model", "")):
        if url.startswith("gs://") and holds_objects(url.rstrip("/")) is False:
            sys.exit(f"There is nothing at {url}. Check the name, or copy the files there.")


def holds_objects(url: str) -> bool | None:
    """None if that can't be told. The slice's service account may see more than the user does."""
    if re.search(r"[*?\[#,]", url):  # gcloud would read a pattern, and TFDS a list.
        return None
    command = ["gcloud", "storage", "objects", "list", url, f"{url}/**", "--limit=1"]
    result = subprocess.run(
        [*command, "--format=value(name)", "--quiet"], capture_output=True, text=True
    )
    if result.returncode == 0:
        return bool(result.stdout.strip())
    if "not found: 404" in result.stderr:
        sys.exit(f"The bucket of {url} does not exist. Check the name, or create it.")
    print(f"{url} is NOT checked. {result.stderr.strip()}", file=sys.stderr)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accelerator-type", required=True)
    parser.add_argument("--launched-from", required=True, type=Path)
    parser.add_argument("--offline", action="store_true", help="don't look in the buckets")
    parser.add_argument("flags", nargs="*")
    options = parser.parse_args()

    given = check_flags(options.flags)
    overrides = {k.removeprefix("config."): v for k, v in given.items() if k.startswith("config.")}
    settings = check_config(given["config"], options.flags) | overrides
    check_batches(settings, options.accelerator_type)
    check_local_files(settings, options.launched_from)
    if not options.offline:
        check_buckets(settings, given["workdir"])


if __name__ == "__main__":
    main()
