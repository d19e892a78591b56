"""Noticing a camera that sends the same picture again."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.perception.health import FROZEN, OK
from traffic3d_core.perception.observation import Observation

_WARN_AFTER_S = 1.0
_MOVED_M, _TURNED_RAD = 0.1, 0.02


class RepeatedFrames:
    """A real sensor's noise makes every frame differ. A simulator at rest, or a hung driver, repeats itself."""

    def __init__(self) -> None:
        self._rows, self._since_s = b"", 0.0
        self._pose: Array | None = None

    def check(self, seen: Observation, time_s: float) -> Observation:
        """A repeat is frozen if the odometry has moved since that picture first came, and else worth a warning."""
        frame = seen.frame
        rows = frame.rgb[:: 1 + len(frame.rgb) // 64].tobytes()
        pose = frame.odom_from_ground if frame.odom_from_camera is None else frame.odom_from_camera
        if rows != self._rows or time_s < self._since_s or seen.health != OK:
            self._rows, self._since_s, self._pose = rows, time_s, pose
            return seen
        if self._pose is None:
            self._pose = pose
        elif pose is not None:
            change = np.abs(pose - self._pose)
            if change[:3, 3].max() > _MOVED_M or change[:3, :3].max() > _TURNED_RAD:
                return replace(seen, health=FROZEN)
        if time_s - self._since_s < _WARN_AFTER_S:
            return seen
        return replace(seen, warnings=(f"the frames have been identical for {time_s - self._since_s:.0f} s",))
