"""The checkpoint and the recipe that a run keeps in its folder."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import msgspec
import torch

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.manifest import WEIGHTS
from traffic3d_core.io.files import not_ours, write_whole
from traffic3d_core.training.recipe import Section, read_as

CHECKPOINT, RECIPE = "checkpoint.pt", "recipe.yaml"


def resumed_checkpoint(out: Path, recipe: Section, may_change: tuple[str, ...], manifest: str) -> dict[str, Any] | None:
    """What to go on from, if anything. Resuming may change some sections of the recipe, and nothing else."""
    if (out / CHECKPOINT).exists():
        earlier = msgspec.structs.asdict(read_as(out / RECIPE, type(recipe)))
        if earlier | {key: getattr(recipe, key) for key in may_change} != msgspec.structs.asdict(recipe):
            raise Traffic3DError(f"{out} holds a run of another recipe (see its {RECIPE}): choose another --out")
        return torch.load(out / CHECKPOINT, "cpu", weights_only=True)
    if (out / manifest).exists():
        raise Traffic3DError(f"{out} already holds a model: choose another --out, and pass it as --start-from")
    for path in (*out.glob("*.onnx"), out / WEIGHTS):
        if path.exists():
            raise not_ours(path)
    return None


def keep_recipe(out: Path, recipe: Section) -> None:
    """A file that says the same is left as it is. One that says otherwise is replaced only if a run wrote it."""
    if (path := out / RECIPE).exists():
        try:
            earlier = read_as(path, type(recipe))
        except Traffic3DError:
            raise not_ours(path) from None
        if earlier == recipe:
            return
        text = path.read_bytes()  # a run writes every key, in one layout and with no comment
        is_whole = msgspec.yaml.decode(text).keys() >= {"seed", "architecture"}
        if not is_whole or text != msgspec.yaml.encode(msgspec.yaml.decode(text)):
            raise not_ours(path)
    out.mkdir(parents=True, exist_ok=True)
    write_whole(path, msgspec.yaml.encode(recipe))


def save_checkpoint(out: Path, state: dict[str, Any]) -> None:
    """A stop part-way leaves the one before."""
    torch.save(state, buffer := io.BytesIO())
    write_whole(out / CHECKPOINT, buffer.getvalue())
