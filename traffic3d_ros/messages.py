"""rclpy's message classes, for the core's converters."""

from __future__ import annotations

import array
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np


@cache
def message_type(name: str) -> Any:
    """The class of a name such as `sensor_msgs/Image`."""
    package, *_, kind = name.split("/")
    return getattr(import_module(f"{package}.msg"), kind)


def new(type_name: str, /, **fields: Any) -> Any:
    """A message."""
    if isinstance(values := fields.get("data"), np.ndarray):  # rclpy would look at each item of any other sequence
        fields["data"] = array.array(values.dtype.char)
        fields["data"].frombytes(values.data.cast("B") if values.size else b"")
    return message_type(type_name)(**fields)
