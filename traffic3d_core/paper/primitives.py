"""The proposal's stage 3: connected components, depth from the row, and PCA. The result is not in metres."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.scene import Primitives

_MIN_PIXELS = 100
_NEAREST = 2.0
_MIN_SIDE = 0.01
_UPRIGHT = Ground.from_mounting(0).camera_from_ground


def paper_depth(labels: Array) -> Array:
    """Z = d (1 - y / H) + 2, where d depends on the class."""
    scales = np.full(256, np.nan, np.float32)
    scales[: len(c.NAMES)] = c.PAPER_DEPTH_SCALES
    return scales[labels] * (1 - np.arange(len(labels), dtype=np.float32) / len(labels))[:, None] + _NEAREST


def _fit(shape: c.Shape, points: Array, covariance: Array) -> tuple[Array, Array]:
    """Size and rotation."""
    if shape in (c.Shape.CYLINDER, c.Shape.CONE):
        dx, dy, dz = np.ptp(points, axis=0)
        return np.array([max(dx, dz), max(dx, dz), dy]), _UPRIGHT
    variances, axes = np.linalg.eigh(covariance)
    axes = axes[:, ::-1] * (1, 1, np.sign(np.linalg.det(axes[:, ::-1])))  # a plane's normal, the least, is its z
    if shape == c.Shape.CUBOID:
        return 2 * np.sqrt(np.maximum(variances[::-1], 0)), axes
    return np.ptp(points @ axes, axis=0) * (1, 1, 0), axes


def paper_primitives(labels: Array) -> Primitives:
    """One primitive for each connected region of 100 pixels or more, with 2D boxes in the pixels of `labels`."""
    height, width = labels.shape
    depth = paper_depth(labels)
    rows = []
    for label in np.flatnonzero(np.bincount(labels.ravel())[: len(c.NAMES)]):
        _, regions, stats, _ = cv2.connectedComponentsWithStats((labels == label).view(np.uint8), connectivity=4)
        for region in 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= _MIN_PIXELS):
            x0, y0, across, down = stats[region, :4]
            y, x = np.nonzero(regions[y0 : y0 + down, x0 : x0 + across] == region) + np.array([[y0], [x0]])
            points = (
                np.column_stack([x - width / 2, y - height / 2, np.full(len(x), width)]) * depth[y, x, None] / width
            )
            covariance = np.cov(points.T)
            size, rotation = _fit(c.Shape(c.SHAPES[label]), points, covariance)
            box = np.array([x0, y0, x0 + across - 1, y0 + down - 1], np.float64)
            spread = covariance + _MIN_SIDE**2 * np.eye(3)
            rows.append((label, 1.0, points.mean(axis=0), np.maximum(size, _MIN_SIDE), rotation, spread, box))
    rows.sort(key=lambda row: not c.IS_OBJECT[row[0]])
    return Primitives(*map(np.array, zip(*rows, strict=True))) if rows else Primitives.none()
