"""A labelled voxel map of the static scene."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array, Table
from traffic3d_core.world.evidence import Evidence

_STEP_M, _TURN_COS = 0.75, np.cos(np.radians(10))  # between the frames that a camera gives to the map
_KEPT_M, _ACTIVE_M, _MAX_VOXELS = 80.0, 35.0, 300_000
_MERGE_FRAMES = 12
_SURE_M, _LEAST_WEIGHT = 1.0, 1.0  # a depth of this deviation has the weight 1, and none has more
_BITS = 21


@dataclass(frozen=True, eq=False)
class Map(Table):
    """One point for each voxel, in the odometry's frame."""

    xyz: Array
    label: Array

    @property
    def rgb(self) -> Array:
        """N×3 uint8: the colour of each point's class."""
        return c.COLOURS.take(self.label, axis=0)


@dataclass(frozen=True, eq=False)
class _Voxels(Table):
    key: Array
    xyz: Array
    weight: Array
    label: Array
    lead: Array
    """By how much weight its label has won."""

    def merged(self) -> _Voxels:
        """One row for each key: the weighted mean position, and the label of the majority."""
        if not len(self):
            return self
        order = np.argsort(self.key, kind="stable")
        key, weight, label, lead = (column[order] for column in (self.key, self.weight, self.label, self.lead))
        is_first = np.concatenate([[True], key[1:] != key[:-1]])
        starts, voxel = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        total = np.add.reduceat(weight, starts)
        xyz = np.add.reduceat(self.xyz[order] * weight[:, None], starts) / total[:, None]
        winner = np.empty(len(starts), np.uint8)
        is_best = lead == np.maximum.reduceat(lead, starts)[voxel]
        winner[voxel[is_best]] = label[is_best]
        margin = np.add.reduceat(np.where(label == winner[voxel], lead, -lead), starts)
        return _Voxels(key[starts], xyz, total, winner, np.maximum(margin, 0))


_NONE = _Voxels(np.zeros(0, np.int64), np.zeros((0, 3)), np.zeros(0), np.zeros(0, np.uint8), np.zeros(0))


class VoxelMap:
    """Keeps what lies near the vehicle or, if `is_whole`, everything. A voxel shows once enough evidence agrees."""

    def __init__(self, voxel_m: float, is_whole: bool) -> None:
        self._voxel_m, self._is_whole = voxel_m, is_whole
        self._active, self._passed = _NONE, [_NONE]
        self._pending: list[_Voxels] = []
        self._poses: dict[str, Array] = {}
        self._here = np.zeros(3)

    def add(self, name: str, evidence: Evidence, odom_from_camera: Array) -> None:
        """A frame, unless the camera has hardly moved: its errors would be the same, and confirm themselves."""
        self._here, last = odom_from_camera[:3, 3], self._poses.get(name)
        is_near = last is not None and np.linalg.norm(last[:3, 3] - self._here) < _STEP_M
        if is_near and last is not None and last[:3, 2] @ odom_from_camera[:3, 2] > _TURN_COS:
            return
        self._poses[name] = odom_from_camera
        xyz, label, error_m = evidence.surfaces()
        xyz = xyz @ odom_from_camera[:3, :3].T + self._here
        # Keys wrap around every 2^21 voxels, which is hundreds of kilometres.
        x, y, z = (np.floor(xyz / self._voxel_m).astype(np.int64) & (2**_BITS - 1)).T
        key, first = np.unique(x << 2 * _BITS | y << _BITS | z, return_index=True)
        weight = np.minimum(_SURE_M / np.maximum(error_m[first].astype(np.float64), 1e-3), 1)
        self._pending.append(_Voxels(key, xyz[first], weight, label[first], weight))
        if len(self._pending) >= _MERGE_FRAMES:
            self._merge()

    def state(self) -> Map:
        """The voxels that are confirmed."""
        self._merge()
        voxels = _Voxels.join([*self._passed, self._active[self._active.weight > _LEAST_WEIGHT]])
        voxels = voxels.merged() if self._is_whole else voxels  # a place that was passed twice is there twice
        return Map(voxels.xyz, voxels.label)

    def _merge(self) -> None:
        if not self._pending:
            return
        voxels, self._pending = _Voxels.join([self._active, *self._pending]).merged(), []
        is_active = np.abs(voxels.xyz - self._here).max(axis=1) < _ACTIVE_M
        self._active = voxels[is_active][-_MAX_VOXELS:]
        self._passed.append(voxels[~is_active & (voxels.weight > _LEAST_WEIGHT)])
        if not self._is_whole:
            passed = _Voxels.join(self._passed)
            self._passed = [passed[np.abs(passed.xyz - self._here).max(axis=1) < _KEPT_M][-_MAX_VOXELS:]]
