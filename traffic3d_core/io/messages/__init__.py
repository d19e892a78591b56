"""Converters between values and ROS messages. They never import ROS: the caller passes a `New` that makes messages."""

from collections.abc import Callable
from typing import Any

New = Callable[..., Any]
"""`new("geometry_msgs/Point", x=1.0, y=2.0, z=3.0)` gives that message."""
