"""Which part of an example a crop shows: a zoom, a shift, a turn of the camera and perhaps a mirror."""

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
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.training.examples import Example
from traffic3d_core.training.recipe import Recipe
from traffic3d_core.vehicles.keypoints import MIRRORED

MIRROR = np.diag([-1.0, 1.0, 1.0])
_CLOSE_UP_SHARE, _CLOSE_UP = 0.05, (1.3, 2.2)  # beyond the recipe's zoom, for things that are very near or large
_ROLL_SHARE, _ROLL_RAD = 0.3, 0.05
_TURNED_SHARE, _PITCHES_RAD, _OFF_AXIS_RAD = 0.25, (-0.27, 0.53), 0.4


@dataclass(frozen=True, eq=False)
class Window:
    """Another camera in the place of `source`."""

    source: Camera
    camera: Camera
    turn: Array
    """3×3, from the source's optical frame to this one's: a rotation, and a mirror if its determinant is -1."""

    @cached_property
    def homography(self) -> Array:
        """From the source's pixels to the crop's. Its last row gives the ratio of the two depths."""
        return self.camera.matrix @ self.turn @ np.linalg.inv(self.source.matrix)

    def _projected(self, xy: Array) -> Array:
        return xy @ self.homography[:, :2].T + self.homography[:, 2]

    def pixels(self, xy: Array) -> Array:
        """Where the source's pixels land."""
        xyz = self._projected(xy)
        return xyz[..., :2] / np.maximum(xyz[..., 2:], 0.05)

    def ground(self, ground: Ground) -> Ground:
        """The same plane for this camera."""
        return Ground(self.turn @ ground.normal, ground.height)

    def cut(self, image: Array, cell_px: int, outside: float, blend: bool = False) -> Array:
        """The crop, in cells, of an image that spans the source's picture at any resolution."""
        size = (self.camera.width // cell_px, self.camera.height // cell_px)
        matrix = (
            _scaling(1 / cell_px, 1 / cell_px)
            @ self.homography
            @ _scaling(self.source.width / image.shape[1], self.source.height / image.shape[0])
        )
        options = {"flags": cv2.INTER_LINEAR if blend else cv2.INTER_NEAREST, "borderValue": (outside,) * 3}
        if self.turn[2, :2].any():
            return cv2.warpPerspective(image, matrix, size, **options)
        return cv2.warpAffine(image, matrix[:2], size, **options)

    def depths(self, example: Example, cell_px: int) -> tuple[Array, Array]:
        """The measured log_pixel_m of each cell, and the model-labelled one; NaN where there is none."""
        rows, columns = self.camera.height // cell_px, self.camera.width // cell_px
        measured, taught = np.full((2, rows, columns), np.nan, np.float32)
        if len(example.lidar):
            at = cv2.perspectiveTransform(
                example.lidar[None, :, :2], _scaling(1 / cell_px, 1 / cell_px) @ self.homography
            )
            column, row = np.rint(at[0].clip(-1, 1e4)).astype(np.int32).T
            inside = np.flatnonzero((column >= 0) & (column < columns) & (row >= 0) & (row < rows))
            measured[row[inside], column[inside]] = example.lidar[inside, 2]
        if example.log_pixel_m is not None:
            taught[:] = self.cut(example.log_pixel_m, cell_px, np.nan)
        x, y = ((np.arange(side, dtype=np.float32) + 0.5) * cell_px - 0.5 for side in (columns, rows))
        back = np.linalg.inv(self.homography)[2].tolist()
        change = np.log(
            np.maximum(back[0] * x + (back[1] * y + back[2])[:, None], 0.05) * (self.camera.fy / self.source.fy)
        )
        return measured - change, taught - change

    def objects(self, found: Annotations) -> Annotations:
        """The same objects for this camera. Their boxes are not clipped."""
        middles = self.pixels(boxes.side_middles(found.box_2d))
        side = np.sign(np.linalg.det(self.turn))  # in a mirror, an object's left is its right
        keypoints = found.keypoints
        if not np.isnan(keypoints[:, 0, 0]).all():
            keypoints = keypoints[:, MIRRORED] if side < 0 else keypoints
            keypoints = np.concatenate([self.pixels(keypoints[..., :2]), keypoints[..., 2:]], axis=2)
        return replace(
            found,
            box_2d=np.concatenate([middles.min(axis=1), middles.max(axis=1)], axis=1),
            center=found.center @ self.turn.T,
            rotation=self.turn @ found.rotation * (1, side, 1),
            keypoints=keypoints,
        )


def _scaling(x: float, y: float) -> Array:
    """Between the pixels of two images of one picture."""
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def _rotation(*vector: float) -> Array:
    return cv2.Rodrigues(np.array(vector, np.float64))[0]


def _middle(example: Example, reach: Array, rng: np.random.Generator, aim: int | None) -> Array:
    """The source's pixel for the middle of a crop that reaches so far from it."""
    ends = np.sort([reach, (example.camera.width, example.camera.height) - reach], axis=0)
    if example.objects is not None and (aim is not None or rng.random() < 0.4):
        label, box = example.objects.label, example.objects.box_2d
        if len(rows := np.flatnonzero(c.IS_OBJECT[label] if aim is None else label == aim)):
            # Go to a road user: rather a large one, and rather not one more car.
            interest = np.sqrt(np.abs(boxes.areas(box[rows])) + 1) * np.where(label[rows] == c.CAR, 1, 3)
            box = box[rng.choice(rows, p=interest / interest.sum())]
            return np.clip((box[:2] + box[2:]) / 2 + reach * rng.uniform(-0.7, 0.7, 2), *ends)
    return np.clip(rng.uniform(ends[0] - 0.1 * reach, ends[1] + 0.2 * reach), *ends)  # the borders get their share


def choose_window(
    example: Example, recipe: Recipe, rng: np.random.Generator, aim: int | None = None, roll_rad: float = 0.0
) -> Window:
    """A random one, rolled by about so much; with `aim`, on a road user of that class."""
    source, is_varied, crop = example.camera, not recipe.architecture.is_paper, np.array(recipe.crop)
    zoom = recipe.architecture.focal_px / source.fy * np.exp(rng.uniform(*np.log(recipe.zoom_range)))
    zoom *= rng.uniform(*_CLOSE_UP) if rng.random() < _CLOSE_UP_SHARE and is_varied else 1
    scale = zoom * np.array([rng.uniform(0.95, 1.05), 1])
    ray = source.rays(_middle(example, crop / 2 / scale, rng, aim))
    turn = _rotation(0, 0, roll_rad + (rng.normal(0, _ROLL_RAD) if rng.random() < _ROLL_SHARE and is_varied else 0))
    if rng.random() < _TURNED_SHARE and is_varied:
        pitch = np.clip(rng.uniform(*_PITCHES_RAD), *np.arctan(ray[1]) + np.array([-1, 1]) * _OFF_AXIS_RAD)
        turn = (
            turn
            @ _rotation(pitch * rng.random() ** 0.5, 0, 0)
            @ _rotation(0, -np.arctan(ray[0]) * rng.uniform(0, 1.3), 0)
        )
    turn = MIRROR @ turn if rng.random() < 0.5 else turn
    focal, ray = scale * (source.fx, source.fy), turn @ ray
    return Window(source, Camera(*recipe.crop, *focal, *(crop - 1) / 2 - focal * ray[:2] / ray[2]), turn)
