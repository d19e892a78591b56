"""Random crops of examples, as if from other cameras in other light, with their targets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.models import layout
from traffic3d_core.perception.preprocess import calibrated_rows
from traffic3d_core.training.augmentation import blinding
from traffic3d_core.training.augmentation.bonnets import paint_bonnet
from traffic3d_core.training.augmentation.canvas import Canvas
from traffic3d_core.training.augmentation.cut_outs import CutOuts
from traffic3d_core.training.augmentation.obstacles import paint_marks, paste_obstacles
from traffic3d_core.training.augmentation.remounting import HEIGHTS_M, remounted
from traffic3d_core.training.augmentation.weather import weathered
from traffic3d_core.training.augmentation.windows import choose_window
from traffic3d_core.training.examples import Example
from traffic3d_core.training.model_labels import SHOWS_OBJECT
from traffic3d_core.training.recipe import Recipe
from traffic3d_core.training.supervision.object_targets import object_targets, ray_headings
from traffic3d_core.training.supervision.vehicle_targets import vehicle_targets

_BONNET_SHARE, _CLOCK_SHARE = 0.07, 0.03
_BONNET_DROP_PX = 70  # a bonnet begins at least so far below the principal point
_NO_DEPTH = c.any_of(c.SKY, c.BONNET)
_OK, _COVERED, _BLURRED, _ROTATED, _NEAR_SURFACE = range(len(layout.VISIBILITY))
_BLINDINGS = {_COVERED: blinding.cover, _BLURRED: blinding.blur, _NEAR_SURFACE: blinding.fill_with_surface}


@dataclass(frozen=True)
class CropMaker:
    """`other_picture` gives textures for obstacles."""

    recipe: Recipe
    cut_outs: CutOuts
    other_picture: Callable[[np.random.Generator], Array]
    plain: bool = False
    with_vehicles: bool = True

    def __call__(self, example: Example, rng: np.random.Generator, aim: int | None = None) -> dict[str, Array]:
        """The crop's `rgb`, the position of its `rows`, its `intrinsics`, and a target for each head."""
        if self.recipe.architecture.is_paper:
            return self._paper_crop(example, rng, aim)
        cause = int(rng.integers(1, len(layout.VISIBILITY))) if rng.random() < self.recipe.blinded_share else _OK
        if example.road and rng.random() < self.recipe.remounted_share:
            example = remounted(example, np.exp(rng.uniform(*np.log(HEIGHTS_M))))
        roll_rad = rng.choice((-0.5, 0.5, 1, 1)) * np.pi + rng.normal(0, 0.1) if cause == _ROTATED else 0
        window = choose_window(example, self.recipe, rng, aim, roll_rad)
        camera, labels = window.camera, window.cut(example.labels, layout.CELL_PX, c.UNLABELLED)
        rgb, depths = window.cut(example.rgb, 1, 0, blend=True), window.depths(example, layout.CELL_PX)
        canvas = Canvas(camera, window.ground(example.ground), rgb, labels, *depths, example.is_to_scale)
        objects = None if example.objects is None else window.objects(example.objects)
        is_inside = window.cut(np.ones((64, 64), np.uint8), layout.CELL_PX, 0).view(bool)
        is_blind = np.full(labels.shape, cause == _ROTATED)
        if cause != _ROTATED:
            objects = self._furnished(canvas, objects, rng)
        if cause in _BLINDINGS:
            is_blind = _BLINDINGS[cause](canvas, rng)
            is_inside |= is_blind & (cause != _BLURRED)
        if rng.random() < (0.4 if cause == _COVERED else _CLOCK_SHARE):
            blinding.write_clock(rgb, rng)
        if cause != _NEAR_SURFACE:
            canvas.mark(is_blind, c.UNLABELLED, np.nan)
        if objects is not None and cause != _OK:
            objects = _seen(objects, is_blind)
        canvas.measured[labels == c.BONNET] = np.nan
        canvas.taught[_NO_DEPTH[labels] | np.isfinite(canvas.measured)] = np.nan

        # Mounts differ in pitch and height, so the row may only hint at depth.
        rows = 0.5 + (calibrated_rows(camera) - 0.5 + rng.normal(0, 0.02)) * np.exp(rng.normal(0, 0.08))
        step = layout.VISIBILITY_CELL_PX // layout.CELL_PX
        visibility = np.where(is_inside, is_blind * np.uint8(cause), np.uint8(c.UNLABELLED))
        crop = _inputs(weathered(rgb, rng, self.plain), rows, camera) | {
            "labels": labels,
            "visibility": visibility[step // 2 :: step, step // 2 :: step],
            "measured_depth": canvas.measured,
            "taught_depth": canvas.taught,
            "is_to_scale": np.array(example.is_to_scale or example.log_pixel_m is None),
        }
        heading = np.zeros(0) if objects is None else ray_headings(objects, camera, canvas.ground)
        crop |= object_targets(objects, heading, (SHOWS_OBJECT[labels] | (is_blind & (cause != _COVERED)))[::2, ::2])
        if self.with_vehicles:
            crop |= vehicle_targets(objects, camera, canvas.ground, self.recipe.architecture, rng)
        return crop

    def _furnished(self, canvas: Canvas, objects: Annotations | None, rng: np.random.Generator) -> Annotations | None:
        """Add marks, obstacles, road users and a bonnet, each by chance. Returns the objects that the crop shows."""
        if rng.random() < self.recipe.obstacle_share:
            paint_marks(canvas, rng)
        if objects is not None and not self.plain and rng.random() < self.recipe.pasted_share:
            objects = self.cut_outs.paste(canvas, objects, rng)
        if rng.random() < self.recipe.obstacle_share:
            taken = np.zeros((0, 4)) if objects is None else objects.box_2d[objects.label != c.UNLABELLED]
            paste_obstacles(canvas, self.other_picture(rng), self.cut_outs, taken, rng)
        floor_px = float(canvas.camera.height)
        room = min(1 - (canvas.camera.cy + _BONNET_DROP_PX) / canvas.camera.height, 0.85)
        if rng.random() < _BONNET_SHARE and room > 0.15:
            canvas.rgb[:], hidden = paint_bonnet(canvas.rgb, rng, room)
            hidden = hidden[2 :: layout.CELL_PX, 2 :: layout.CELL_PX]
            canvas.labels[hidden] = c.BONNET
            floor_px -= layout.CELL_PX * hidden.sum(axis=0).mean()
        return None if objects is None else _shown(objects, canvas.camera, floor_px)

    def _paper_crop(self, example: Example, rng: np.random.Generator, aim: int | None) -> dict[str, Array]:
        window = choose_window(example, self.recipe, rng, aim)
        camera, source = window.camera, example.camera
        rows = ((np.arange(camera.height) - camera.cy) * source.fy / camera.fy + source.cy) / source.height
        rgb = weathered(window.cut(example.rgb, 1, 0, blend=True), rng, self.plain)
        return _inputs(rgb, rows, camera) | {"labels": window.cut(example.labels, 1, c.UNLABELLED)}


def _inputs(rgb: Array, rows: Array, camera: Camera) -> dict[str, Array]:
    intrinsics = np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float32)
    return {"rgb": rgb, "rows": rows.astype(np.float32), "intrinsics": intrinsics}


def _shown(objects: Annotations, camera: Camera, floor_px: float) -> Annotations:
    """With their boxes cut to the crop and the bonnet. One of which little is left is no longer judged."""
    ends = objects.box_2d
    box = np.minimum(boxes.clip(ends, camera), (np.inf, floor_px) * 2)
    in_front = (ends[:, 3] > ends[:, None, 3]) * (objects.label != c.UNLABELLED)
    hidden = (boxes.covered(ends, ends) * in_front > 0.85).any(axis=1) & (objects.occlusion >= 2)
    is_little = (boxes.areas(box) < 0.25 * boxes.areas(ends)) & (boxes.areas(box) < 60**2)
    is_slight = is_little | (box[:, 3] - box[:, 1] < 8) | hidden
    return replace(objects, label=np.where(is_slight, c.UNLABELLED, objects.label), box_2d=box)[boxes.areas(box) > 0]


def _seen(objects: Annotations, is_blind: Array) -> Annotations:
    """One whose middle cannot be seen is no longer judged."""
    middle = (objects.box_2d[:, :2] + objects.box_2d[:, 2:]) / (2 * layout.CELL_PX)
    column, row = np.clip(middle, 0, np.array(is_blind.shape[::-1]) - 1).astype(int).T
    return replace(objects, label=np.where(is_blind[row, column], c.UNLABELLED, objects.label))
