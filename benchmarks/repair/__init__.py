"""Benchmarks of repairs, with a command's settings. Those must be made before JAX is imported."""

import os

from rcjax.cli import process

process.prepare()
os.environ |= process.settings_without_training()
