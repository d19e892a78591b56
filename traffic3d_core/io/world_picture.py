"""The world from above, beside its cameras' pictures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.arrays import Array
from traffic3d_core.world.grid import FREE, OCCUPIED, Grid

_SIDE_PX, _REACH_M = 720, 26.0
_UNKNOWN, _FREE, _OCCUPIED, _USER, _WHITE = (28, 32, 40), (70, 130, 100), (235, 150, 70), (90, 190, 255), (255,) * 3
_CORNERS = np.array([(1, 1, 0), (-1, 1, 0), (-1, -1, 0), (1, -1, 0)]) / 2


def draw_world(pictures: Sequence[Array], graph: dict[str, Any], grid: Grid, odom_from_base: Array) -> Array:
    """The vehicle is in the middle and faces up. The pictures are stacked in one column, or two."""
    scale = _SIDE_PX / 2 / _REACH_M
    ahead, left = (_REACH_M - axis.ravel() / scale for axis in np.mgrid[:_SIDE_PX, :_SIDE_PX])
    states = grid.at(np.column_stack([ahead, left]) @ odom_from_base[:2, :2].T + odom_from_base[:2, 3])
    above = np.array([_UNKNOWN, _FREE, _OCCUPIED], np.uint8)[(states == FREE) + 2 * (states == OCCUPIED)]
    above = above.reshape(_SIDE_PX, _SIDE_PX, 3)

    def pixels(xyz: Array) -> Array:
        return np.rint((_REACH_M - xyz[:, 1::-1]) * scale).astype(np.int32)

    for node in graph["nodes"]:
        outline = pixels(Rotation.from_quat(node["orientation_xyzw"]).apply(_CORNERS * node["size"]) + node["center"])
        cv2.fillConvexPoly(above, outline, _USER, cv2.LINE_AA)
        at = (int(outline[:, 0].max()) + 3, int(outline[:, 1].mean()))
        cv2.putText(above, node["label"], at, cv2.FONT_HERSHEY_SIMPLEX, 0.45, _WHITE, 1, cv2.LINE_AA)
    cv2.fillConvexPoly(above, pixels(np.array([(2.5, 0, 0), (-1.2, 0.9, 0), (-1.2, -0.9, 0)])), _WHITE, cv2.LINE_AA)
    rows = len(pictures) // 2 if len(pictures) > 2 else len(pictures)
    size = round(_SIDE_PX / rows * pictures[0].shape[1] / len(pictures[0])), _SIDE_PX // rows
    tiles = [cv2.resize(picture, size, interpolation=cv2.INTER_AREA) for picture in pictures]
    return np.hstack([np.vstack(tiles[:rows]), above, *([np.vstack(tiles[rows:][::-1])] if tiles[rows:] else [])])
