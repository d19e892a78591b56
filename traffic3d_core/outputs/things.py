"""Things of no known class, placed by where they meet the ground."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.outputs.terrain import Terrain

_MAX_FOOT_RATIO = 1.6  # a foot so much further than the thing's own depth is the ground under an overhang


class ThingCells(NamedTuple):
    """The cells labelled OBSTACLE, thing by thing, and nearest first."""

    thing: Array
    """The connected region of each, in rising order."""
    row: Array
    column: Array
    depth_m: Array


_NO_THINGS = ThingCells(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


def place_things(terrain: Terrain, has_ground: bool) -> ThingCells:
    """A depth network smooths a small thing into the road behind it, but the row of its foot gives its range.

    Each cell keeps its own depth within limits: no nearer than the thing's nearest foot, and no further than
    the foot of its column. A foot that something else hides gives only the second limit.
    """
    maps = terrain.maps
    if c.OBSTACLE not in maps.labels.tobytes():
        return _NO_THINGS
    is_thing = maps.labels == c.OBSTACLE
    count, regions = cv2.connectedComponents(is_thing.view(np.uint8))
    column, row = np.nonzero(is_thing.T)
    thing, depth_m = regions[row, column], maps.depth_m[row, column].astype(np.float64)
    if has_ground:
        is_lowest = np.append((np.diff(row) != 1) | (np.diff(column) != 0), True)
        foot = row[is_lowest][np.cumsum(is_lowest) - is_lowest]
        half_cell = terrain.plane.normal[1] / (2 * maps.cells.fy)
        foot_m = terrain.ground_depths(terrain.rise[foot, column] + half_cell)
        is_rooted = c.IS_GROUND[maps.labels[np.minimum(foot + 1, len(is_thing) - 1), column]]
        is_rooted &= foot_m < _MAX_FOOT_RATIO * maps.depth_m[foot, column]
        nearest_m = np.full(count, np.inf)
        np.minimum.at(nearest_m, thing[is_rooted], foot_m[is_rooted])
        depth_m = np.minimum(np.maximum(depth_m, np.nan_to_num(nearest_m, posinf=0)[thing]), foot_m)
    order = np.lexsort((depth_m, thing))
    return ThingCells(thing[order], row[order], column[order], depth_m[order])
