"""Which part of an example a crop shows: a zoom, a shift, a roll and perhaps a mirror."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.training.examples import Example
from traffic3d_core.training.recipe import Recipe
from traffic3d_core.vehicles.keypoints import MIRRORED

_CLOSE_UP_SHARE, _CLOSE_UP = 0.06, (1.3, 2.0)  # beyond the recipe's zoom, for things that are very near or large
_ROLL_SHARE, _ROLL_RAD = 0.3, 0.04


@dataclass(frozen=True, eq=False)
class Window:
    """Another camera in the place of `source`."""

    source: Camera
    camera: Camera
    turn: Array
    """3×3, from the source's optical frame to this one's: a roll, and a mirror if its determinant is -1."""

    @property
    def zoom(self) -> float:
        """Of the focal length."""
        return self.camera.fy / self.source.fy

    @cached_property
    def affine(self) -> Array:
        """2×3, from the source's pixels to the crop's."""
        return (self.camera.matrix @ self.turn @ np.linalg.inv(self.source.matrix))[:2]

    def pixels(self, xy: Array) -> Array:
        """Where the source's pixels land."""
        return xy @ self.affine[:, :2].T + self.affine[:, 2]

    def cut(self, image: Array, cell_px: int, outside: float, blend: bool = False) -> Array:
        """The crop, in cells, of an image that spans the source's picture at any resolution."""
        step = np.array([self.source.width / image.shape[1], self.source.height / image.shape[0]])
        origin = (self.pixels((step - 1) / 2) + 0.5) / cell_px - 0.5
        matrix = np.column_stack([self.affine[:, :2] * step / cell_px, origin])
        size = (self.camera.width // cell_px, self.camera.height // cell_px)
        flags = cv2.INTER_LINEAR if blend else cv2.INTER_NEAREST
        return cv2.warpAffine(image, matrix, size, flags=flags, borderValue=(outside,) * 3)

    def objects(self, found: Annotations) -> Annotations:
        """The same objects for this camera. Their boxes are not clipped."""
        middles = self.pixels(boxes.side_middles(found.box_2d))
        side = np.sign(np.linalg.det(self.turn))  # in a mirror, an object's left is its right
        keypoints = found.keypoints[:, MIRRORED] if side < 0 else found.keypoints
        return replace(
            found,
            box_2d=np.concatenate([middles.min(axis=1), middles.max(axis=1)], axis=1),
            center=found.center @ self.turn.T,
            rotation=self.turn @ found.rotation * (1, side, 1),
            keypoints=np.concatenate([self.pixels(keypoints[..., :2]), keypoints[..., 2:]], axis=2),
        )


def choose_window(example: Example, recipe: Recipe, rng: np.random.Generator, aim: int | None = None) -> Window:
    """A random one; with `aim`, on a road user of that class."""
    source, is_paper = example.camera, recipe.architecture.is_paper
    zoom = recipe.architecture.focal_px / source.fy * np.exp(rng.uniform(*np.log(recipe.zoom_range)))
    zoom *= rng.uniform(*_CLOSE_UP) if rng.random() < _CLOSE_UP_SHARE and not is_paper else 1
    scale = zoom * np.array([rng.uniform(0.95, 1.05), 1])
    extent, crop = scale * (source.width, source.height), np.array(recipe.crop)
    spare = np.sort([np.zeros(2), extent - crop], axis=0)
    corner = rng.uniform(spare[0], spare[1])
    if example.objects is not None and (aim is not None or rng.random() < 0.5):
        found = example.objects[c.IS_OBJECT[example.objects.label] if aim is None else example.objects.label == aim]
        if len(found):  # go to a road user: rather a large one, and rather not one more car
            interest = np.sqrt(boxes.areas(found.box_2d) + 1) * np.where(found.label == c.CAR, 1, 3)
            box = found.box_2d[rng.choice(len(found), p=interest / interest.sum())]
            corner = np.clip(scale * (box[:2] + box[2:]) / 2 - crop * rng.uniform(0.15, 0.85, 2), *spare)
    (fx, fy), (cx, cy) = scale * (source.fx, source.fy), scale * (source.cx, source.cy) - corner
    roll = rng.normal(0, _ROLL_RAD) if rng.random() < _ROLL_SHARE and not is_paper else 0
    turn = np.array([[np.cos(roll), -np.sin(roll), 0], [np.sin(roll), np.cos(roll), 0], [0, 0, 1]])
    if rng.random() < 0.5:
        return Window(source, Camera(*recipe.crop, fx, fy, cx, cy), turn)
    return Window(source, Camera(*recipe.crop, fx, fy, crop[0] - 1 - cx, cy), turn * [[-1], [1], [1]])
