"""The node's publishers."""

from __future__ import annotations

from dataclasses import replace

from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.serialization import serialize_message

from traffic3d_core.io.bags import types as bag_types
from traffic3d_core.io.messages.bulk import Bulk
from traffic3d_core.io.messages.camera import CameraFrame
from traffic3d_core.io.messages.outputs import OUTPUTS, GroundFrame, Result
from traffic3d_core.scene import Scene
from traffic3d_ros.messages import message_type, new
from traffic3d_ros.parameters import given_parameters

_RESULTS_DEPTH, _TF_DEPTH = 5, 100  # both reliable, which suits either kind of subscriber


class Outputs:
    """Publishes scenes. A message is built only while someone listens."""

    def __init__(self, node: Node, view_frame: str) -> None:
        self._node, self._ground_frame = node, GroundFrame(new, view_frame)
        self._tf = node.create_publisher(message_type("tf2_msgs/TFMessage"), "/tf", _TF_DEPTH)
        self._publishers = []
        bag_types.serialize(bag_types.new("traffic3d_ros/SceneGraph"))  # makes its code now, and not at the first frame
        for name, (kind, build) in OUTPUTS.items():
            # Only where asked for, or each topic would add three parameters to the list.
            prefix = f"qos_overrides.{node.resolve_topic_name(f'~/{name}')}.publisher."
            is_overridden = any(given.startswith(prefix) for given in given_parameters(node))
            options = QoSOverridingOptions.with_default_policies() if is_overridden else None
            publisher = node.create_publisher(
                message_type(kind), f"~/{name}", QoSProfile(depth=_RESULTS_DEPTH), qos_overriding_options=options
            )
            self._publishers.append((publisher, build, kind.startswith("traffic3d_ros/")))

    def publish(self, frame: CameraFrame, scene: Scene) -> None:
        """All outputs of one image."""
        result = Result(new, frame.header, frame.rgb, scene, frame.position)
        # rclpy's classes are several times slower than the bags'. Only our own types are sure to be alike.
        for_bags = replace(result, new=bag_types.new)
        self._tf.publish(self._ground_frame.message(result.header, result.scene.ground))
        for publisher, build, is_ours in self._publishers:
            if publisher.get_subscription_count() and (message := build(for_bags if is_ours else result)):
                if isinstance(message, Bulk):
                    message = message.expand(serialize_message(message.message))
                publisher.publish(bytes(bag_types.serialize(message)[1]) if is_ours else message)

    def destroy(self) -> None:
        """Take the topics away."""
        for publisher in (self._tf, *(publisher for publisher, *_ in self._publishers)):
            self._node.destroy_publisher(publisher)
