"""Where the camera was at an image's time, from Odometry and the camera's mounting."""

from __future__ import annotations

import copy
import logging
import math
import threading
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import PoseBuffer, quaternions, rigid
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.camera import CameraFrame
from traffic3d_core.io.messages.transforms import components, look_up, matrix, pose, stamp_ns, vector
from traffic3d_core.scene import Scene

MountPose = tuple[float, float, float]
"""The camera's x and y in metres, and its yaw in degrees, in the odometry's child frame."""
_MAX_LINKS = 1000
_LOG = logging.getLogger(__name__)
LEVEL = Ground.from_mounting(0).pose
"""The pose of an optical frame in an x-forward one at the same place."""
MADE_OPTICAL = "_as_optical"
"""Ends the name of the optical frame that we add, where images name an x-forward frame."""


def odometry_message(new: New, header: Any, child_frame: str, parent_from_child: Array) -> Any:
    """An Odometry with a 4×4 pose, and no velocity."""
    at = pose(new, parent_from_child[:3, 3].tolist(), quaternions(parent_from_child[:3, :3])[0].tolist())
    placed = new("geometry_msgs/PoseWithCovariance", pose=at)
    return new("nav_msgs/Odometry", header=header, child_frame_id=child_frame, pose=placed)


def camera_pose_message(new: New, header: Any, scene: Scene) -> Any:
    """The Odometry of an image's optical frame, or None. A velocity that is unknown has a huge variance."""
    if scene.odom_from_camera is None:
        return None
    parent = new("std_msgs/Header", stamp=header.stamp, frame_id=scene.odom_frame_id)
    message = odometry_message(new, parent, header.frame_id, scene.odom_from_camera)
    velocity, deviation = np.zeros(6), np.full(6, 1e3)
    if scene.camera_velocity is not None:
        velocity = scene.camera_velocity
        deviation = np.repeat([0.05 + 0.05 * np.linalg.norm(velocity[:3]), 0.01], 3)  # nominal
    linear, angular = (vector(new, part) for part in velocity.reshape(2, 3).tolist())
    twist = new("geometry_msgs/Twist", linear=linear, angular=angular)
    message.twist = new("geometry_msgs/TwistWithCovariance", twist=twist, covariance=np.diag(deviation**2).ravel())
    return message


class OdometryReader:
    """Keeps recent odometry and the static transforms. One thread may add to it while another asks."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.missing = f"no odometry on {topic}"
        """Why the last question got no pose; empty if it got one."""
        self._buffer, self._xyzw = PoseBuffer(), [0.0, 0, 0, 1]
        self.frame_id, self.base_frame = "odom", ""
        self._links: dict[str, Any] = {}
        self._mounts: dict[tuple[str, str], Array | None] = {}
        self._lock = threading.Lock()
        self._told_of = ""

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
            self._xyzw = xyzw
            self._buffer.add(time_s, xyz, xyzw)
            self.frame_id, self.base_frame = message.header.frame_id or "odom", message.child_frame_id or "base_link"

    def add_transforms(self, message: Any) -> None:
        """A TFMessage from /tf_static."""
        with self._lock:
            for link in message.transforms:
                xyz, xyzw = components(link.transform.translation), components(link.transform.rotation, "xyzw")
                if math.hypot(*xyz) < 1e9 and 0.5 < math.hypot(*xyzw) < 2 and len(self._links) < _MAX_LINKS:
                    self._links[link.child_frame_id] = link
            self._mounts.clear()

    def locate(self, frame: CameraFrame, mount_pose: MountPose | None) -> CameraFrame:
        """The frame with its pose, if that is known. `mount_pose` leaves the height and the tilt to be measured."""
        frame = self._in_optical_frame(frame)
        if (pose := self.odom_from_camera(frame.header, mount_pose)) is None:
            return frame
        frame, pose = replace(frame, odom_frame_id=self.frame_id), pose @ rigid(np.eye(3), frame.position)
        if mount_pose:
            return replace(frame, odom_from_ground=pose @ LEVEL.T)
        return replace(frame, odom_from_camera=pose, base_from_camera=self.base_from_camera(frame.frame_id, None))

    def _in_optical_frame(self, frame: CameraFrame) -> CameraFrame:
        """Many drivers stamp images with a frame such as camera_link, whose z is up. No camera of ours looks up."""
        is_odometrys_own = frame.frame_id == self.base_frame and "optical" in frame.frame_id
        if is_odometrys_own or (mount := self.base_from_camera(frame.frame_id, None)) is None:
            return frame
        if self.has_odometry:  # whose child frame may be an optical one itself
            with self._lock:
                mount = matrix(Rotation.from_quat(self._xyzw), [0, 0, 0]) @ mount
        if mount[2, 2] < 0.5 or abs(mount[2, 1]) > 0.5:
            return frame
        header = copy.copy(frame.header)
        header.frame_id += MADE_OPTICAL
        if self._told_of != frame.frame_id:
            self._told_of = frame.frame_id
            _LOG.warning(
                f"the images' frame {frame.frame_id} has z up, so it is not an optical one. "
                f"The camera is taken to look along its x, and results are in its child {header.frame_id}"
            )
        return replace(frame, header=header, frame_id=header.frame_id)

    def odom_from_camera(self, header: Any, mount_pose: MountPose | None) -> Array | None:
        """The 4×4 pose of an image's optical frame, or None."""
        if not self.has_odometry:
            return None
        mount, base = self.base_from_camera(header.frame_id, mount_pose), self.odom_from_base(stamp_ns(header))
        if mount is None:
            self.missing = (
                f"/tf_static does not join {self.base_frame} to {header.frame_id!r}, and mount_pose is not set"
            )
        elif base is None:
            with self._lock:
                ahead_s = self._buffer.poses[-1][0] - stamp_ns(header) / 1e9
            self.missing = f"the last stamp on {self.topic} is {ahead_s:+.1f} s from the image's"
        else:
            self.missing = ""
            return base @ mount
        return None

    def odom_from_base(self, time_ns: int) -> Array | None:
        """The 4×4 pose of the odometry's child frame, or None."""
        with self._lock:
            return self._buffer.at(time_ns / 1e9) if self._buffer.poses else None

    def base_from_camera(self, frame_id: str, mount_pose: MountPose | None) -> Array | None:
        """The 4×4 mounting, or None. That of a `mount_pose` is level, and on the ground."""
        if mount_pose:
            x, y, yaw_deg = mount_pose
            return matrix(Rotation.from_euler("z", yaw_deg, degrees=True), [x, y, 0]) @ LEVEL
        with self._lock:
            if (key := (self.base_frame or "base_link", frame_id.removesuffix(MADE_OPTICAL))) not in self._mounts:
                self._mounts = {key: look_up(self._links.values(), *key)}
            mount = self._mounts[key]
        return mount @ LEVEL if mount is not None and frame_id.endswith(MADE_OPTICAL) else mount
