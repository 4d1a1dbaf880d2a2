"""`python -m rcjax.main --config=...`, which is `rcjax train --config=...`."""

import sys

from rcjax import cli

if __name__ == "__main__":
    sys.exit(cli.main(["train", *sys.argv[1:]]))
