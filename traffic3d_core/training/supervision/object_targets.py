"""What the object head should say about a crop."""

from __future__ import annotations

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.models import layout

_SPREAD = 0.1  # of the box's side: the deviation of its bell on the heat map


def ray_headings(objects: Annotations, camera: Camera) -> Array:
    """Each object's heading, to the left of the ray through its box's middle."""
    level, middles = Ground.from_mounting(0), camera.rays((objects.box_2d[:, :2] + objects.box_2d[:, 2:]) / 2)
    return level.azimuths(objects.rotation[:, :, 0]) - level.azimuths(middles)


def object_targets(objects: Annotations | None, heading: Array, shows_object: Array) -> dict[str, Array]:
    """Targets on the grid of `shows_object`, which says where the labels have a road user.

    `objects` is in the layout of the network's own map, but for a class index in place of the first class
    logit; it is NaN where unknown. Every cell near an object's middle learns it, by `object_weight`.
    """
    target = np.full((*shows_object.shape, layout.OBJECT_CHANNELS), np.nan, np.float32)
    heat, weight = np.zeros((2, *shows_object.shape), np.float32)
    judged = np.zeros(shows_object.shape, bool)
    if objects is not None:
        y, x = ((np.arange(side) + 0.5) * layout.OBJECT_CELL_PX - 0.5 for side in shows_object.shape)
        boxed, doubtful = np.zeros((2, *shows_object.shape), bool)
        for index in np.argsort(-boxes.areas(objects.box_2d)):
            (x0, y0, x1, y1), label = objects.box_2d[index], objects.label[index]
            inside = ((y > y0 - 4) & (y < y1 + 4))[:, None] & ((x > x0 - 4) & (x < x1 + 4))
            if label == c.UNLABELLED:
                doubtful |= inside
                continue
            boxed |= inside
            bell = np.outer(_bell(y, y0, y1), _bell(x, x0, x1))
            row, column = np.nonzero((bell > 0.15) & (bell >= heat))
            heat = np.maximum(heat, bell)
            weight[row, column] = bell[row, column] / bell[row, column].sum() * np.log2(2 + len(row) / 4)
            values = np.full((len(row), layout.OBJECT_CHANNELS), np.nan)
            values[:, layout.CLASS.start] = label - c.OBJECTS[0]
            sides = np.column_stack([x[column] - x0, y[row] - y0, x1 - x[column], y1 - y[row]])
            values[:, layout.SIDES] = np.log(np.maximum(sides, 0.5))
            values[:, layout.HEADING] = [f(n * heading[index]) for n in (1, 2) for f in (np.cos, np.sin)]
            values[:, layout.SIZE] = np.log(objects.size[index] / c.TYPICAL_SIZES_M[label])
            target[row, column] = values
        # A road user with no box, such as a parked bicycle in KITTI, is no evidence against a detection.
        judged = (heat > 0.05) | ~(doubtful | (shows_object & ~boxed))
    target[..., layout.HEAT] = np.where(judged, heat, np.nan)
    return {"objects": target, "object_weight": weight}


def _bell(at: Array, low: float, high: float) -> Array:
    """A Gaussian over a box's side that is exactly 1 at the nearest cell."""
    exponent = ((at - (low + high) / 2) / max(_SPREAD * (high - low), 3.5)) ** 2 / 2
    return np.exp(exponent.min() - exponent)
