"""Joining the pieces of a vehicle that is so near that no cell of the network sees both of its ends."""

from __future__ import annotations

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes

_LARGE_PX = 230  # the longer side of a box, in the network's view
_LEAST_OVERLAP, _MOST_DEPTH_RATIO = 0.25, 1.35


def joined_pieces(label: Array, box_2d: Array, depth_m: Array) -> tuple[Array, Array] | None:
    """The rows that remain and their 2D boxes, or None if no two are pieces of one vehicle. The first piece remains.

    Two vehicles whose large boxes overlap stand one behind the other, so pieces are told by their common depth.
    """
    rows = (c.IS_VEHICLE[label] & ((box_2d[:, 2:] - box_2d[:, :2]).max(axis=1, initial=0) > _LARGE_PX)).nonzero()[0]
    if len(rows) < 2:
        return None
    covered, ratio = boxes.covered(box_2d[rows], box_2d[rows]), depth_m[rows, None] / depth_m[rows]
    is_same = (np.maximum(covered, covered.T) > _LEAST_OVERLAP) & (np.maximum(ratio, ratio.T) < _MOST_DEPTH_RATIO)
    if np.count_nonzero(is_same) == len(rows):
        return None
    first = rows[np.linalg.matrix_power(is_same, len(rows)).argmax(axis=1)]
    whole = box_2d.copy()
    np.minimum.at(whole[:, :2], first, box_2d[rows, :2])
    np.maximum.at(whole[:, 2:], first, box_2d[rows, 2:])
    kept = np.delete(np.arange(len(label)), rows[first != rows])
    return kept, whole[kept]
