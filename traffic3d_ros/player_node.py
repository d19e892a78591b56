"""Plays any bag that `traffic3d run` reads, with /clock. `pipeline.launch.py bag:=PATH` starts it."""

from __future__ import annotations

import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from traffic3d_core.config import check_settings, setting
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.reader import Bag
from traffic3d_core.io.messages.transforms import time_message
from traffic3d_ros.messages import message_type, new
from traffic3d_ros.parameters import declare
from traffic3d_ros.process import ros_process

_QOS = QoSProfile(depth=10)
_LATCHED_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_MATCHING_S = 0.5  # a subscriber learns of a match a little after the publisher does


@dataclass(frozen=True)
class PlayerSettings:
    """The player's parameters."""

    bag: Path | None = setting(None, "The bag to play.")
    rate: float = setting(1.0, "How many times faster than it was recorded.", (0.001, 1000))
    wait_for: str = setting("", "Topics, with commas between. Start when each has a subscriber, and lose no frame.")

    def __post_init__(self) -> None:
        check_settings(self)


def play(node: Node, bag: Bag, settings: PlayerSettings, stop: threading.Event) -> None:
    """Publish each message at its time. Topics whose type is not installed are left out."""
    publishers: dict[str, Any] = {}
    for name, topic in bag.topics.items():
        with suppress(ImportError, AttributeError):
            qos = _LATCHED_QOS if name == "/tf_static" else _QOS
            publishers[name] = node.create_publisher(message_type(topic.kind), "/" + name.lstrip("/"), qos)
    if left_out := sorted(set(bag.topics) - set(publishers)):
        node.get_logger().warning(f"not playing topics whose type is not installed: {', '.join(left_out)}")
    publishers.pop("/clock", None)
    clock = node.create_publisher(message_type("rosgraph_msgs/Clock"), "/clock", _QOS)
    names = {name.strip().lstrip("/") for name in settings.wait_for.split(",")}
    awaited = [publisher for name, publisher in publishers.items() if name.lstrip("/") in names]
    while not all(publisher.get_subscription_count() for publisher in awaited) and not stop.wait(0.05):
        pass
    started_s, first_ns = time.monotonic() + _MATCHING_S, None
    for record in bag.records(publishers):
        first_ns = record.time_ns if first_ns is None else first_ns
        if stop.wait(started_s + (record.time_ns - first_ns) / 1e9 / settings.rate - time.monotonic()):
            return
        clock.publish(new("rosgraph_msgs/Clock", clock=time_message(new, record.time_ns)))
        try:
            publishers[record.topic].publish(bag.as_cdr(record))
        except Traffic3DError as error:
            node.get_logger().warning(str(error), once=True)
    for publisher in awaited:
        publisher.wait_for_all_acked(Duration(seconds=5))
    node.get_logger().info(f"played {bag.path}. {bag.damage}")


def main() -> None:
    """Play once."""
    with ros_process("player_node") as stop:
        node = Node("traffic3d_player")
        (settings,) = declare(node, PlayerSettings)
        if settings.bag is None:
            sys.exit("player_node: set the parameter bag")
        with Bag(settings.bag) as bag:
            play(node, bag, settings, stop)


if __name__ == "__main__":
    main()
