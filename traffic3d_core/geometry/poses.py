"""Rigid transforms as 4×4 matrices, and a buffer of them over time."""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.arrays import Array

_KEPT = 2000
_REACH_S = 0.25  # how far a pose is extrapolated past the nearest one


def _products(m: Array) -> Array:
    """Four times the outer product of a rotation's quaternion with itself, less the identity."""
    spin = (m - m.T)[[2, 0, 1], [1, 2, 0]]
    return np.block([[m + m.T - np.trace(m) * np.eye(3), spin[:, None]], [spin, np.trace(m)]])


_PRODUCTS = np.array([_products(m).ravel() for m in np.eye(9).reshape(9, 3, 3)])


def rigid(rotation: Array, translation: Sequence[float] | Array) -> Array:
    """From a 3×3 rotation and a translation."""
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose


def is_rigid(pose: Array) -> bool:
    """Whether it is a finite 4×4 rotation and translation."""
    if pose.shape != (4, 4) or not np.isfinite(pose).all():
        return False
    rotation = pose[:3, :3]
    error = np.abs(np.append(rotation @ rotation.T - np.eye(3), pose[3] - (0, 0, 0, 1))).max()
    return bool(error < 0.01 and np.linalg.det(rotation) > 0)


def quaternions(rotations: Array) -> Array:
    """N×4, x y z w, of N×3×3. It is SciPy's result, in a tenth of the time that its checks take."""
    products = (rotations.reshape(-1, 9) @ _PRODUCTS).reshape(-1, 4, 4) + np.identity(4)
    best = products[np.arange(len(products)), products.diagonal(axis1=1, axis2=2).argmax(axis=1)]
    return best / np.sqrt(np.add.reduce(best * best, axis=1, keepdims=True))


def twist_of(pose: Array) -> Array:
    """The translation of a pose, and then its rotation vector."""
    return np.append(pose[:3, 3], cv2.Rodrigues(pose[:3, :3])[0])


def pose_of(twist: Array) -> Array:
    """The reverse."""
    return rigid(cv2.Rodrigues(twist[3:])[0], twist[:3])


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
