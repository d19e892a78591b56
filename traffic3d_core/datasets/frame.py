"""What a data set knows about one picture. Any part of the ground truth may be missing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array, Table
from traffic3d_core.geometry.boxes import covered
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground

LABEL_SETS: tuple[tuple[int, ...], ...] = (
    *((label,) for label in range(c.BONNET + 1)),
    (c.BUILDING, c.WALL),
    (c.SIDEWALK, c.TERRAIN),
    (c.VEGETATION, c.TERRAIN),
    (c.SIGN, c.LIGHT),
    (c.CAR, c.TRUCK, c.BUS, c.TRAIN),
    (c.RIDER, c.MOTORCYCLE, c.BICYCLE),
)
"""A label image holds indices into this: a class, or a set of them that the data set does not tell apart."""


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

    @classmethod
    def from_boxes(cls, labels: Sequence[int] | Array, boxes: Sequence[Sequence[float]] | Array) -> Annotations:
        """2D labels. A rider's box takes in the two-wheeler under them, as a KITTI cyclist's does."""
        label, box = np.array(labels, np.int64), np.array(boxes, np.float64).reshape(-1, 4)
        keep = np.ones(len(label), bool)
        for rider in np.flatnonzero(label == c.RIDER):
            overlap = covered(box[[rider]], box)[0] * np.isin(label, (c.MOTORCYCLE, c.BICYCLE)) * keep
            if overlap.max() > 0.2:
                pair = box[[rider, overlap.argmax()]]
                box[rider] = *pair[:, :2].min(axis=0), *pair[:, 2:].max(axis=0)
                keep[overlap.argmax()] = False
        unknown, zeros = np.full((len(label), 3, 3), np.nan), np.zeros(len(label))
        return cls(label, box, unknown[:, 0], unknown[:, 0], unknown, zeros, zeros)[keep]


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


def points_in_view(points: Array, camera: Camera) -> tuple[Array, Array, Array]:
    """The row, column and depth of each point that falls in the image."""
    points = points[points[:, 2] > 0.5]
    column, row = np.rint(camera.project(points)).astype(np.int64).T
    inside = (column >= 0) & (column < camera.width) & (row >= 0) & (row < camera.height)
    return row[inside], column[inside], points[inside, 2]
