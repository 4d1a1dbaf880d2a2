"""`rcjax repair`."""

import argparse

import rcjax
from rcjax.cli.arguments import add_command, path
from rcjax.cli.repair_table import format_repair


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = add_command(
        commands,
        "repair",
        help="make a trained model cope with turned, blurred, noisy or otherwise degraded photos",
        description="Make a trained model answer on changed photos as it does on clean ones. It "
        "learns from photos without labels, and leaves the model's own weights as they are. The "
        "result is a folder that the other commands take as their MODEL. If it is stopped, the "
        "same command resumes it.",
        examples=[
            "rcjax repair timm/resnet18.a1_in1k photos/ --like field-photos/ --out fixed/",
            "rcjax repair timm/resnet18.a1_in1k photos/ --against quarter-turns --out fixed/",
            "rcjax repair mine/ photos/ --against jpeg,blur:1-4 --out fixed/",
            "rcjax repair mine/ --pairs before/ after/ --out fixed/",
        ],
    )
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="the model to repair: a folder made by rcjax import or train, or a name on the "
        "Hugging Face hub, such as timm/resnet18.a1_in1k",
    )
    add(
        "photos",
        metavar="PHOTOS",
        nargs="?",
        help="a folder of 40 or more clean, upright photos, ideally 1,000; or a CSV file, an .npz "
        "file or tfds:NAME. Only a training split is used",
    )
    add(
        "--like",
        metavar="FIELD",
        help="20 or more photos, ideally 100, from where the model does worse; they need no "
        "labels. rcjax finds out how they differ from PHOTOS, and repairs that",
    )
    add(
        "--against",
        metavar="CHANGE[:STRENGTH],...",
        action="append",
        default=[],
        help="what happens to your photos: quarter-turns, rotation (any angle; rotation:30 for "
        "tilts), half or third (of the size), haze, motion, defocus, blur, contrast, dark, bright, "
        "tint, shot, noise, impulse, pixelate, jpeg, or common for all of a camera's faults. Give "
        "a strength as blur:2, a range as blur:1-4, a strength in the pixels of the model's input "
        "as blur:2@input, and changes together as quarter-turns+blur",
    )
    add(
        "--effort",
        choices=("fast", "normal", "best"),
        default="normal",
        help="how hard to work at finding turns: fast downloads nothing; normal, the default, may "
        "download the network DINOv2 to help; best is slower still, and more accurate",
    )
    add(
        "--budget",
        type=float,
        default=1,
        help="the share of the usual training to do, such as 0.2 for a quick and weaker repair "
        "(default: 1, at most 10)",
    )
    add(
        "--pairs",
        metavar=("BEFORE", "AFTER"),
        nargs=2,
        help="learn a change of your own from two folders, which hold the same pictures under the "
        "same names, before and after it",
    )
    add("--out", metavar="DIR", type=path, required=True, help="the folder to store the repair in")
    add(
        "--seed",
        type=int,
        default=0,
        help="sets the random choices, such as which photos are kept back for testing (default: 0)",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    names = "like", "pairs", "out", "seed", "effort", "budget"
    options = {x: getattr(arguments, x) for x in names}
    repaired = rcjax.repair(arguments.model, arguments.photos, arguments.against, **options)
    print(format_repair(repaired.report))
    return 0
