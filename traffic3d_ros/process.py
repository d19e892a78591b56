"""How our nodes' processes begin and end."""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from rclpy.waitable import Waitable

from traffic3d_core.errors import Traffic3DError
from traffic3d_ros.transport import profile_variables

_EVENT_PERIOD_S = 1.0


@contextmanager
def ros_process(name: str) -> Iterator[threading.Event]:
    """Start ROS, and give an event that SIGINT and SIGTERM set. Bad input ends the process with one line."""
    # rclpy's own handlers would shut the context down under a thread that is still publishing.
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    os.environ.update(profile_variables())
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:  # a bad argument or parameter file
        sys.exit(f"{name}: {' '.join(str(error).partition(', at /')[0].split())}")
    gc.freeze()  # or a full collection would walk every imported module, and hold a frame up
    try:
        yield stop
    except (Traffic3DError, OSError) as error:
        sys.exit(f"{name}: {error}")
    finally:
        rclpy.shutdown()


class _Executor(SingleThreadedExecutor):
    """rclpy lists all that it waits for before each message. Most of that is QoS events, which can wait a second."""

    takes_events = True

    def can_execute(self, entity: Any) -> bool:
        return (self.takes_events or not isinstance(entity, Waitable)) and super().can_execute(entity)


def spin(node: Node, stop: threading.Event) -> None:
    """Until `stop` is set. The node must have a timer, which bounds each wait."""
    executor, events_s = _Executor(), 0.0
    executor.add_node(node)
    while not stop.is_set():
        executor.takes_events = (now_s := time.monotonic()) - events_s > _EVENT_PERIOD_S
        events_s = now_s if executor.takes_events else events_s
        try:
            executor.spin_once()
        except Exception:  # one message that rclpy cannot convert must not end the node
            node.get_logger().error(traceback.format_exc(limit=-1), throttle_duration_sec=1)
