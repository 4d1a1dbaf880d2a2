"""How each command's time and memory grow with ten times the images, and with one huge photo.

python benchmarks/scaling.py CLASS_FOLDERS
python benchmarks/scaling.py CLASS_FOLDERS --model MODEL --images 200 --only predict audit
"""

import argparse
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import measure_rcjax

# In a process of its own, as a command's peak memory is never less than its caller's.
HUGE_PHOTO = """import sys; from PIL import Image
Image.radial_gradient("L").resize((12_000, 9_000)).convert("RGB").save(sys.argv[1])"""


def link(images: list[Path], folder: Path) -> Path:
    for number, image in enumerate(images):
        (folder / image.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / image.parent.name / f"{number}{image.suffix}").symlink_to(image.resolve())
    return folder


def commands(photos: Path, count: int, model: Path, out: Path) -> dict[str, list[object]]:
    """Training makes two passes over the images."""
    train = [f"--config.data.source={photos}", f"--config.train.steps={count // 40}"]
    return {
        "train": ["--config=rccnn:cifar10,small", *train, f"--workdir={out / 'run'}"],
        "predict": [model, photos, "--out", out / "labels.csv"],
        "embed": [model, photos, "--out", out / "vectors.npz"],
        "repair": [
            model,
            photos,
            "--against=quarter-turns",
            "--effort=fast",
            "--out",
            out / "fixed",
        ],
        "audit": [model, "--data", photos, "--out", out / "report"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path, help="a folder of classes; images may be used twice")
    parser.add_argument("--images", type=int, default=1000, help="the smaller number")
    parser.add_argument("--model", help="default: the small CNN, trained on the smaller number")
    parser.add_argument("--only", nargs="+", metavar="COMMAND")
    given = parser.parse_args()
    images = sorted(given.photos.glob("*/*"))
    cells: dict[str, list[dict[str, float]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        model = given.model or Path(scratch, str(given.images), "run")
        for count in (given.images, 10 * given.images):
            out = Path(scratch, str(count))
            photos = link(random.Random(0).choices(images, k=count), out / "photos")
            for name, arguments in commands(photos, count, model, out).items():
                if name in (given.only or [name]):
                    cells.setdefault(name, []).append(measure_rcjax(name, *arguments))
        subprocess.run([sys.executable, "-c", HUGE_PHOTO, f"{scratch}/huge.jpg"], check=True)
        huge = measure_rcjax("predict", model, f"{scratch}/huge.jpg")
    for name, (few, many) in cells.items():
        growth = (
            f"{few[unit]:.2f} to {many[unit]:.2f} {unit} ({many[unit] / few[unit]:.2f} times)"
            for unit in ("seconds", "gigabytes")
        )
        print(f"{name}:", ", ".join(growth))
    print(
        "predict, 108 megapixels: {seconds:.1f} seconds, {gigabytes:.2f} gigabytes".format(**huge)
    )


if __name__ == "__main__":
    main()
