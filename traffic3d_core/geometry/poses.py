"""Rigid transforms as 4×4 matrices, and a buffer of them over time."""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.arrays import Array

_KEPT = 2000
_REACH_S = 0.25  # how far a pose is extrapolated past the nearest one


def rigid(rotation: Array, translation: Sequence[float] | Array) -> Array:
    """From a 3×3 rotation and a translation."""
    return np.vstack([np.column_stack([rotation, translation]), (0, 0, 0, 1)])


class PoseBuffer:
    """Recent poses of one frame in another."""

    def __init__(self) -> None:
        self.poses: deque[tuple[float, list[float], list[float]]] = deque(maxlen=_KEPT)

    def add(self, time_s: float, xyz: list[float], xyzw: list[float]) -> None:
        """One that is a little out of order is passed over. One from long ago means that a bag has looped."""
        if self.poses and time_s < self.poses[-1][0] - _REACH_S:
            self.poses.clear()
        if not self.poses or time_s > self.poses[-1][0]:
            self.poses.append((time_s, xyz, xyzw))

    def at(self, time_s: float) -> Array | None:
        """On the line through the two poses around that time, or the last two. None if none is near."""
        after = min(max(bisect.bisect_left(self.poses, (time_s,)), 1), len(self.poses) - 1)
        (start_s, start, first), (end_s, end, second) = self.poses[max(after - 1, 0)], self.poses[after]
        if min(abs(time_s - start_s), abs(time_s - end_s)) > _REACH_S:
            return None
        share, turn = (time_s - start_s) / max(end_s - start_s, 1e-9), Rotation.from_quat(first)
        step = Rotation.from_rotvec(share * (turn.inv() * Rotation.from_quat(second)).as_rotvec())
        return rigid((turn * step).as_matrix(), start + share * np.subtract(end, start))
