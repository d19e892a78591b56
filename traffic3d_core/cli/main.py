"""The entry point."""

from __future__ import annotations

import sys

import tyro

from traffic3d_core.cli.ablate import ablate
from traffic3d_core.cli.bag import bag
from traffic3d_core.cli.benchmark import benchmark
from traffic3d_core.cli.console import plain_errors
from traffic3d_core.cli.evaluate import evaluate
from traffic3d_core.cli.run import run
from traffic3d_core.cli.train import train


def main(arguments: list[str] | None = None) -> None:
    """Run a command."""
    with plain_errors("traffic3d"):
        tyro.extras.subcommand_cli_from_dict(
            {"run": run, "eval": evaluate, "bag": bag, "train": train, "ablate": ablate, "benchmark": benchmark},
            prog="traffic3d",
            description="One camera to a labelled point cloud and a scene graph, in metres.",
            args=sys.argv[1:] if arguments is None else arguments,
        )
