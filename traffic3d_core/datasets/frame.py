"""What a data set knows about one picture. Any part of the ground truth may be missing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array, Table
from traffic3d_core.geometry import boxes as geometry
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.vehicles import keypoints

_NOT_GIVEN: Any = None
_MAX_DEPTH_M, _MAX_POINTS = 90.0, 25_000
LABEL_SETS: tuple[tuple[int, ...], ...] = (
    *((label,) for label in range(c.OBSTACLE + 1)),
    (c.BUILDING, c.WALL),
    (c.SIDEWALK, c.TERRAIN),
    (c.VEGETATION, c.TERRAIN),
    (c.SIGN, c.LIGHT),
    (c.CAR, c.TRUCK, c.BUS, c.TRAIN),
    (c.RIDER, c.MOTORCYCLE, c.BICYCLE),
    (c.ROAD, c.SIDEWALK, c.TERRAIN),
    (*range(c.BUILDING, c.TERRAIN), *c.OBJECTS, c.OBSTACLE),
)
"""A label image holds indices into this: a class, or a set of them that the data set does not tell apart."""
ANY_GROUND, ANYTHING_STANDING = len(LABEL_SETS) - 2, len(LABEL_SETS) - 1


@dataclass(frozen=True, eq=False)
class Annotations(Table):
    """Labelled road users. The 3D columns are in the optical frame, and NaN for a 2D label."""

    label: Array
    """UNLABELLED marks a region where a detection is neither right nor wrong."""
    box_2d: Array
    center: Array
    size: Array
    rotation: Array
    truncation: Array
    occlusion: Array
    """KITTI's levels, 0 to 3."""
    track: Array
    """The same number for the same object throughout a sequence."""
    body: Array = _NOT_GIVEN
    """A vehicle's true `Body`, or None."""
    keypoints: Array = _NOT_GIVEN
    """A vehicle's labelled keypoints, 66 rows of x, y and whether it is visible; or NaN."""

    def __post_init__(self) -> None:
        if self.body is _NOT_GIVEN:
            object.__setattr__(self, "body", np.full(len(self), None))
        if self.keypoints is _NOT_GIVEN:
            object.__setattr__(self, "keypoints", np.broadcast_to(np.nan, (len(self), keypoints.COUNT, 3)))

    @property
    def has_body(self) -> Array:
        """For each row."""
        return np.array([body is not None for body in self.body], bool)

    @classmethod
    def from_boxes(cls, labels: Sequence[int] | Array, boxes: Sequence[Sequence[float]] | Array) -> Annotations:
        """2D labels. A rider's box takes in the two-wheeler under them, as a KITTI cyclist's does."""
        label, box = np.array(labels, np.int64), np.array(boxes, np.float64).reshape(-1, 4)
        keep = np.ones(len(label), bool)
        for rider in np.flatnonzero(label == c.RIDER):
            overlap = geometry.covered(box[[rider]], box)[0] * np.isin(label, (c.MOTORCYCLE, c.BICYCLE)) * keep
            if overlap.max() > 0.2:
                pair = box[[rider, overlap.argmax()]]
                box[rider] = *pair[:, :2].min(axis=0), *pair[:, 2:].max(axis=0)
                keep[overlap.argmax()] = False
        unknown, zeros = np.full((len(label), 3, 3), np.nan), np.zeros(len(label))
        return cls(label, box, unknown[:, 0], unknown[:, 0], unknown, zeros, zeros, np.arange(len(label)))[keep]


@dataclass(frozen=True, eq=False)
class Frame:
    """One picture. The large parts are read when they are called for."""

    name: str
    image: Callable[[], Array] = field(repr=False)
    """H×W×3 uint8 RGB."""
    camera: Camera | None = None
    objects: Annotations | None = None
    labels: Callable[[], Array] | None = None
    """H×W indices into LABEL_SETS, or UNLABELLED."""
    points: Callable[[], Array] | None = None
    """N×3 measured surface points in the optical frame."""
    ground: Ground | None = None

    @property
    def has_poses(self) -> bool:
        """Whether it has a camera, and its road users have 3D boxes."""
        if self.objects is None or self.camera is None:
            return False
        return bool(np.isfinite(self.objects.center[self.objects.label != c.UNLABELLED]).all())


def cut_off_share(center: Array, size: Array, rotation: Array, camera: Camera) -> Array:
    """How much of each 3D box's outline lies outside the picture."""
    whole = geometry.outlines(
        geometry.corners(center, size, rotation), replace(camera, distortion=(), distortion_model="plumb_bob")
    )
    return np.where(
        whole[:, 2] > whole[:, 0], 1 - geometry.areas(geometry.clip(whole, camera)) / geometry.areas(whole), 1
    )


def points_from_depth(depth_m: Array, camera: Camera) -> Array:
    """The points of a depth image within 90 m, thinned to about a LiDAR's number."""
    row, column = np.nonzero((depth_m > 0) & (depth_m < _MAX_DEPTH_M))
    chosen = np.random.default_rng(0).permutation(len(row))[:_MAX_POINTS]
    row, column = row[chosen], column[chosen]
    return camera.rays(np.column_stack([column, row])) * depth_m[row, column, None]


def pixels_in_view(points: Array, camera: Camera) -> tuple[Array, Array, Array]:
    """The row, column and index of each point that falls in the image."""
    ahead = np.flatnonzero(points[:, 2] > 0.5)
    pixels = camera.project(points[ahead])
    inside = np.logical_and(*((pixels > -0.5) & (pixels < (camera.width - 0.5, camera.height - 0.5))).T)
    if camera.distortion:  # a lens polynomial folds points from far outside back into the picture
        inside[inside] = (
            np.abs(camera.rays(pixels[inside]) - points[ahead[inside]] / points[ahead[inside], 2:]).max(
                axis=1, initial=0
            )
            < 0.01
        )
    column, row = np.rint(pixels[inside]).astype(np.int64).T
    return row, column, ahead[inside]


def points_in_view(points: Array, camera: Camera) -> tuple[Array, Array, Array]:
    """The row, column and depth of each point that falls in the image."""
    row, column, index = pixels_in_view(points, camera)
    return row, column, points[index, 2]
