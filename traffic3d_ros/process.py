"""How our nodes' processes begin and end."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import rclpy
from rclpy.signals import SignalHandlerOptions

from traffic3d_core.errors import Traffic3DError
from traffic3d_ros.transport import profile_variables


@contextmanager
def ros_process(name: str) -> Iterator[threading.Event]:
    """Start ROS, and give an event that SIGINT and SIGTERM set. Bad input ends the process with one line."""
    # rclpy's own handlers would shut the context down under a thread that is still publishing.
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    os.environ.update(profile_variables())
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield stop
    except (Traffic3DError, OSError) as error:
        sys.exit(f"{name}: {error}")
    finally:
        rclpy.shutdown()
