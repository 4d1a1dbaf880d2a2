"""`rcjax embed`."""

import argparse
import logging

import rcjax
from rcjax.cli.arguments import add_command, add_exact, add_model, add_paths, check_out, file_path
from rcjax.cli.cluster import add_cluster, assist, cluster
from rcjax.cli.output import fail_if_broken
from rcjax.core.outputs import writing

logger = logging.getLogger(__name__)


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = add_command(
        commands,
        "embed",
        help="write a vector for each image",
        description="Write each image's embedding: a list of numbers that is similar for similar "
        "pictures. `rcjax search` takes the file as its gallery, and NumPy opens it.",
        examples=["rcjax embed timm/resnet18.a1_in1k photos/ --out photos.npz"],
    )
    add_model(parser)
    add_paths(parser)
    parser.add_argument(
        "--out",
        metavar="FILE.npz",
        type=file_path,
        required=True,
        help="the file to write, with the arrays paths, embeddings and the model's fingerprint",
    )
    add_exact(parser)
    add_cluster(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    with cluster(arguments):
        return _embed(arguments)


def _embed(arguments: argparse.Namespace) -> int:
    from rcjax.core import parallel
    from rcjax.data.files import find_images
    from rcjax.data.streaming import SkippedImages
    from rcjax.hosts.source_files import source_files
    from rcjax.searching.embeddings import embed_files, write_embeddings

    paths = find_images(arguments.paths)
    predictor, skipped = rcjax.load(arguments.model, host=arguments.host), SkippedImages()
    check_out(arguments.out, ".npz", {"the image": paths, "the model": source_files(predictor)})
    if not parallel.is_first_process():
        return assist(predictor, paths)
    embeddings = embed_files(predictor, paths, skipped, shared=True)
    with writing(arguments.out, "embed") as file:
        write_embeddings(file, embeddings)
    logger.info("Wrote %d vectors to %s.", len(paths) - len(skipped.names()), arguments.out)
    fail_if_broken(skipped.names(), len(paths))
    return 0
