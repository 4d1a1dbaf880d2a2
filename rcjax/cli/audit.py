"""`rcjax audit`."""

import argparse
import logging
import math
import sys

import rcjax
from rcjax.cli.arguments import add_command, add_model, path
from rcjax.cli.tables import skipped_line

_GATE_FAILED = 3  # An error is 1, and a wrong argument 2.


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = add_command(
        commands,
        "audit",
        help="find out which changes to photos hurt a model, and what to do about it",
        description="Score a model on turned, blurred and otherwise changed photos, and get the "
        "command that repairs it. Given a model and its repair, say whether the repair is worth "
        "shipping.",
        examples=[
            "rcjax audit mine/ --data photos/ --like field-photos/ --out report/",
            "rcjax audit timm/resnet18.a1_in1k --data photos/ --out report/",
            "rcjax audit mine/ fixed/ --data photos/ --against rotation,blur:1-4 --out report/",
            "rcjax audit fixed/ --data photos/ --against jpeg --fail-under 70 --out report/",
        ],
    )
    add_model(parser, nargs="+")
    parser.add_argument(
        "--data",
        required=True,
        help="clean photos: a folder, with or without a subfolder for each class; a CSV file of "
        "labels, an .npz file, tfds:NAME, or sample for the digits that come with rcjax",
    )
    parser.add_argument(
        "--like",
        metavar="FIELD",
        help="20 or more photos from where the model does worse. The report says how they differ "
        "from the clean ones. With a subfolder for each class, it scores the models on them too",
    )
    parser.add_argument(
        "--against",
        metavar="CHANGE[:STRENGTH],...",
        action="append",
        help="the changes to score, as rcjax repair takes them; a range such as blur:1-4 gives a "
        "curve, and imagenet-c[:SEVERITY] a grid of corruptions (default: the usual changes)",
    )
    parser.add_argument(
        "--pairs",
        metavar=("BEFORE", "AFTER"),
        nargs=2,
        help="also score a change of your own, from two folders that hold the same pictures before "
        "and after it (default: without --against, the pairs that a repair held out)",
    )
    parser.add_argument(
        "--out", metavar="DIR", type=path, required=True, help="gets report.html and report.json"
    )
    parser.add_argument(
        "--fail-under",
        metavar="PERCENT",
        type=_share,
        help=f"exit with status {_GATE_FAILED} if any score is lower, on clean or changed photos, "
        "or if the scores can't be trusted",
    )
    parser.add_argument(
        "--quick", action="store_true", help="score only a sample of the photos, with fewer steps"
    )
    parser.add_argument(
        "--figures",
        action="store_true",
        help="also make the figures of the RC-CNN paper, which takes about as long again",
    )
    parser.add_argument(
        "--no-labels",
        dest="labels",
        action="store_false",
        help="don't take subfolders for classes; score the model against its own clean answers",
    )
    parser.set_defaults(run=run)


def _share(text: str) -> float:
    """A report's scores are fractions, and 0.7 taken for 0.7% would let everything pass."""
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value <= 100:
        raise argparse.ArgumentTypeError(f"give a percentage from 0 to 100, not {text!r}")
    if text.endswith("%") or value > 1:
        return value / 100
    if value == 1:
        raise argparse.ArgumentTypeError(f"{text} could mean 1% or 100%. Write one of those.")
    return value


class _EarlyDecision(logging.Filter):
    """Prints the first decision as the result that it is, and remembers its paragraphs."""

    def __init__(self) -> None:
        self.said: list[str] = []

    def filter(self, record: logging.LogRecord) -> bool:
        from tqdm import tqdm

        if not getattr(record, "is_early_result", False):
            return True
        self.said = record.getMessage().split("\n\n")
        tqdm.write(record.getMessage(), file=sys.stdout)
        sys.stdout.flush()
        return False


def run(arguments: argparse.Namespace) -> int:
    from rcjax.api.auditing import logger
    from rcjax.auditing.text import format_decision, format_gate, format_scores

    names = "against", "like", "pairs", "out", "quick", "figures", "labels", "host", "fail_under"
    options = {name: getattr(arguments, name) for name in names}
    logger.addFilter(early := _EarlyDecision())
    try:
        report = rcjax.audit(arguments.model, arguments.data, **options)
    finally:
        logger.removeFilter(early)
    decision = format_decision(report, early.said)
    parts = format_scores(report), *skipped_line(report, "report.json"), decision
    print(*filter(None, parts), f"The report is in {arguments.out / 'report.html'}", sep="\n\n")
    if gate := report.get("gate"):
        print(format_gate(gate))
    return _GATE_FAILED if gate and not gate["passed"] else 0
