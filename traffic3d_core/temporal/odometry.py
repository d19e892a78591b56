"""The vehicle's own odometry as steps between frames, without its jumps."""

from __future__ import annotations

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.perception.observation import Observation

_MAX_SPEED_MPS, _MAX_ACCELERATION, _SLACK_MPS, _MAX_TURN_RATE = 90.0, 12.0, 3.0, 3.0


class OdometrySteps:
    """A relocalisation moves the pose and not the camera, so a step that no vehicle could make is left out."""

    def __init__(self) -> None:
        self._pose: Array | None = None
        self._velocity: Array | None = None
        self._speeds: list[float] = []
        self._jitter = 0.3**2

    @property
    def jitter_mps(self) -> float:
        """The standard deviation of its speed, from its own roughness. Stamps that are a little off cause most."""
        return float(np.sqrt(self._jitter)) + 0.01

    def update(self, seen: Observation, seconds: float) -> Array | None:
        """The 4×4 previous_from_current, or None."""
        frame, previous = seen.frame, self._pose
        self._pose = frame.odom_from_camera if frame.odom_from_ground is None else frame.odom_from_ground
        before, self._velocity = self._velocity, None
        if previous is None or self._pose is None:
            return None
        step: Array = np.linalg.solve(previous, self._pose)
        if frame.odom_from_ground is not None:  # one mounting for both ends, or its noise would be motion
            step = np.linalg.solve(seen.ground.plane.pose, step @ seen.ground.plane.pose)
        velocity, turn = step[:3, 3] / seconds, np.arccos(np.clip((np.trace(step[:3, :3]) - 1) / 2, -1, 1))
        if (speed := float(np.linalg.norm(velocity))) > _MAX_SPEED_MPS or turn > 0.05 + _MAX_TURN_RATE * seconds:
            return None
        self._velocity = velocity
        if (
            before is not None
            and np.linalg.norm(velocity - before) > _SLACK_MPS + 0.2 * speed + _MAX_ACCELERATION * seconds
        ):
            return None
        self._speeds = [*self._speeds[-2:], speed]
        if len(self._speeds) == 3:
            self._jitter += 0.1 * (np.diff(self._speeds, 2)[0] ** 2 / 6 - self._jitter)
        return step
