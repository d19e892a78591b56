"""The world node's side of TF."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.io.messages.odometry import LEVEL, OdometryReader
from traffic3d_core.io.messages.rig_frames import RigFrames
from traffic3d_core.io.messages.transforms import components, pose
from traffic3d_core.world.evidence import Evidence
from traffic3d_ros.messages import message_type, new

_STATIC_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_LISTEN_S = 1.0  # for another publisher of the vehicle's pose, before we become one


class WorldFrames:
    """Reads the mountings. If TF has the vehicle's pose, the world must use that origin, and never one of its own."""

    def __init__(self, node: Node, publishes: bool) -> None:
        self.tree, self._from_tf = RigFrames(), OdometryReader("/tf")
        self._node, self._started_s = node, time.monotonic()
        self._is_placed = self.has_odom_frame = False
        """Whether another node publishes a frame of that name."""
        self._ours: deque[Any] = deque(maxlen=200)
        kind = message_type("tf2_msgs/TFMessage")
        self._publisher = node.create_publisher(kind, "/tf", 100) if publishes else None
        node.create_subscription(kind, "/tf_static", self._on_static, _STATIC_QOS)
        node.create_subscription(kind, "/tf", self._on_tf, 100)
        self._odometry = node.create_subscription(
            message_type("nav_msgs/Odometry"), "odom", self._on_odometry, qos_profile_sensor_data
        )

    def located(self, evidence: Evidence, message: Any) -> Evidence:
        """With its pose from TF, if its own node had no odometry."""
        if (evidence.odom_from_camera is not None and not evidence.is_pose_measured) or not self._from_tf.has_odometry:
            return evidence
        mount_pose: Any = tuple(message.mount_pose) or None
        if (found := self._from_tf.odom_from_camera(message.header, mount_pose)) is None:
            return evidence
        # That of a mount_pose is level, and on the road.
        found = found @ (LEVEL.T @ evidence.ground.pose if mount_pose else rigid(np.eye(3), message.camera_position))
        return replace(evidence, odom_from_camera=found, is_pose_measured=False)

    def publish(self, time_ns: int, odom_from_base: Array) -> None:
        """The vehicle's pose, if that is our job."""
        if self._publisher and not self._is_placed and time.monotonic() - self._started_s > _LISTEN_S:
            message = self.tree.tf_message(new, time_ns, odom_from_base)
            self._ours.append(message.transforms[0])
            self._publisher.publish(message)

    def _on_static(self, message: Any) -> None:
        self.tree.add_transforms(message)
        self._from_tf.add_transforms(message)

    def _on_tf(self, message: Any) -> None:
        for link in message.transforms:
            is_odometry = link.header.frame_id.lstrip("/") == self.tree.odom_frame
            is_vehicles = link.child_frame_id.lstrip("/") == self.tree.root_frame
            if not (is_odometry or is_vehicles) or link in reversed(self._ours):
                continue
            self.has_odom_frame, self._is_placed = self.has_odom_frame or is_odometry, True
            if is_odometry and is_vehicles:
                at = pose(new, components(link.transform.translation), components(link.transform.rotation, "xyzw"))
                placed = new("geometry_msgs/PoseWithCovariance", pose=at)
                odometry = new("nav_msgs/Odometry", header=link.header, child_frame_id=link.child_frame_id, pose=placed)
                self._from_tf.add_odometry(odometry)

    def _on_odometry(self, message: Any) -> None:
        """The cameras' nodes use its poses. We need only the names of its frames."""
        self.tree.odom_frame = message.header.frame_id.lstrip("/") or "odom"
        self.has_odom_frame, self.tree.odometry_child = True, message.child_frame_id.lstrip("/") or "base_link"
        self._node.destroy_subscription(self._odometry)
