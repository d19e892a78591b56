"""What is published for a frame. The node and bags both take it from here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.camera import image_message
from traffic3d_core.io.messages.graph import graph_message
from traffic3d_core.io.messages.markers import markers_message
from traffic3d_core.io.messages.points import points_message
from traffic3d_core.io.messages.transforms import transform_message
from traffic3d_core.io.pictures import draw_overlay
from traffic3d_core.scene import Scene

OUTPUTS: dict[str, tuple[str, Callable[[New, Any, Array, Scene], Any]]] = {
    "scene_graph": ("traffic3d_ros/SceneGraph", lambda new, header, rgb, scene: graph_message(new, header, scene)),
    "points": ("sensor_msgs/PointCloud2", lambda new, header, rgb, scene: points_message(new, header, scene.cloud)),
    "markers": ("visualization_msgs/MarkerArray", lambda new, header, rgb, scene: markers_message(new, header, scene)),
    "overlay": (
        "sensor_msgs/Image",
        lambda new, header, rgb, scene: image_message(new, header, draw_overlay(rgb, scene)),
    ),
}
"""Each topic's type and builder, in the order of publishing: what a planner waits for comes first."""
VIEW_FRAME = "traffic3d_view"
"""The fixed frame of config/traffic3d.rviz."""


def output_header(new: New, image_header: Any) -> Any:
    """The image's header. Without a frame, nothing could be shown."""
    return new("std_msgs/Header", stamp=image_header.stamp, frame_id=image_header.frame_id or "camera")


class GroundFrame:
    """The level ground frame, as a child of the optical frame, which may already have a parent."""

    def __init__(self, new: New, second_name: str) -> None:
        self._new, self._second_name = new, second_name
        self._ground = Ground.from_mounting(0)

    def message(self, header: Any, ground: Ground | None) -> Any:
        """A TFMessage. With no road in view the last ground stands, or RViz could not even clear its markers."""
        self._ground = ground = ground or self._ground
        names = filter(None, (f"{header.frame_id}_ground", self._second_name))
        transforms = [
            transform_message(self._new, header, name, ground.camera_from_ground, ground.origin) for name in names
        ]
        return self._new("tf2_msgs/TFMessage", transforms=transforms)
