"""The ground that was seen to be free, along each bearing from the camera."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.outputs.terrain import MAX_RANGE_M, NO_POINTS, Terrain
from traffic3d_core.perception.maps import Maps

_SHORT_BY = 0.03  # of the range to whatever ends a bearing, since that range is uncertain
_STEP = 1.04  # from one free point's range to the next
_MAX_SLOPE, _MIN_AHEAD_M = 2.5, 0.1
_OUT_OF_VIEW = 254


def _sure_labels(maps: Maps, drivable: Sequence[int]) -> Array:
    """The label of each cell that is surely drivable; _OUT_OF_VIEW on our own vehicle; UNLABELLED elsewhere."""
    is_sure = c.any_of(*drivable).take(maps.labels)
    top = int(is_sure.any(axis=1).argmax())
    # A bonnet mirrors the road, so its logit is no evidence against road.
    rivals = [label for label in range(len(maps.logits)) if label not in (*drivable, c.BONNET)]
    ours, theirs = (maps.logits[list(some), top:].max(axis=0, initial=-np.inf) for some in (drivable, rivals))
    is_sure[top:] &= ours - theirs > maps.free_margin
    picture = np.where(is_sure, maps.labels, np.uint8(c.UNLABELLED))
    picture[np.arange(len(picture))[:, None] >= maps.bonnet_row] = _OUT_OF_VIEW
    return picture


def _slopes(cells: Camera, plane: Ground) -> Array:
    """Of the bearings, leftward over forward: evenly spaced, and so close that no cell lies between two."""
    corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * (cells.width, cells.height) - 0.5
    ahead, left, _ = (cells.rays(corners) @ plane.camera_from_ground).T
    slopes = np.clip(left / np.maximum(ahead, 1e-6), -_MAX_SLOPE, _MAX_SLOPE)
    return np.arange(slopes.min(), slopes.max(), 0.95 * np.hypot(*plane.normal[:2]) / cells.fx)


def _distances(terrain: Terrain) -> Array:
    """Ahead, nearest first, and so close that no row of cells lies between two."""
    cells, plane = terrain.maps.cells, terrain.plane
    rolled = abs(plane.normal[0] / plane.normal[1]) * cells.width * cells.fy / cells.fx
    rows = np.arange(cells.height + rolled, -rolled - 1, -0.8)
    ahead, _, up = (cells.rays(np.column_stack([np.full_like(rows, cells.cx), rows])) @ plane.camera_from_ground).T
    ahead_m = ahead * terrain.ground_depths(up)
    return ahead_m[(ahead_m > _MIN_AHEAD_M) & (ahead_m < MAX_RANGE_M)]


def _heights(terrain: Terrain, ahead_m: Array) -> Array:
    """Of the ground over the plane, at these distances."""
    return terrain.ground_heights(terrain.plane.origin[2] + terrain.plane.camera_from_ground[2, 0] * ahead_m)


def _look_up(picture: Array, terrain: Terrain, ahead_m: Array, slopes: Array) -> Array:
    """What the picture has at each distance (row) along each bearing (column)."""
    forward, left, up = (terrain.maps.cells.matrix @ terrain.plane.camera_from_ground).T
    rise = (_heights(terrain, ahead_m) - terrain.plane.height) / ahead_m
    along = (forward[:, None] + left[:, None] * slopes).astype(np.float32)
    u, v, w = along[:, None] + (up[:, None] * rise).astype(np.float32)[..., None]
    np.maximum(w, 1e-6, out=w)
    return cv2.remap(picture, u / w, v / w, cv2.INTER_NEAREST, borderValue=(_OUT_OF_VIEW,))


def free_ground(terrain: Terrain, drivable: Sequence[int], obstacles: Array) -> tuple[Array, Array]:
    """N×3 points on the ground, and the label of each.

    A costmap frees everything between the camera and a free point. So a bearing is free only from the
    nearest ground in view up to the first cell that is not surely drivable, or the first of the `obstacles`.
    """
    cells, plane = terrain.maps.cells, terrain.plane
    slopes, ahead_m = _slopes(cells, plane), _distances(terrain)
    if not len(slopes) > 1 or not len(ahead_m):
        return NO_POINTS
    picture = _sure_labels(terrain.maps, drivable)
    seen = _look_up(picture, terrain, ahead_m, slopes)
    is_hidden = seen == _OUT_OF_VIEW
    stops = (seen == c.UNLABELLED) | (is_hidden & np.logical_or.accumulate(~is_hidden))
    # The last distance that was seen to be free, and not the first that was not: far ones are metres apart.
    end_m = np.append(0, ahead_m)[np.where(stops.any(axis=0), stops.argmax(axis=0), len(ahead_m))]
    x, y, _ = plane.to_ground(obstacles).T
    bearing = np.rint((y / np.maximum(x, 1e-6) - slopes[0]) / (slopes[1] - slopes[0]))
    is_ahead = (bearing >= 0) & (bearing < len(slopes))
    np.minimum.at(end_m, bearing[is_ahead].astype(np.int64), x[is_ahead])
    end_m = cv2.erode(end_m[None], np.ones((1, 3), np.uint8))[0, ::2] * (1 - _SHORT_BY)

    ahead_m, slopes = np.exp(np.arange(np.log(ahead_m[0]), np.log(MAX_RANGE_M), np.log(_STEP))), slopes[::2]
    labels = _look_up(picture, terrain, ahead_m, slopes)
    row, column = np.nonzero((labels < _OUT_OF_VIEW) & (ahead_m[:, None] < end_m))
    x = ahead_m[row]
    return plane.to_camera(np.column_stack([x, x * slopes[column], _heights(terrain, ahead_m)[row]])), labels[
        row, column
    ]
