"""The node's publishers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.messages.camera import image_message
from traffic3d_core.io.messages.graph import graph_message, ground_transform
from traffic3d_core.io.messages.markers import markers_message
from traffic3d_core.io.messages.points import points_message
from traffic3d_core.io.pictures import draw_overlay
from traffic3d_core.scene import Scene
from traffic3d_ros.messages import message_type, new

_RESULTS_QOS = QoSProfile(depth=5)  # reliable, which suits both kinds of subscriber
_TF_QOS = QoSProfile(depth=100)
# In the order of publishing: what a planner waits for comes first.
_TOPICS: dict[str, tuple[str, Callable[[Any, Array, Scene], Any]]] = {
    "~/scene_graph": ("traffic3d_ros/SceneGraph", lambda header, rgb, scene: graph_message(new, header, scene)),
    "~/points": ("sensor_msgs/PointCloud2", lambda header, rgb, scene: points_message(new, header, scene.cloud)),
    "~/markers": ("visualization_msgs/MarkerArray", lambda header, rgb, scene: markers_message(new, header, scene)),
    "~/overlay": ("sensor_msgs/Image", lambda header, rgb, scene: image_message(new, header, draw_overlay(rgb, scene))),
}


class Outputs:
    """Publishes scenes. A message is built only while someone listens."""

    def __init__(self, node: Node, view_frame: str) -> None:
        self._view_frame = view_frame
        self._ground = Ground.from_mounting(0)
        self._tf = node.create_publisher(message_type("tf2_msgs/TFMessage"), "/tf", _TF_QOS)
        self._publishers = [
            (node.create_publisher(message_type(kind), topic, _RESULTS_QOS), build)
            for topic, (kind, build) in _TOPICS.items()
        ]

    def publish(self, header: Any, rgb: Array, scene: Scene) -> None:
        """All outputs of one image, under its header."""
        # With no road in view the last ground stands, or RViz could not place even the marker that clears the rest.
        self._ground = scene.ground or self._ground
        frames = filter(None, (f"{header.frame_id}_ground", self._view_frame))
        transforms = [ground_transform(new, header, self._ground, frame) for frame in frames]
        self._tf.publish(new("tf2_msgs/TFMessage", transforms=transforms))
        for publisher, build in self._publishers:
            if publisher.get_subscription_count():
                publisher.publish(build(header, rgb, scene))
