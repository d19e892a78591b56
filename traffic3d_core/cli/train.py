"""`traffic3d train`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

from traffic3d_core.cli.console import console, needs_extra, progress_bars
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.manifest import SHIPPED_MODEL
from traffic3d_core.io.bags.reader import is_bag
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.files import claimed
from traffic3d_core.io.inputs import is_media
from traffic3d_core.memory import keep_freed_memory

if TYPE_CHECKING:
    import torch

Device = Literal["auto", "cpu", "cuda"]


def torch_device(device: Device) -> torch.device:
    """The one that was asked for."""
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise Traffic3DError("device is cuda, but torch finds no GPU")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def train(
    recipe: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="RECIPE_OR_RECORDING")],
    out: Path,
    data: Path | None = None,
    start_from: Path | None = None,
    device: Device = "auto",
    calib: Path | None = None,
    fov: float | None = None,
    rectified: bool = False,
    image_topic: str | None = None,
    camera_info_topic: str | None = None,
    frames: int = 200,
    steps: int = 1000,
) -> None:
    """Train a model from a recipe, or adapt one to an unlabelled recording. Run the same command again to resume.

    Args:
        recipe: A YAML recipe, such as config/train_default.yaml; or a bag, a video or a folder of images.
        out: The model folder to write. The checkpoint and TensorBoard logs go there too.
        data: The folder that a recipe's data sets are under.
        start_from: A model folder whose weights to start from. For a recording, the shipped one by default.
        device: auto is CUDA where torch finds it.
        calib: A recording's calibration, if it has no CameraInfo.
        fov: Or its horizontal field of view, in degrees.
        rectified: Its images are already undistorted.
        image_topic: In a bag with several cameras.
        camera_info_topic: In a bag, if it is not beside the image topic.
        frames: How many of a recording's frames to learn from.
        steps: How long to learn from them.
    """
    with needs_extra("train"):
        from traffic3d_core.training import distributed
        from traffic3d_core.training.adapting import adapting_recipe
        from traffic3d_core.training.recipe import is_for_wireframes, read_as, read_recipe
        from traffic3d_core.training.trainer import Trainer
        from traffic3d_core.wireframes.training.recipe import WireframeRecipe
        from traffic3d_core.wireframes.training.trainer import WireframeTrainer

    camera = CameraOptions(calib, fov, rectified, image_topic=image_topic, camera_info_topic=camera_info_topic)
    if recipe.is_dir() or is_bag(recipe) or is_media(recipe):
        start_from = start_from or SHIPPED_MODEL
        make: Callable[..., Trainer | WireframeTrainer]
        make = partial(Trainer, adapting_recipe(recipe, camera, start_from, frames, steps))
    elif camera != CameraOptions() or (frames, steps) != (200, 1000):
        raise Traffic3DError(
            "the camera's options, --frames and --steps are for a recording: a recipe has keys of its own"
        )
    elif is_for_wireframes(recipe):
        make = partial(WireframeTrainer, read_as(recipe, WireframeRecipe))
    else:
        make = partial(Trainer, read_recipe(recipe))
    keep_freed_memory(without_limit=True)
    with distributed.joined(torch_device(device)) as own_device, claimed(out / f"model_{distributed.rank()}"):
        trainer, is_first = make(data, out, own_device, start_from), distributed.rank() == 0
        with progress_bars(hidden=not is_first) as progress:
            trainer.run(progress)
    if is_first:
        console.print(f"wrote the model to {out}")
