"""Subscriptions whose QoS follows the publishers.

No fixed choice works. Reliable never matches a best-effort camera, and best effort loses nearly every
large frame of a reliable one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from traffic3d_core.errors import Traffic3DError
from traffic3d_ros.messages import message_type
from traffic3d_ros.parameters import given_parameters

_POLICIES: dict[str, dict[str, Any]] = {
    "reliability": {"reliable": ReliabilityPolicy.RELIABLE, "best_effort": ReliabilityPolicy.BEST_EFFORT},
    "durability": {"transient_local": DurabilityPolicy.TRANSIENT_LOCAL, "volatile": DurabilityPolicy.VOLATILE},
}
"""For each, the stronger choice first. A subscriber that asks for it does not match a publisher of the weaker."""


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

    def __init__(self, node: Node, kind: str, topic: str, callback: Callable[[Any], None], depth: int = 1) -> None:
        self.topic = topic
        self.is_offered = False
        self.mismatch = ""
        """Why a publisher on the topic cannot be heard."""
        self._node, self._kind, self._callback = node, kind, callback
        self._chosen = {"depth": depth} | qos_overrides(node, topic)
        self._subscription: Any = None

    def update(self) -> None:
        """Subscribe, or subscribe again if the publishers have changed."""
        found = self._node.get_publishers_info_by_topic(self.topic)
        offers = [each.qos_profile for each in found if each.topic_type.replace("/msg/", "/") == self._kind]
        self.is_offered = bool(offers)
        self.mismatch = f"{self.topic} is a {found[0].topic_type}, not a {self._kind}" if found and not offers else ""
        if self._subscription and not offers:
            return
        wanted = {}
        for policy, choices in _POLICIES.items():
            (strong_name, strong), (weak_name, weak) = choices.items()
            is_strong = all(getattr(offer, policy) == strong for offer in offers)
            wanted[policy] = strong if is_strong and (offers or policy == "reliability") else weak
            if self._chosen.get(policy) == strong and not is_strong:
                asked = f"its {policy} is {weak_name}, and qos_overrides asks for {strong_name}"
                self.mismatch = f"incompatible QoS on {self.topic}: {asked}"
        qos = QoSProfile(**wanted | self._chosen)
        if not self._subscription or self._subscription.qos_profile != qos:
            self.close()
            self._subscription = self._node.create_subscription(
                message_type(self._kind), self.topic, self._callback, qos
            )

    def close(self) -> None:
        """Unsubscribe, until the next `update`."""
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None
