"""The node's publishers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.serialization import serialize_message

from traffic3d_core.io.bags import types as bag_types
from traffic3d_core.io.messages.bulk import Bulk
from traffic3d_core.io.messages.camera import CameraFrame
from traffic3d_core.io.messages.outputs import OUTPUTS, Output, Result, ground_frame_message
from traffic3d_core.scene import Scene
from traffic3d_ros.messages import message_type, new
from traffic3d_ros.parameters import given_parameters

_RESULTS_DEPTH, _TF_DEPTH = 5, 100  # both reliable, which suits either kind of subscriber


def publishable(output: Output, result: Any) -> Any:
    """An output as a message or as its bytes; or None, if there is none at these settings."""
    kind, _, build = output
    # rclpy's classes are several times slower than the bags', but only our own types are alike in every distribution.
    if kind.startswith("traffic3d_ros/"):
        message = build(replace(result, new=bag_types.new))
        return message and bytes(bag_types.serialize(message)[1])
    if isinstance(message := build(result), Bulk):
        return message.expand(serialize_message(message.message))
    return message


class Outputs:
    """Publishes scenes. A message is built only while someone listens."""

    def __init__(self, node: Node, view_frame: str) -> None:
        self._node, self._view_frame = node, view_frame
        self._tf = node.create_publisher(message_type("tf2_msgs/TFMessage"), "/tf", _TF_DEPTH)
        self._publishers = {}
        bag_types.serialize(bag_types.new("traffic3d_ros/SceneGraph"))  # makes its code now, and not at the first frame
        for name, (kind, *_) in OUTPUTS.items():
            # Only where asked for, or each topic would add three parameters to the list.
            prefix = f"qos_overrides.{node.resolve_topic_name(f'~/{name}')}.publisher."
            is_overridden = any(given.startswith(prefix) for given in given_parameters(node))
            options = QoSOverridingOptions.with_default_policies() if is_overridden else None
            self._publishers[name] = node.create_publisher(
                message_type(kind), f"~/{name}", QoSProfile(depth=_RESULTS_DEPTH), qos_overriding_options=options
            )

    def publish(self, frame: CameraFrame, scene: Scene) -> None:
        """All outputs of one image."""
        mount_pose = tuple(self._node.get_parameter("mount_pose").value or ())
        result = Result(new, frame.header, frame.rgb, scene, frame.position, mount_pose)
        self._tf.publish(ground_frame_message(result, self._view_frame))
        for name, publisher in self._publishers.items():
            if publisher.get_subscription_count() and (message := publishable(OUTPUTS[name], result)):
                publisher.publish(message)

    def destroy(self) -> None:
        """Take the topics away."""
        for publisher in (self._tf, *self._publishers.values()):
            self._node.destroy_publisher(publisher)
