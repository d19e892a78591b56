"""`traffic3d train`."""

from __future__ import annotations

import ctypes
import sys
from pathlib import Path
from typing import Literal

import tyro

from traffic3d_core.cli.console import console, needs_extra, progress_bars
from traffic3d_core.errors import Traffic3DError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def _keep_freed_memory() -> None:
    """By default glibc hands large blocks back, and each step then faults its activations in again."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def train(
    recipe: tyro.conf.Positional[Path],
    out: Path,
    data: Path | None = None,
    start_from: Path | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> None:
    """Train a model from a recipe. Run the same command again to resume.

    Args:
        recipe: A YAML recipe, such as config/train_default.yaml.
        out: The model folder to write. The checkpoint and TensorBoard logs go there too.
        data: The folder that the recipe's data sets are under.
        start_from: A model folder whose weights to start from.
        device: auto is CUDA where torch finds it.
    """
    with needs_extra("train"):
        import torch

        from traffic3d_core.training import distributed
        from traffic3d_core.training.recipe import read_recipe
        from traffic3d_core.training.trainer import Trainer

    if device == "cuda" and not torch.cuda.is_available():
        raise Traffic3DError("device is cuda, but torch finds no GPU")
    chosen = torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")
    _keep_freed_memory()
    with distributed.joined(chosen) as own_device:
        trainer, is_first = Trainer(read_recipe(recipe), data, out, own_device, start_from), distributed.rank() == 0
        with progress_bars(hidden=not is_first) as progress:
            trainer.run(progress)
    if is_first:
        console.print(f"wrote the model to {out}")
