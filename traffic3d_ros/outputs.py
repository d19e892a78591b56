"""The node's publishers."""

from __future__ import annotations

from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile

from traffic3d_core.arrays import Array
from traffic3d_core.io.messages.outputs import OUTPUTS, GroundFrame, output_header
from traffic3d_core.scene import Scene
from traffic3d_ros.messages import message_type, new

_RESULTS_QOS = QoSProfile(depth=5)  # reliable, which suits both kinds of subscriber
_TF_QOS = QoSProfile(depth=100)


class Outputs:
    """Publishes scenes. A message is built only while someone listens."""

    def __init__(self, node: Node, view_frame: str) -> None:
        self._ground_frame = GroundFrame(new, view_frame)
        self._tf = node.create_publisher(message_type("tf2_msgs/TFMessage"), "/tf", _TF_QOS)
        self._publishers = [
            (node.create_publisher(message_type(kind), f"~/{name}", _RESULTS_QOS), build)
            for name, (kind, build) in OUTPUTS.items()
        ]

    def publish(self, image_header: Any, rgb: Array, scene: Scene) -> None:
        """All outputs of one image."""
        header = output_header(new, image_header)
        self._tf.publish(self._ground_frame.message(header, scene.ground))
        for publisher, build in self._publishers:
            if publisher.get_subscription_count():
                publisher.publish(build(new, header, rgb, scene))
