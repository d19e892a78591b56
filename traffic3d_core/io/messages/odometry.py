"""Where the camera was at an image's time, from Odometry and the camera's mounting."""

from __future__ import annotations

import bisect
import math
import threading
from collections import deque
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.transforms import components, look_up, matrix, pose, stamp_ns

MountPose = tuple[float, float, float]
"""The camera's x and y in metres, and its yaw in degrees, in the odometry's child frame."""
_KEPT, _MOST_LINKS = 2000, 1000
_REACH_NS = 250_000_000  # how far a pose is carried on, past the nearest message


def odometry_message(new: New, header: Any, child_frame: str, parent_from_child: Array) -> Any:
    """An Odometry with a 4×4 pose, and no velocity."""
    at = pose(
        new, parent_from_child[:3, 3].tolist(), Rotation.from_matrix(parent_from_child[:3, :3]).as_quat().tolist()
    )
    placed = new("geometry_msgs/PoseWithCovariance", pose=at)
    return new("nav_msgs/Odometry", header=header, child_frame_id=child_frame, pose=placed)


class EgoMotion:
    """Keeps recent odometry and the static transforms. One thread may add to it while another asks."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.missing = f"no odometry on {topic}"
        """Why the last question got no pose; empty if it got one."""
        self._poses: deque[tuple[int, list[float], list[float]]] = deque(maxlen=_KEPT)
        self.frame_id, self._base_frame = "odom", ""
        self._links: dict[str, Any] = {}
        self._mounts: dict[tuple[str, str], Array | None] = {}
        self._lock = threading.Lock()

    @property
    def has_odometry(self) -> bool:
        """Whether any has come."""
        return bool(self._poses)

    def add_odometry(self, message: Any) -> None:
        """An Odometry. One that is not a pose is passed over."""
        time_ns, at = stamp_ns(message.header), message.pose.pose
        xyz, xyzw = components(at.position), components(at.orientation, "xyzw")
        if not (math.hypot(*xyz) < 1e9 and 0.5 < math.hypot(*xyzw) < 2):
            return
        with self._lock:
            if self._poses and time_ns < self._poses[-1][0] - _REACH_NS:  # a bag has looped
                self._poses.clear()
            if not self._poses or time_ns > self._poses[-1][0]:
                self._poses.append((time_ns, xyz, xyzw))
            self.frame_id, self._base_frame = message.header.frame_id or "odom", message.child_frame_id or "base_link"

    def add_transforms(self, message: Any) -> None:
        """A TFMessage from /tf_static."""
        with self._lock:
            for link in message.transforms:
                xyz, xyzw = components(link.transform.translation), components(link.transform.rotation, "xyzw")
                if math.hypot(*xyz) < 1e9 and 0.5 < math.hypot(*xyzw) < 2 and len(self._links) < _MOST_LINKS:
                    self._links[link.child_frame_id] = link
            self._mounts.clear()

    def odom_from_camera(self, header: Any, mount_pose: MountPose | None) -> Array | None:
        """The 4×4 pose of an image's optical frame, or None."""
        with self._lock:
            if not self._poses:
                return None
            base_from_camera, odom_from_base = self._mount(header.frame_id, mount_pose), self._pose_at(stamp_ns(header))
            if base_from_camera is None:
                self.missing = (
                    f"/tf_static does not join {self._base_frame} to {header.frame_id!r}, and mount_pose is not set"
                )
            elif odom_from_base is None:
                ahead_s = (self._poses[-1][0] - stamp_ns(header)) / 1e9
                self.missing = f"the last stamp on {self.topic} is {ahead_s:+.1f} s from the image's"
            else:
                self.missing = ""
                return odom_from_base @ base_from_camera
            return None

    def _mount(self, frame: str, mount_pose: MountPose | None) -> Array | None:
        if mount_pose:
            x, y, yaw_deg = mount_pose
            level = Rotation.from_matrix(Ground.from_mounting(0).camera_from_ground.T)
            return matrix(Rotation.from_euler("z", yaw_deg, degrees=True) * level, [x, y, 0])
        if (key := (self._base_frame, frame)) not in self._mounts:
            self._mounts = {key: look_up(self._links.values(), *key)}
        return self._mounts[key]

    def _pose_at(self, time_ns: int) -> Array | None:
        """On the line through the two messages around that time, or the last two."""
        after = min(max(bisect.bisect_left(self._poses, (time_ns,)), 1), len(self._poses) - 1)
        (start_ns, start, first), (end_ns, end, second) = self._poses[max(after - 1, 0)], self._poses[after]
        if min(abs(time_ns - start_ns), abs(time_ns - end_ns)) > _REACH_NS:
            return None
        share, turn = (time_ns - start_ns) / max(end_ns - start_ns, 1), Rotation.from_quat(first)
        step = (turn.inv() * Rotation.from_quat(second)).as_rotvec()
        return matrix(turn * Rotation.from_rotvec(share * step), start + share * np.subtract(end, start))
