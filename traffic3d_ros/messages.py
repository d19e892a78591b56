"""rclpy's message classes, for the core's converters."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any


@cache
def message_type(name: str) -> Any:
    """The class of a name such as `sensor_msgs/Image`."""
    package, *_, kind = name.split("/")
    return getattr(import_module(f"{package}.msg"), kind)


def new(type_name: str, /, **fields: Any) -> Any:
    """A message."""
    return message_type(type_name)(**fields)
