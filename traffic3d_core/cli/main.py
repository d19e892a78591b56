"""The entry point."""

from __future__ import annotations

import sys
from importlib import import_module

import tyro

from traffic3d_core.cli.console import plain_errors
from traffic3d_core.memory import keep_freed_memory

_COMMANDS = {
    "run": "run",
    "calibrate": "calibrate",
    "wireframe": "wireframe",
    "eval": "evaluate",
    "eval-roofs": "evaluate_roofs",
    "bag": "bag",
    "train": "train",
    "ablate": "ablate",
    "benchmark": "benchmark",
    "export": "export",
}
"""Each one's module here, and its function in that."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Only its own module is imported, since the others' libraries would slow its start."""
    arguments = sys.argv[1:] if arguments is None else arguments
    names = [name for name in arguments[:1] if name in _COMMANDS] or list(_COMMANDS)
    with plain_errors("traffic3d"):
        commands = {name: getattr(import_module(f"{__package__}.{_COMMANDS[name]}"), _COMMANDS[name]) for name in names}
        keep_freed_memory()
        description = "One camera to a labelled point cloud and a scene graph, in metres."
        if len(names) == 1:
            tyro.cli(commands[names[0]], prog=f"traffic3d {names[0]}", args=arguments[1:])
        else:
            tyro.extras.subcommand_cli_from_dict(commands, prog="traffic3d", description=description, args=arguments)
