"""Message types for bags: ROS 2's and ours, as rosbags classes."""

from __future__ import annotations

import array
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from traffic3d_core.io.messages.bulk import Bulk

_CORE = Path(__file__).resolve().parents[2]
_DEFINITIONS = _CORE / "msg" if (_CORE / "msg").is_dir() else _CORE.parent / "msg"  # installed, or in a checkout
_OTHERS = {  # images in other packages' types
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header\nint32 width\nint32 height\n"
    "string encoding\nuint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
    **dict.fromkeys(
        ("foxglove_msgs/msg/CompressedVideo", "foxglove_msgs/msg/CompressedImage"),
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
    ),
}


@cache
def typestore() -> Typestore:
    """Jazzy's types, ours, those of vision_msgs that we write, and others that hold images."""
    store = get_typestore(Stores.ROS2_JAZZY)
    texts = dict(_OTHERS)
    for package, folder in (("traffic3d_ros", _DEFINITIONS), ("vision_msgs", _DEFINITIONS / "vision_msgs")):
        texts |= {f"{package}/msg/{path.stem}": path.read_text() for path in sorted(folder.glob("*.msg"))}
    store.register({name: kind for name, text in texts.items() for kind in get_types_from_msg(text, name).values()})
    return store


def full_name(kind: str) -> str:
    """`sensor_msgs/Image` as `sensor_msgs/msg/Image`."""
    return kind if "/msg/" in kind else kind.replace("/", "/msg/")


def _default(description: Any) -> Any:
    node, detail = description
    if node == Nodetype.BASE:
        return {"string": "", "bool": False}.get(detail[0], 0)
    if node == Nodetype.NAME:
        return new(detail)
    (item_node, item), length = detail
    return np.zeros(length if node == Nodetype.ARRAY else 0, item[0]) if item_node == Nodetype.BASE else []


@cache
def _blueprint(kind: str) -> tuple[Callable[..., Any], dict[str, np.dtype[Any]]]:
    """A constructor with every field's default, and the fields that must be arrays."""
    defaults = {name: _default(description) for name, description in typestore().fielddefs[full_name(kind)][1]}
    arrays = {name: value.dtype for name, value in defaults.items() if isinstance(value, np.ndarray)}
    return partial(typestore().types[full_name(kind)], **defaults), arrays


def new(kind: str, /, **fields: Any) -> Any:
    """A message, from the same arguments that rclpy's class takes."""
    construct, arrays = _blueprint(kind)
    for name, dtype in arrays.items():
        if isinstance(fields.get(name), list | array.array):
            fields[name] = np.asarray(fields[name], dtype)
    return construct(**fields)


def serialize(message: Any) -> tuple[str, memoryview]:
    """A message's type and its CDR bytes."""
    if isinstance(message, Bulk):
        kind, data = serialize(message.message)
        return kind, memoryview(message.expand(bytes(data)))
    return message.__msgtype__, typestore().serialize_cdr(message, message.__msgtype__)
