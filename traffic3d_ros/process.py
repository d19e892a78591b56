"""How our nodes' processes begin and end."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import rclpy
from rclpy.signals import SignalHandlerOptions

from traffic3d_core.errors import Traffic3DError

_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_OTHER_TRANSPORT_VARIABLES = ("FASTDDS_BUILTIN_TRANSPORTS", "ROS_DISCOVERY_SERVER")


def make_room_for_images() -> None:
    """Use our Fast DDS profile, unless the user has set up the transport. Call this before ROS starts."""
    if not any(map(os.environ.get, _PROFILE_VARIABLES + _OTHER_TRANSPORT_VARIABLES)):
        is_local = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") in ("LOCALHOST", "OFF")
        is_local = (is_local and os.environ.get("ROS_DISTRO") != "humble") or os.environ.get(
            "ROS_LOCALHOST_ONLY"
        ) == "1"
        profile = Path(__file__).parent / "profiles" / ("localhost.xml" if is_local else "network.xml")
        os.environ.update(dict.fromkeys(_PROFILE_VARIABLES, str(profile)))


@contextmanager
def ros_process(name: str) -> Iterator[threading.Event]:
    """Start ROS, and give an event that SIGINT and SIGTERM set. Bad input ends the process with one line."""
    # rclpy's own handlers would shut the context down under a thread that is still publishing.
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    make_room_for_images()
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield stop
    except (Traffic3DError, OSError) as error:
        sys.exit(f"{name}: {error}")
    finally:
        rclpy.shutdown()
