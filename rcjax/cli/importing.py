"""`rcjax import`."""

import argparse
import inspect
import re

import rcjax
from rcjax.cli.arguments import add_command, path


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = add_command(
        commands,
        "import",
        help="bring in a model from ONNX or PyTorch",
        description="Convert a model into a folder that every command takes as its MODEL. The "
        "options say how pictures were prepared when the model was trained. What you leave out is "
        "read from the model's files. If they don't give its size or how its pixels are scaled, "
        "the command stops and lists the usual choices.",
        examples=[
            "rcjax import timm/resnet18.a1_in1k --out mine/",
            "rcjax import last.ckpt --arch convnext_tiny --size 224 --classes train/ "
            "--photos train/ --out mine/",
            "rcjax import model.onnx --size 224 --mean 0.5,0.5,0.5 --std 0.5,0.5,0.5 --out mine/",
            "rcjax import detector.onnx --boxes yolov8 --mean 0 --std 1 --out mine/",
        ],
    )
    add = parser.add_argument
    add(
        "source",
        metavar="SOURCE",
        help="an .onnx file; a timm or Transformers model's hub name or folder; or weights in a "
        ".safetensors, .pt, .pth or .ckpt file",
    )
    add("--out", metavar="DIR", type=path, required=True, help="the folder to store the model in")
    add(
        "--arch",
        metavar="NAME",
        help="for a file of weights: the architecture's name in timm or torchvision, such as "
        "convnext_tiny, or the hub name of the model that it was fine-tuned from",
    )
    add(
        "--classes",
        metavar="FILE|FOLDER",
        help="the names of the classes: the training folder, a file that lists them in order, "
        "imagenet, or background+imagenet",
    )
    add("--size", metavar="N|HxW", type=_size, help="the model's input, such as 224 or 256x128")
    add(
        "--resize",
        metavar="N",
        type=int,
        help="scale a picture's short side to N pixels, before its centre is cut to --size",
    )
    add(
        "--mean",
        metavar="R,G,B",
        type=_numbers,
        help="what is subtracted from each colour, on the scale of 0 to 1 as in torchvision",
    )
    add("--std", metavar="R,G,B", type=_numbers, help="what each colour is then divided by")
    add(
        "--bgr",
        action="store_true",
        help="the model takes blue first, as from OpenCV; give --mean and --std in that order too",
    )
    add(
        "--photos",
        metavar="FOLDER",
        help="find --mean, --std and --bgr, by trying the usual ones on these labelled photos",
    )
    add(
        "--squash",
        action="store_true",
        help="stretch pictures to --size instead of cropping, as Resize((224, 224)) does",
    )
    add(
        "--letterbox",
        metavar="VALUE",
        type=int,
        help="scale the whole picture to fit --size, and pad it with this level, such as 114",
    )
    add("--interpolation", metavar="FILTER", help="how to scale: bilinear, bicubic, opencv, ...")
    add(
        "--task",
        metavar="TASK",
        help="what the output means: classes (one for a picture), labels (several for a picture), "
        "values (such as an age), embedding, boxes, masks, or raw (any other tensors)",
    )
    add("--boxes", metavar="LAYOUT", help="a detector's: yolox, yolov5, yolov8, detr or xyxy")
    add("--embedding", action="store_true", help="short for --task embedding")
    add("--output", metavar="NAME", help="which of an ONNX file's outputs to use")
    add("--key", metavar="PREFIX", help="which network of a checkpoint to use, such as model_ema")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    names = inspect.signature(rcjax.import_model).parameters
    model = rcjax.import_model(**{name: getattr(arguments, name) for name in names})
    print(model.report["summary"])
    return 0


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"(\d+)(?:x(\d+))?", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 224 or 256x128")
    return int(sides[1]), int(sides[2] or sides[1])


def _numbers(text: str) -> list[float]:
    """Parses numbers, which may be pasted from Python with their brackets."""
    try:
        return [float(number) for number in text.strip("[]() ").replace(",", " ").split()]
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers, such as 0.5,0.5,0.5") from error
