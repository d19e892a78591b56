"""Subscriptions whose QoS follows the publishers.

No fixed choice works. Reliable never matches a best-effort camera, and best effort loses nearly every
large frame of a reliable one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy


class FollowingSubscription:
    """Asks for the most that every publisher offers. `update` must be called now and then."""

    def __init__(self, node: Node, message_type: Any, topic: str, callback: Callable[[Any], None]) -> None:
        self.topic = topic
        self._node, self._type, self._callback = node, message_type, callback
        self._subscription: Any = None

    def offers(self) -> list[QoSProfile]:
        """The QoS of each publisher."""
        return [info.qos_profile for info in self._node.get_publishers_info_by_topic(self.topic)]

    def update(self) -> None:
        """Subscribe, or subscribe again if the publishers have changed."""
        offers = self.offers()
        if self._subscription and not offers:
            return
        is_reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
        is_latched = bool(offers) and all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers)
        qos = QoSProfile(
            depth=1,
            reliability=ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE,
        )
        if not self._subscription or self._subscription.qos_profile != qos:
            self.close()
            self._subscription = self._node.create_subscription(self._type, self.topic, self._callback, qos)

    def close(self) -> None:
        """Unsubscribe, until the next `update`."""
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None
