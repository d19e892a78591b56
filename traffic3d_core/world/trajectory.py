"""Where the vehicle is: by its odometry, or else by the motion that one of its cameras measures."""

from __future__ import annotations

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.poses import PoseBuffer, quaternions
from traffic3d_core.world.evidence import Evidence

_MAX_SPEED_MPS, _MAX_JUMP_M = 70.0, 2.0
_BETTER_AXIS = 0.2


class Trajectory:
    """Each camera's measured poses have an origin of their own, so one camera leads, and only its steps are used."""

    def __init__(self) -> None:
        self.odom_from_base = np.eye(4)
        """The last that was known."""
        self.has_had_odometry = False
        self.source = ""
        """Of the last pose: "odometry", the leading camera's name, or "" if there was none."""
        self._buffer = PoseBuffer()
        self._axis = 0.0
        self._last: dict[str, tuple[Array, Array]] = {}
        """For each camera's last frame, the vehicle's pose as the camera measured it, and as we took it to be."""

    def is_jump(self, time_s: float, odom_from_base: Array) -> bool:
        """Whether no vehicle could have got there since the last pose."""
        if not self._buffer.poses:
            return False
        then_s, xyz, _ = self._buffer.poses[-1]
        return bool(np.linalg.norm(odom_from_base[:3, 3] - xyz) > _MAX_JUMP_M + _MAX_SPEED_MPS * abs(time_s - then_s))

    def forget(self) -> None:
        """Time or the odometry has jumped."""
        self._buffer, self._last, self.source = PoseBuffer(), {}, ""

    def place(self, name: str, evidence: Evidence, base_from_camera: Array) -> Array | None:
        """The vehicle's 4×4 pose at the time of a camera's frame, or None."""
        time_s, last = evidence.time_s, self._last.pop(name, None)
        own = None if evidence.odom_from_camera is None else evidence.odom_from_camera @ np.linalg.inv(base_from_camera)
        if own is not None and not evidence.is_pose_measured:
            self.has_had_odometry = True
            return self._add("odometry", time_s, own)
        pose = self._buffer.at(time_s) if self._buffer.poses else None
        if own is None:
            self.source = self.source if pose is not None else ""
            return pose
        axis = abs(base_from_camera[0, 2])  # one that looks along the road sees the most of it
        is_better = self.source != "odometry" and axis > self._axis + _BETTER_AXIS
        if last and (pose is None or self.source == name or is_better):
            stepped = last[1] @ np.linalg.solve(last[0], own)
            pose = pose if self.is_jump(time_s, stepped) else self._add(name, time_s, stepped, axis)
        if pose is None:
            pose = self._add(name, time_s, self.odom_from_base, axis)
        self._last[name] = own, pose
        return pose

    def _add(self, source: str, time_s: float, pose: Array, axis: float = 0.0) -> Array:
        self.source, self._axis = source, axis
        if not self._buffer.poses or time_s > self._buffer.poses[-1][0]:
            self.odom_from_base = pose
            self._buffer.add(time_s, pose[:3, 3].tolist(), quaternions(pose[:3, :3])[0].tolist())
        return pose
