"""The checkpoint and the recipe that a run keeps in its folder."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import msgspec
import torch

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.files import write_whole
from traffic3d_core.training.recipe import Section, read_as

CHECKPOINT, RECIPE = "checkpoint.pt", "recipe.yaml"


def resumed_checkpoint(out: Path, recipe: Section, may_change: str, manifest: str) -> dict[str, Any] | None:
    """What to go on from, if anything. Resuming may change one section of the recipe, and nothing else."""
    if (out / CHECKPOINT).exists():
        earlier = msgspec.structs.asdict(read_as(out / RECIPE, type(recipe)))
        if earlier | {may_change: getattr(recipe, may_change)} != msgspec.structs.asdict(recipe):
            raise Traffic3DError(f"{out} holds a run of another recipe (see its {RECIPE}): choose another --out")
        return torch.load(out / CHECKPOINT, "cpu", weights_only=True)
    if (out / manifest).exists():
        raise Traffic3DError(f"{out} already holds a model: choose another --out, and pass it as --start-from")
    return None


def save_checkpoint(out: Path, state: dict[str, Any]) -> None:
    """A stop part-way leaves the one before."""
    torch.save(state, buffer := io.BytesIO())
    write_whole(out / CHECKPOINT, buffer.getvalue())
