"""For a costmap: the surfaces that were really seen, and the ground that was seen to be free."""

from __future__ import annotations

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.models.layout import CELL_PX
from traffic3d_core.perception.maps import Maps
from traffic3d_core.scene import Primitives

_MAX_DEPTH_M = 40.0
_HEIGHTS_M = (0.15, 3.0)
_MIN_CONFIDENCE = 0.6
_STANDS = c.any_of(*range(len(c.NAMES))) & ~c.IS_GROUND & ~c.any_of(c.SKY)


def _ground_depths(maps: Maps, ground: Ground) -> Array:
    """Of the plane, at each cell that shows the ground; 0 elsewhere."""
    cells = maps.cells
    x, y = (np.arange(cells.width) - cells.cx) / cells.fx, (np.arange(cells.height)[:, None] - cells.cy) / cells.fy
    drop = -(ground.normal[0] * x + ground.normal[1] * y + ground.normal[2])
    return np.where(c.IS_GROUND[maps.labels], ground.height / np.maximum(drop, ground.height / (2 * _MAX_DEPTH_M)), 0)


def free_ground(maps: Maps, ground: Ground | None) -> Array:
    """N×3 points of road, sidewalk and terrain."""
    if ground is None:
        return np.zeros((0, 3))
    depth_m = _ground_depths(maps, ground)[:, ::2]
    row, column = np.nonzero((depth_m > 0) & (depth_m < _MAX_DEPTH_M))
    return maps.cell_rays(row, 2 * column) * depth_m[row, column, None]


def obstacles(maps: Maps, ground: Ground | None, users: Primitives) -> Array:
    """N×3 points on whatever stands in view. `users` have their 2D boxes in the view's pixels.

    A road user's pixels lie on the near faces of its box. The rest are at the network's depth, but never in
    front of ground that shows below them, so a wrong depth cannot wall off free road.
    """
    row, column = np.nonzero(_STANDS[maps.labels[::2]])
    row *= 2
    label, rays, depth_m = (
        maps.labels[row, column],
        maps.cell_rays(row, column),
        maps.depth_m[row, column].astype(np.float64),
    )
    if ground is not None:
        depth_m = np.maximum(
            depth_m, np.maximum.accumulate(_ground_depths(maps, ground)[::-1], axis=0)[::-1][row, column]
        )
    # Car or truck, wall or fence: it is enough to be sure that something is there.
    odds = np.exp(maps.logits[:, row, column] - maps.logits[label, row, column])
    is_sure = odds[_STANDS[: len(odds)]].sum(axis=0) > _MIN_CONFIDENCE * odds.sum(axis=0)
    x, y = CELL_PX * column + 1.5, CELL_PX * row + 1.5
    for index in np.argsort(-users.center[:, 2]):
        one, (x0, y0, x1, y1) = users[index : index + 1], users.box_2d[index] + CELL_PX * np.array([-1, -1, 1, 1])
        is_kind = c.IS_VEHICLE if c.IS_VEHICLE[one.label[0]] else c.IS_OBJECT & ~c.IS_VEHICLE
        own = np.flatnonzero((x >= x0) & (x <= x1) & (y >= y0) & (y <= y1) & is_kind[label])
        entry_m = boxes.entry_depths(rays[None, own], one.center, one.size, one.rotation)[0]
        is_hit = (np.abs((rays[own] * entry_m[:, None] - one.center) @ one.rotation[0]) < one.size / 2 + 0.3).all(
            axis=1
        )
        depth_m[own[is_hit]] = entry_m[is_hit]
    xyz, keep = rays * depth_m[:, None], is_sure & (depth_m < _MAX_DEPTH_M)
    if ground is not None:
        height_m = xyz @ ground.normal + ground.height
        keep &= (height_m > _HEIGHTS_M[0]) & (height_m < _HEIGHTS_M[1])
    return xyz[keep]
