"""The ground plane, and the level frame that it defines.

This is the one place where axes convert. The ground frame has its origin on the ground under the
camera, x forward, y left and z up. The optical frame has z forward, x right and y down.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.poses import rigid

_MIN_POINTS = 60
# A turn about z is the sum of these, times its cosine, its sine and 1.
_TURN = np.array([np.diag([1.0, 1, 0]), [(0, -1, 0), (1, 0, 0), (0, 0, 0)], np.diag([0, 0, 1])])
_SUREST_M = 15.0
_MAX_TILT_COS = 0.5  # 60 degrees between the normal and the camera's up


@dataclass(frozen=True, eq=False)
class Ground:
    """The plane `normal · p + height = 0` in the optical frame."""

    normal: Array
    """Unit length, pointing up."""
    height: float
    """Of the camera above the plane, in metres."""

    @classmethod
    def from_mounting(cls, height_m: float, pitch_rad: float = 0.0, roll_rad: float = 0.0) -> Ground:
        """The ground under a camera that is pitched down, and rolled clockwise, by these angles."""
        level = np.cos(pitch_rad)
        return cls(-np.array([np.sin(roll_rad) * level, np.cos(roll_rad) * level, np.sin(pitch_rad)]), height_m)

    @cached_property
    def camera_from_ground(self) -> Array:
        """The rotation whose columns are forward, left and up in the optical frame."""
        x, y, z = self.normal.tolist()
        level = math.hypot(x, y)
        return np.array([[-x * z / level, y / level, x], [-y * z / level, -x / level, y], [level, 0.0, z]])

    @property
    def origin(self) -> Array:
        """The ground frame's origin in the optical frame."""
        return -self.height * self.normal

    @property
    def pitch_and_roll(self) -> tuple[float, float]:
        """In radians, as `from_mounting` takes them."""
        x, y, z = -self.normal
        return float(np.arcsin(z)), float(np.arctan2(x, y))

    @property
    def pose(self) -> Array:
        """The 4×4 pose of the camera in the ground frame."""
        return rigid(self.camera_from_ground.T, (0, 0, self.height))

    def to_ground(self, xyz: Array) -> Array:
        """Optical-frame points in the ground frame."""
        level = xyz @ self.camera_from_ground
        level[..., 2] += self.height
        return level

    def to_camera(self, xyz: Array) -> Array:
        """Ground-frame points in the optical frame."""
        return xyz @ self.camera_from_ground.T + self.origin

    def rotations(self, yaw: Array) -> Array:
        """Optical-frame rotations (N×3×3) of upright things, turned left from forward by `yaw`."""
        cos_and_sin = np.exp(1j * np.asarray(yaw, np.float64)).view(np.float64).reshape(-1, 2)
        return (cos_and_sin @ self._turning[:2] + self._turning[2]).reshape(-1, 3, 3)

    @cached_property
    def _turning(self) -> Array:
        return (self.camera_from_ground @ _TURN).reshape(3, 9)

    def azimuths(self, directions: Array) -> Array:
        """How far left of forward each optical-frame direction points, on the ground plane."""
        level = directions @ self.camera_from_ground
        return np.arctan2(level[..., 1], level[..., 0])


def fit_ground(rays: Array, depth_m: Array) -> Ground | None:
    """The plane through road points, robustly; None if they are too few, or cannot be a ground.

    On a plane, inverse depth is linear in the ray, and a monocular error is a share of the depth.
    """
    if len(rays) < _MIN_POINTS:
        return None
    points = np.multiply(rays.T, depth_m, order="C")
    # Most pixels show the bare road just ahead, where a network has least to go by.
    weights = prior = (np.minimum(depth_m, _SUREST_M) / _SUREST_M) ** 2
    for _ in range(4):
        normal_matrix = (weighted := points * weights) @ points.T
        # The ridge holds the roll level where the visible road is too narrow to show it.
        normal_matrix.flat[::4] += 0.1 * weights.sum(), 1e-9, 1e-9
        plane = cv2.solve(normal_matrix, np.add.reduce(weighted, axis=1, keepdims=True))[1][:, 0]
        weights = prior / (1 + ((plane @ points - 1) / 0.06) ** 2)
    height = 1 / (math.hypot(*plane) or math.inf)
    return Ground(-plane * height, height) if plane[1] * height > _MAX_TILT_COS and height > 0.05 else None
