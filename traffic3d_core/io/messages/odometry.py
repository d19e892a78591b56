"""Where the camera was at an image's time, from Odometry and the camera's mounting."""

from __future__ import annotations

import math
import threading
from dataclasses import replace
from typing import Any

from scipy.spatial.transform import Rotation

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import PoseBuffer
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.camera import CameraFrame
from traffic3d_core.io.messages.transforms import components, look_up, matrix, pose, stamp_ns

MountPose = tuple[float, float, float]
"""The camera's x and y in metres, and its yaw in degrees, in the odometry's child frame."""
_MAX_LINKS = 1000


def odometry_message(new: New, header: Any, child_frame: str, parent_from_child: Array) -> Any:
    """An Odometry with a 4×4 pose, and no velocity."""
    at = pose(
        new, parent_from_child[:3, 3].tolist(), Rotation.from_matrix(parent_from_child[:3, :3]).as_quat().tolist()
    )
    placed = new("geometry_msgs/PoseWithCovariance", pose=at)
    return new("nav_msgs/Odometry", header=header, child_frame_id=child_frame, pose=placed)


class OdometryReader:
    """Keeps recent odometry and the static transforms. One thread may add to it while another asks."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.missing = f"no odometry on {topic}"
        """Why the last question got no pose; empty if it got one."""
        self._buffer = PoseBuffer()
        self.frame_id, self._base_frame = "odom", ""
        self._links: dict[str, Any] = {}
        self._mounts: dict[tuple[str, str], Array | None] = {}
        self._lock = threading.Lock()

    @property
    def has_odometry(self) -> bool:
        """Whether any has come."""
        return bool(self._buffer.poses)

    def add_odometry(self, message: Any) -> None:
        """An Odometry. One that is not a pose is passed over."""
        time_s, at = stamp_ns(message.header) / 1e9, message.pose.pose
        xyz, xyzw = components(at.position), components(at.orientation, "xyzw")
        if not (math.hypot(*xyz) < 1e9 and 0.5 < math.hypot(*xyzw) < 2):
            return
        with self._lock:
            self._buffer.add(time_s, xyz, xyzw)
            self.frame_id, self._base_frame = message.header.frame_id or "odom", message.child_frame_id or "base_link"

    def add_transforms(self, message: Any) -> None:
        """A TFMessage from /tf_static."""
        with self._lock:
            for link in message.transforms:
                xyz, xyzw = components(link.transform.translation), components(link.transform.rotation, "xyzw")
                if math.hypot(*xyz) < 1e9 and 0.5 < math.hypot(*xyzw) < 2 and len(self._links) < _MAX_LINKS:
                    self._links[link.child_frame_id] = link
            self._mounts.clear()

    def locate(self, frame: CameraFrame, mount_pose: MountPose | None) -> CameraFrame:
        """The frame with its pose, if that is known."""
        return replace(frame, odom_from_camera=self.odom_from_camera(frame.header, mount_pose))

    def odom_from_camera(self, header: Any, mount_pose: MountPose | None) -> Array | None:
        """The 4×4 pose of an image's optical frame, or None."""
        with self._lock:
            if not self._buffer.poses:
                return None
            time_s = stamp_ns(header) / 1e9
            base_from_camera, odom_from_base = self._mount(header.frame_id, mount_pose), self._buffer.at(time_s)
            if base_from_camera is None:
                self.missing = (
                    f"/tf_static does not join {self._base_frame} to {header.frame_id!r}, and mount_pose is not set"
                )
            elif odom_from_base is None:
                ahead_s = self._buffer.poses[-1][0] - time_s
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
