"""What is published for a frame. The node and bags both take it from here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.camera import image_message, info_message
from traffic3d_core.io.messages.detections import detections_message
from traffic3d_core.io.messages.evidence import evidence_message
from traffic3d_core.io.messages.graph import graph_message
from traffic3d_core.io.messages.markers import markers_message
from traffic3d_core.io.messages.meshes import meshes_message
from traffic3d_core.io.messages.odometry import LEVEL, MADE_OPTICAL, camera_pose_message
from traffic3d_core.io.messages.points import points_message, xyz_message
from traffic3d_core.io.messages.transforms import transform_message
from traffic3d_core.io.pictures import draw_overlay
from traffic3d_core.scene import Scene
from traffic3d_core.world.evidence import Evidence

VIEW_FRAME = "traffic3d_view"
"""The fixed frame of config/traffic3d.rviz."""


@dataclass(frozen=True, eq=False)
class Result:
    """An image and its scene."""

    new: New
    image_header: Any
    rgb: Array
    seen: Scene
    """In the camera's own optical frame."""
    camera_position: tuple[float, float, float]
    """In the frame that the header names: not zero for the second camera of a stereo pair."""
    mount_pose: tuple[float, ...] = ()
    """The user's word, for the world."""

    @cached_property
    def header(self) -> Any:
        """The image's. Without a frame, nothing could be shown."""
        return self.new(
            "std_msgs/Header", stamp=self.image_header.stamp, frame_id=self.image_header.frame_id or "camera"
        )

    @cached_property
    def scene(self) -> Scene:
        """In the frame that the header names."""
        return self.seen.shifted(np.array(self.camera_position)) if any(self.camera_position) else self.seen

    @cached_property
    def overlay(self) -> Array:
        """The image, with what was seen in it."""
        return draw_overlay(self.rgb, self.seen)

    def cloud_of(self, xyz: Array, label: Array) -> Any:
        """A PointCloud2 of labelled points in the camera's own frame."""
        return xyz_message(self.new, self.header, xyz + self.camera_position, label=label.astype(np.uint32))


class Output(NamedTuple):
    """A topic. `build` gives None if there is no such output at these settings."""

    kind: str
    description: str
    build: Callable[[Any], Any]


OUTPUTS = {
    "scene_graph": Output(
        "traffic3d_ros/SceneGraph",
        "Nodes, with their tracks and velocities; edges; the ground",
        lambda r: graph_message(r.new, r.header, r.scene),
    ),
    "detections": Output(
        "vision_msgs/Detection3DArray",
        "The road users, with their nodes' ids",
        lambda r: detections_message(r.new, r.header, r.scene),
    ),
    "camera_pose": Output(
        "nav_msgs/Odometry",
        "The optical frame's pose and velocity, from odometry or [from the picture](motion.md)",
        lambda r: camera_pose_message(r.new, r.header, r.scene),
    ),
    "obstacles": Output(
        "sensor_msgs/PointCloud2",
        "Points on obstacles, for marking a costmap",
        lambda r: r.cloud_of(r.seen.obstacles, r.seen.obstacle_labels),
    ),
    "free_ground": Output(
        "sensor_msgs/PointCloud2",
        "Points on free ground, for clearing a costmap",
        lambda r: r.cloud_of(r.seen.free_ground, r.seen.free_ground_labels),
    ),
    "evidence": Output(
        "traffic3d_ros/Evidence",
        "The input of [`world_node`](world.md)",
        lambda r: (
            evidence_message(r.new, r.header, Evidence.of(r.seen), r.camera_position, r.mount_pose)
            if r.seen.is_metric
            else None
        ),
    ),
    "points": Output(
        "sensor_msgs/PointCloud2",
        "`x`, `y`, `z`, `rgb` (the class's colour), and `label`, `instance` and `shape` as `UINT32`",
        lambda r: points_message(r.new, r.header, r.scene.cloud),
    ),
    "meshes": Output(
        "traffic3d_ros/VehicleMeshes",
        "The vehicles' surfaces, with `meshes` on",
        lambda r: None if r.seen.meshes is None else meshes_message(r.new, r.header, r.scene),
    ),
    "markers": Output(
        "visualization_msgs/MarkerArray", "The graph, for RViz", lambda r: markers_message(r.new, r.header, r.scene)
    ),
    "labels": Output(
        "sensor_msgs/Image",
        "`mono8` train ids in the input's pixels; 255 is unknown",
        lambda r: image_message(r.new, r.header, r.seen.labels),
    ),
    "camera_info": Output(
        "sensor_msgs/CameraInfo",
        "The camera of the labels and the depth",
        lambda r: info_message(r.new, r.header, r.seen.camera, r.camera_position),
    ),
    "depth": Output(
        "sensor_msgs/Image",
        "`32FC1` metres along z in the input's pixels. NaN is unknown, and +Inf is sky",
        lambda r: image_message(r.new, r.header, r.seen.depth),
    ),
    "overlay": Output(
        "sensor_msgs/Image",
        "Labels and boxes over the image, halved until it is 1280 px wide or less",
        lambda r: image_message(r.new, r.header, r.overlay),
    ),
}
"""In the order of publishing: what a planner waits for comes first."""


def ground_frame_message(result: Result, second_name: str) -> Any:
    """A TFMessage of the level ground frame. It is the optical frame's child, since that may already have a parent."""
    new, header, ground = result.new, result.header, result.scene.ground_frame
    names = filter(None, (f"{header.frame_id}_ground", second_name))
    transforms = [transform_message(new, header, name, ground.camera_from_ground, ground.origin) for name in names]
    if header.frame_id.endswith(MADE_OPTICAL):
        given = new("std_msgs/Header", stamp=header.stamp, frame_id=header.frame_id.removesuffix(MADE_OPTICAL))
        transforms.append(transform_message(new, given, header.frame_id, LEVEL[:3, :3], np.zeros(3)))
    return new("tf2_msgs/TFMessage", transforms=transforms)
