"""An occupancy grid in the odometry's frame, which moves with the vehicle."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.perception.health import OK
from traffic3d_core.world.evidence import Evidence
from traffic3d_core.world.sightings import Bodies

FREE, OCCUPIED, UNKNOWN = 0, 100, -1
# Evidence is log-odds of being occupied.
_HIT, _MISS, _MOST, _LEAST = 1.5, 1.0, 4.0, -3.0
_OCCUPIED_FROM, _FREE_FROM = 1.0, -0.9
_OCCUPIED_S, _FREE_S = 30.0, 5.0  # from certainty to unknown, while nothing looks there
# What is left of a free cell's evidence, and of an occupied one's, after a frame that looks there and confirms neither.
_FREE_DOUBT, _OCCUPIED_DOUBT = 0.4, 0.85
_MARGIN_M = 0.3  # around a road user, since its box is not exact
_RANGE_M = 25.0
_SHIFT = 4  # OpenCV's polygons take fixed-point corners


@dataclass(frozen=True, eq=False)
class Grid:
    """`cells[row, column]` is FREE, OCCUPIED or UNKNOWN. Columns run along the odometry's x, and rows along its y."""

    cells: Array
    origin: Array
    """The x, y and z of the first cell's outer corner. The z is the road's, under the vehicle."""
    cell_m: float

    def at(self, xy: Array) -> Array:
        """The state at N×2 positions. Outside the grid it is UNKNOWN."""
        index = np.floor((np.asarray(xy)[:, :2] - self.origin[:2]) / self.cell_m).astype(np.int64)
        column, row = np.clip(index, 0, len(self.cells) - 1).T
        return np.where((index[:, 0] == column) & (index[:, 1] == row), self.cells[row, column], UNKNOWN)


class OccupancyGrid:
    """Accumulates the static scene. Road users are drawn where they are now, and leave nothing behind."""

    def __init__(self, side_m: float, cell_m: float) -> None:
        self._cell_m, self._side = cell_m, round(side_m / cell_m)
        self._odds = np.zeros((self._side, self._side), np.float32)
        self._corner = np.zeros(2, np.int64)
        self._users: dict[str, Array] = {}
        self._free: dict[str, list[Array]] = {}
        """What each camera's last frame showed, as positions and as outlines."""

    def clear(self) -> None:
        """Forget everything."""
        self._odds[:], self._users, self._free = 0, {}, {}

    def advance(self, seconds: float, xy: Array) -> None:
        """Fade toward unknown, and centre on the vehicle."""
        rates = (_LEAST - _FREE_FROM) / _FREE_S, (_MOST - _OCCUPIED_FROM) / _OCCUPIED_S
        self._odds -= np.clip(self._odds, np.float32(rates[0] * seconds), np.float32(rates[1] * seconds))
        corner = np.floor(xy / self._cell_m).astype(np.int64) - self._side // 2
        step, self._corner = np.clip(corner - self._corner, -self._side, self._side), corner
        if step.any():
            source, target = (
                tuple(slice(max(0, by), self._side + min(0, by)) for by in way[::-1]) for way in (step, -step)
            )
            moved, self._odds = self._odds[source], np.zeros_like(self._odds)
            self._odds[target] = moved

    def add(self, name: str, evidence: Evidence, odom_from_camera: Array) -> None:
        """One frame. A camera that cannot see well clears nothing, but what it does show still counts."""
        self._free[name] = []
        if evidence.health == OK:
            self._add_free(name, evidence, odom_from_camera)
        self._add_obstacles(name, evidence, odom_from_camera)

    def _add_free(self, name: str, evidence: Evidence, odom_from_camera: Array) -> None:
        eye, turn = ground_pose(evidence, odom_from_camera)
        slope, near_m, far_m = evidence.free.T
        # The cells that an outline touches are drawn too, hence the margin.
        near_m, far_m = near_m + self._cell_m, np.minimum(far_m, _RANGE_M) - self._cell_m
        rays, is_free = turn * (1 + 1j * slope), far_m > near_m
        edges = np.flatnonzero(np.diff(is_free, prepend=False, append=False)).reshape(-1, 2)
        inner, outer = eye + rays * near_m, eye + rays * far_m
        self._free[name] = [np.append(inner[a:b], outer[a:b][::-1]) for a, b in edges.tolist() if b > a + 1]
        nearest_m = float(near_m[is_free].mean()) if is_free.any() else _nearest_ground_m(evidence)
        looked_at = wedge(evidence, odom_from_camera, _RANGE_M, nearest_m)
        window, (free, is_looked_at) = self._drawn(self._free[name], [looked_at])
        if (odds := self._odds[window]).size:
            doubted = np.maximum(odds * np.float32(_OCCUPIED_DOUBT), odds * np.float32(_FREE_DOUBT))
            np.copyto(odds, doubted, where=is_looked_at > free)
            np.maximum(odds - np.float32(_MISS) * free, _LEAST, out=odds)

    def _add_obstacles(self, name: str, evidence: Evidence, odom_from_camera: Array) -> None:
        xy = odom_from_camera[:2, :3] @ evidence.obstacles.T + odom_from_camera[:2, 3:]
        is_user, indices = c.IS_OBJECT.take(evidence.obstacle_labels), self._indices(xy)
        self._users[name], odds = xy.compress(is_user, axis=1), self._odds.ravel()
        users, hits = indices[is_user & (indices >= 0)], indices[~is_user & (indices >= 0)]
        odds[users] = np.maximum(odds[users], 0)
        odds[hits] = np.minimum(np.maximum(odds[hits], 0) + _HIT, _MOST)

    def drop(self, name: str) -> None:
        """A camera's last frame no longer holds."""
        self._users.pop(name, None)
        self._free.pop(name, None)

    def doubt(self, outline: Array) -> None:
        """Nothing in this outline stays free, but for what a camera now sees."""
        window, (is_lost, *seen) = self._drawn([outline], *self._free.values())
        odds = self._odds[window]
        np.maximum(odds, 0, out=odds, where=is_lost > np.max([0 * is_lost, *seen], axis=0))

    def state(self, users: Bodies, z_m: float) -> Grid:
        """With the road users."""
        occupied = (self._odds >= _OCCUPIED_FROM).view(np.uint8)
        for xy in self._users.values():
            indices = self._indices(xy)
            occupied.ravel()[indices[indices >= 0]] = 1
        for corners in self._fixed_point(users.footprints()):
            cv2.fillConvexPoly(occupied, corners, 1, shift=_SHIFT)
        free = (self._odds <= _FREE_FROM).view(np.uint8)
        for corners in self._fixed_point(replace(users, size=users.size + 2 * _MARGIN_M).footprints()):
            cv2.fillConvexPoly(free, corners, 0, shift=_SHIFT)
        cells = free.view(np.int8) - np.int8(1)
        cells[occupied.view(bool)] = OCCUPIED
        return Grid(cells, np.array([*(self._corner * self._cell_m), z_m]), self._cell_m)

    def _indices(self, xy: Array) -> Array:
        """The flat index of each of 2×N positions; -1 outside the grid."""
        column, row = np.floor(xy / self._cell_m).astype(np.int64) - self._corner[:, None]
        is_in = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < self._side)
        return np.where(is_in, row * self._side + column, -1)

    def _fixed_point(self, polygons: Array) -> Array:
        xy = np.stack([polygons.real, polygons.imag], axis=-1) / self._cell_m - self._corner - 0.5
        return np.rint(np.clip(xy, -1e5, 1e5) * 2**_SHIFT).astype(np.int32)

    def _drawn(self, *shapes: list[Array]) -> tuple[tuple[slice, slice], list[Array]]:
        """The part of the grid that these shapes cover, and a mask of each in it. A shape is a list of outlines."""
        drawn = [list(map(self._fixed_point, outlines)) for outlines in shapes]
        corners = np.concatenate([outline for outlines in drawn for outline in outlines]) >> _SHIFT
        (x0, y0), (x1, y1) = np.clip([corners.min(axis=0), corners.max(axis=0) + 2], 0, self._side).tolist()
        masks = [np.zeros((y1 - y0, x1 - x0), np.uint8) for _ in shapes]
        for mask, outlines in zip(masks, drawn, strict=True):
            if outlines and mask.size:
                origin = np.array([x0, y0], np.int32) << _SHIFT
                cv2.fillPoly(mask, [outline - origin for outline in outlines], 1, shift=_SHIFT)
        return (slice(y0, y1), slice(x0, x1)), masks


def ground_pose(evidence: Evidence, odom_from_camera: Array) -> tuple[complex, complex]:
    """The position and the direction of a camera's ground frame, seen from above."""
    forward = complex(*odom_from_camera[:2, :3] @ evidence.ground.camera_from_ground[:, 0])
    return complex(*odom_from_camera[:2] @ (*evidence.ground.origin, 1)), forward / max(abs(forward), 1e-9)


def wedge(evidence: Evidence, odom_from_camera: Array, far_m: float, near_m: float = 0.0) -> Array:
    """The outline of the ground that lies in a camera's field of view, between two distances ahead of it."""
    eye, turn = ground_pose(evidence, odom_from_camera)
    return eye + turn * (1 - 1j * evidence.view[[0, 0, 2, 2]]) * (near_m, far_m, far_m, near_m)


def _nearest_ground_m(evidence: Evidence) -> float:
    """Where the picture's lowest ray meets the road."""
    forward, _, up = np.array([0, evidence.view[3], 1]) @ evidence.ground.camera_from_ground
    return min(evidence.ground.height * forward / max(-up, 1e-3), _RANGE_M)
