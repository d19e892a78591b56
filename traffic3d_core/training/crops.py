"""Random crops of examples, as if from other cameras in other light, with their targets."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.models import layout
from traffic3d_core.perception.preprocess import calibrated_rows, five_channels
from traffic3d_core.training.augmentation.bonnets import paint_bonnet
from traffic3d_core.training.augmentation.cut_outs import Canvas, CutOuts
from traffic3d_core.training.augmentation.weather import weathered
from traffic3d_core.training.augmentation.windows import Window, choose_window
from traffic3d_core.training.examples import SHOWS_OBJECT, Example
from traffic3d_core.training.recipe import Recipe
from traffic3d_core.training.supervision.object_targets import object_targets, ray_headings
from traffic3d_core.training.supervision.vehicle_targets import vehicle_targets

_BONNET_SHARE = 0.12
_BONNET_DROP_PX = 70  # a bonnet begins at least so far below the principal point
_NO_DEPTH = c.any_of(c.SKY, c.BONNET)


def _depth_targets(example: Example, window: Window, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The measured log_pixel_m of each cell, and the model-labelled one."""
    log_zoom = np.log(window.zoom)
    measured, taught = np.full((2, *shape), np.nan, np.float32)
    column, row = np.floor((window.pixels(example.lidar[:, :2]) + 0.5) / layout.CELL_PX).astype(int).T
    inside = (column >= 0) & (column < shape[1]) & (row >= 0) & (row < shape[0])
    measured[row[inside], column[inside]] = example.lidar[inside, 2] - log_zoom
    if example.log_pixel_m is not None:
        taught[:] = window.cut(example.log_pixel_m, layout.CELL_PX, np.nan) - log_zoom
    return measured, taught


def _shown(objects: Annotations, camera: Camera, floor_px: float) -> Annotations:
    """With their boxes cut to the crop and the bonnet. One of which little is left is no longer judged."""
    ends = objects.box_2d
    box = np.minimum(boxes.clip(ends, camera), (np.inf, floor_px) * 2)
    in_front = (ends[:, 3] > ends[:, None, 3]) * (objects.label != c.UNLABELLED)
    hidden = (boxes.covered(ends, ends) * in_front > 0.9).any(axis=1)
    is_little = (boxes.areas(box) < 0.25 * boxes.areas(ends)) & (boxes.areas(box) < 80**2)
    is_slight = is_little | (box[:, 3] - box[:, 1] < 8) | hidden
    return replace(objects, label=np.where(is_slight, c.UNLABELLED, objects.label), box_2d=box)[boxes.areas(box) > 0]


def make_crop(
    example: Example, recipe: Recipe, cut_outs: CutOuts | None, rng: np.random.Generator, aim: int | None = None
) -> dict[str, Array]:
    """The network's `channels`, the crop's `intrinsics`, and a target for each head. Plain with no `cut_outs`."""
    architecture, window = recipe.architecture, choose_window(example, recipe, rng, aim)
    camera = window.camera
    rgb = window.cut(example.rgb, 1, 0, blend=True)
    labels = window.cut(example.labels, 1 if architecture.is_paper else layout.CELL_PX, c.UNLABELLED)
    crop = {"labels": labels, "intrinsics": np.array([camera.fx, camera.fy, camera.cx, camera.cy])}
    if architecture.is_paper:
        rows = (np.arange(camera.height) - window.affine[1, 2]) / window.zoom / example.camera.height
        return {**crop, "channels": five_channels(weathered(rgb, rng, cut_outs is None), rows, architecture.edges)}

    measured, taught = _depth_targets(example, window, labels.shape)
    objects = None if example.objects is None else window.objects(example.objects)
    if objects is not None and cut_outs:
        objects = cut_outs.paste(Canvas(camera, rgb, labels, measured, taught, example.is_to_scale), objects, rng)
    floor_px = float(camera.height)
    room = min(1 - (camera.cy + _BONNET_DROP_PX) / camera.height, 0.85)
    if rng.random() < _BONNET_SHARE and room > 0.15:
        rgb, hidden = paint_bonnet(rgb, rng, room)
        labels[hidden[2 :: layout.CELL_PX, 2 :: layout.CELL_PX]] = c.BONNET
        floor_px -= hidden.sum(axis=0).mean()
    measured[labels == c.BONNET] = np.nan
    taught[_NO_DEPTH[labels] | np.isfinite(measured)] = np.nan
    # Mounts differ in pitch and height, so the row may only hint at depth.
    pitch = rng.normal(0, 0.1 if rng.random() < 0.15 else 0.02)
    rows = 0.5 + (calibrated_rows(camera) - 0.5 + pitch) * np.exp(rng.normal(0, 0.12))
    crop["channels"] = five_channels(weathered(rgb, rng, cut_outs is None), rows, architecture.edges)
    crop |= {"measured_depth": measured, "taught_depth": taught, "is_to_scale": np.array(example.is_to_scale)}
    objects = None if objects is None else _shown(objects, camera, floor_px)
    heading = np.zeros(0) if objects is None else ray_headings(objects, camera)
    crop |= object_targets(objects, heading, SHOWS_OBJECT[labels[::2, ::2]])
    return crop | vehicle_targets(objects, camera, architecture, rng)
