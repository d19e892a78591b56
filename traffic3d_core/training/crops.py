"""Random crops of examples, as if from other cameras in other light, with their targets."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.runtime import layout
from traffic3d_core.stages.input import calibrated_rows, five_channels
from traffic3d_core.training.bonnets import paint_bonnet
from traffic3d_core.training.examples import SHOWS_OBJECT, Example
from traffic3d_core.training.object_targets import object_targets
from traffic3d_core.training.recipe import Recipe

_BONNET_SHARE = 0.12
_BONNET_DROP_PX = 70  # a bonnet begins at least so far below the principal point
_NO_DEPTH = c.any_of(c.SKY, c.BONNET)
_LEVEL = Ground.from_mounting(0)


@dataclass(frozen=True)
class _Window:
    """A crop: pixel p of the example lands at `scale * p + shift`. A negative x scale mirrors."""

    scale: Array
    shift: Array
    size: tuple[int, int]

    def cut(self, image: Array, covers: Camera, cell_px: int, outside: float, blend: bool = False) -> Array:
        """The crop, in cells, of an image that spans the picture of `covers`."""
        step = np.array([covers.width / image.shape[1], covers.height / image.shape[0]])
        origin = (self.scale * (step - 1) / 2 + self.shift + 0.5) / cell_px - 0.5
        matrix = np.column_stack([np.diag(self.scale * step / cell_px), origin])
        size = (self.size[0] // cell_px, self.size[1] // cell_px)
        flags = cv2.INTER_LINEAR if blend else cv2.INTER_NEAREST
        return cv2.warpAffine(image, matrix, size, flags=flags, borderValue=(outside,) * 3)

    def camera(self, source: Camera) -> Camera:
        (fx, fy), (cx, cy) = (
            np.abs(self.scale) * (source.fx, source.fy),
            self.scale * (source.cx, source.cy) + self.shift,
        )
        return Camera(*self.size, fx, fy, cx, cy)


def _choose_window(example: Example, recipe: Recipe, rng: np.random.Generator) -> _Window:
    zoom = recipe.architecture.focal_px / example.camera.fy * np.exp(rng.uniform(*np.log(recipe.zoom_range)))
    scale = zoom * np.array([rng.uniform(0.95, 1.05), 1])
    extent, crop = scale * (example.camera.width, example.camera.height), np.array(recipe.crop)
    spare = np.sort([np.zeros(2), extent - crop], axis=0)
    corner = rng.uniform(spare[0], spare[1])
    if example.objects is not None and rng.random() < 0.5:
        found = example.objects[example.objects.label != c.UNLABELLED]
        if len(found):  # go to a road user: rather a large one, and rather not one more car
            interest = np.sqrt(boxes.areas(found.box_2d) + 1) * np.where(found.label == c.CAR, 1, 3)
            box = found.box_2d[rng.choice(len(found), p=interest / interest.sum())]
            corner = np.clip(scale * (box[:2] + box[2:]) / 2 - crop * rng.uniform(0.15, 0.85, 2), *spare)
    if rng.random() < 0.5:
        return _Window(scale, -corner, recipe.crop)
    return _Window(scale * (-1, 1), np.array([corner[0] + crop[0] - 1, -corner[1]]), recipe.crop)


def _relight(rgb: Array, rng: np.random.Generator) -> Array:
    """Another exposure, white balance, saturation and sharpness."""
    saturation = np.exp(rng.normal(0, 0.3))
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    gain = np.exp(rng.normal(0, 0.22) + rng.normal(0, 0.07, 3))
    curve = 255 * gain * np.linspace(0, 1, 256)[:, None] ** np.exp(rng.normal(0, 0.25)) + rng.normal(0, 8)
    rgb = cv2.LUT(cv2.transform(rgb, mixing), np.clip(curve, 0, 255).astype(np.uint8)[None])
    return cv2.GaussianBlur(rgb, (5, 5), rng.uniform(0.4, 1.2)) if rng.random() < 0.2 else rgb


def _depth_targets(example: Example, window: _Window, labels: Array) -> dict[str, Array]:
    log_zoom = np.log(window.scale[1])
    measured, taught = np.full((2, *labels.shape), np.nan, np.float32)
    column, row = np.floor((example.lidar[:, :2] * window.scale + window.shift + 0.5) / layout.CELL_PX).astype(int).T
    inside = (column >= 0) & (column < labels.shape[1]) & (row >= 0) & (row < labels.shape[0])
    measured[row[inside], column[inside]] = example.lidar[inside, 2] - log_zoom
    if example.log_pixel_m is not None:
        taught[:] = window.cut(example.log_pixel_m, example.camera, layout.CELL_PX, np.nan) - log_zoom
    measured[labels == c.BONNET] = np.nan
    taught[_NO_DEPTH[labels] | np.isfinite(measured)] = np.nan
    return {"measured_depth": measured, "taught_depth": taught, "is_to_scale": np.array(example.is_to_scale)}


def _cropped_objects(
    objects: Annotations, window: _Window, camera: Camera, floor_px: float
) -> tuple[Annotations, Array]:
    """The objects in the crop, and their headings from the ray through each box's middle."""
    ends = np.sort(objects.box_2d.reshape(-1, 2, 2) * window.scale + window.shift, axis=1).reshape(-1, 4)
    box = np.minimum(boxes.clip(ends, camera), (np.inf, floor_px) * 2)
    hidden = (boxes.covered(ends, ends) * (ends[:, 3] > ends[:, None, 3]) * (objects.label != c.UNLABELLED) > 0.9).any(
        axis=1
    )
    is_slight = (boxes.areas(box) < 0.25 * boxes.areas(ends)) | (box[:, 3] - box[:, 1] < 8) | hidden
    forward = objects.rotation[:, :, 0] * (np.sign(window.scale[0]), 1, 1)
    heading = _LEVEL.azimuths(forward) - _LEVEL.azimuths(camera.rays((box[:, :2] + box[:, 2:]) / 2))
    keep = boxes.areas(box) > 0
    return replace(objects, label=np.where(is_slight, c.UNLABELLED, objects.label), box_2d=box)[keep], heading[keep]


def make_crop(example: Example, recipe: Recipe, rng: np.random.Generator) -> dict[str, Array]:
    """The network's `channels`, the crop's `intrinsics`, and a target for each head."""
    architecture, window = recipe.architecture, _choose_window(example, recipe, rng)
    camera = window.camera(example.camera)
    rgb = window.cut(example.rgb, example.camera, 1, 0, blend=True)
    labels = window.cut(example.labels, example.camera, 1 if architecture.is_paper else layout.CELL_PX, c.UNLABELLED)
    crop = {"labels": labels, "intrinsics": np.array([camera.fx, camera.fy, camera.cx, camera.cy])}
    if architecture.is_paper:
        rows = (np.arange(camera.height) - window.shift[1]) / window.scale[1] / example.camera.height
        return {**crop, "channels": five_channels(_relight(rgb, rng), rows, architecture.edges)}

    floor_px = float(camera.height)
    room = min(1 - (camera.cy + _BONNET_DROP_PX) / camera.height, 0.85)
    if rng.random() < _BONNET_SHARE and room > 0.15:
        rgb, hidden = paint_bonnet(rgb, rng, room)
        labels[hidden[2 :: layout.CELL_PX, 2 :: layout.CELL_PX]] = c.BONNET
        floor_px -= hidden.sum(axis=0).mean()
    objects, heading = None, np.zeros(0)
    if example.objects is not None:
        objects, heading = _cropped_objects(example.objects, window, camera, floor_px)
    # Mounts differ in pitch and height, so the row may only hint at depth.
    pitch = rng.normal(0, 0.1 if rng.random() < 0.15 else 0.02)
    rows = 0.5 + (calibrated_rows(camera) - 0.5 + pitch) * np.exp(rng.normal(0, 0.12))
    crop["channels"] = five_channels(_relight(rgb, rng), rows, architecture.edges)
    shows_object = SHOWS_OBJECT[labels[::2, ::2]]
    return crop | _depth_targets(example, window, labels) | object_targets(objects, heading, shows_object)
