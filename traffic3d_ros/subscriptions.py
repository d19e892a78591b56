"""Subscriptions whose QoS follows the publishers.

No fixed choice works. Reliable never matches a best-effort camera, and best effort loses nearly every
large frame of a reliable one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.types import full_name, typestore
from traffic3d_core.io.messages.image_stream import IMAGE_TYPES
from traffic3d_ros.messages import message_type, new
from traffic3d_ros.parameters import given_parameters

_IMAGE = "sensor_msgs/Image"
_POLICIES: dict[str, dict[str, Any]] = {
    "reliability": {"reliable": ReliabilityPolicy.RELIABLE, "best_effort": ReliabilityPolicy.BEST_EFFORT},
    "durability": {"transient_local": DurabilityPolicy.TRANSIENT_LOCAL, "volatile": DurabilityPolicy.VOLATILE},
}
"""For each, the stronger choice first. A subscriber that asks for it does not match a publisher of the weaker."""


def _image(data: bytes) -> Any:
    """With its pixels left where they are. rclpy would copy them twice, even for a frame that is then dropped."""
    image: Any = typestore().deserialize_cdr(data, full_name(_IMAGE))
    stamp = new("builtin_interfaces/Time", sec=image.header.stamp.sec, nanosec=image.header.stamp.nanosec)
    image.header = new("std_msgs/Header", stamp=stamp, frame_id=image.header.frame_id)
    return image


def qos_overrides(node: Node, topic: str) -> dict[str, Any]:
    """What ROS's usual parameters, such as `qos_overrides./image.subscription.reliability`, choose for a topic."""
    prefix, chosen = f"qos_overrides.{topic}.subscription.", {}
    for name, value in given_parameters(node).items():
        if (policy := name.removeprefix(prefix)) == name or (policy, value) == ("history", "keep_last"):
            continue
        if policy == "depth" and isinstance(value, int) and value > 0:
            chosen[policy] = value
        elif str(value) in _POLICIES.get(policy, ()):
            chosen[policy] = _POLICIES[policy][value]
        else:
            choices = "; ".join(f"{key} {' or '.join(values)}" for key, values in _POLICIES.items())
            raise Traffic3DError(f"{name} cannot be {value!r}. There are: {choices}; and a depth")
    return chosen


class FollowingSubscription:
    """Asks for the most that every publisher offers, unless overridden. `update` must be called now and then."""

    def __init__(
        self, node: Node, kinds: Sequence[str], topic: str, callback: Callable[[Any], None], depth: int = 1
    ) -> None:
        """It takes whichever of these types is offered, and until then the first."""
        self.topic = topic
        self.is_offered = False
        self.mismatch = ""
        """Why a publisher on the topic cannot be heard."""
        self._node, self._kinds, self._callback = node, kinds, callback
        self._depth, self._chosen = depth, qos_overrides(node, topic)
        self._subscription: Any = None

    def update(self, is_eager: bool = True) -> None:
        """Subscribe, or subscribe again if the publishers have changed. Unless `is_eager`, only once there is one."""
        found = self._node.get_publishers_info_by_topic(self.topic)
        types = [each.topic_type.replace("/msg/", "/") for each in found]
        kind = next((kind for kind in self._kinds if kind in types), self._kinds[0])
        offers = [each.qos_profile for each, offered in zip(found, types, strict=True) if offered == kind]
        self.mismatch = f"{self.topic} is a {found[0].topic_type}, not a {kind}" if found and not offers else ""
        self.is_offered = bool(offers)
        if not offers and (self._subscription or self.mismatch or not is_eager):
            return
        try:
            message_class = message_type(kind)
        except (ImportError, AttributeError):
            self.mismatch = f"{self.topic} is a {kind}: install the package {kind.partition('/')[0]}"
            return
        wanted = {}
        for policy, choices in _POLICIES.items():
            (strong_name, strong), (weak_name, weak) = choices.items()
            is_strong = all(getattr(offer, policy) == strong for offer in offers)
            wanted[policy] = strong if is_strong and (offers or policy == "reliability") else weak
            if self._chosen.get(policy) == strong and not is_strong:
                asked = f"its {policy} is {weak_name}, and qos_overrides asks for {strong_name}"
                self.mismatch = f"incompatible QoS on {self.topic}: {asked}"
        # A video's packets are small, and each is needed for those after it.
        depth = max(self._depth, 30) if kind in IMAGE_TYPES[1:] else self._depth
        qos = QoSProfile(**wanted | {"depth": depth} | self._chosen)
        held = self._subscription
        if not held or (held.msg_type, held.qos_profile) != (message_class, qos):
            self.close()
            is_raw = kind == _IMAGE
            callback = (lambda data: self._callback(_image(data))) if is_raw else self._callback
            self._subscription = self._node.create_subscription(message_class, self.topic, callback, qos, raw=is_raw)

    def close(self) -> None:
        """Unsubscribe, until the next `update`."""
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None
