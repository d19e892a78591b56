"""PointCloud2."""

from __future__ import annotations

from typing import Any

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.classes import COLOURS
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.camera import as_bytes
from traffic3d_core.scene import Cloud

_DATATYPES = ("", "i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8")  # by PointField's numbers
_PACKED_COLOURS = (COLOURS @ np.array([1 << 16, 1 << 8, 1])).astype(np.uint32)


def xyz_message(new: New, header: Any, xyz: Array, **more: Array) -> Any:
    """Points, with further fields of four bytes each."""
    columns = dict(zip("xyz", xyz.astype(np.float32, copy=False).T, strict=True)) | more
    fields = [
        new(
            "sensor_msgs/PointField",
            name=name,
            offset=4 * index,
            datatype=_DATATYPES.index(column.dtype.str[1:]),
            count=1,
        )
        for index, (name, column) in enumerate(columns.items())
    ]
    return new(
        "sensor_msgs/PointCloud2",
        header=header,
        height=1,
        width=len(xyz),
        fields=fields,
        point_step=4 * len(fields),
        row_step=4 * len(fields) * len(xyz),
        data=as_bytes(np.column_stack([column.view(np.uint32) for column in columns.values()])),
        is_dense=True,
    )


def packed_colours(label: Array) -> Array:
    """For an `rgb` field."""
    return _PACKED_COLOURS[label].view(np.float32)


def points_message(new: New, header: Any, cloud: Cloud) -> Any:
    """The cloud. As in PCL, `rgb` is declared a float and holds the bits 0x00RRGGBB, and `label` is a uint32."""
    label, shape = cloud.label.astype(np.uint32), cloud.shape.astype(np.uint32)
    rgb = packed_colours(label)
    return xyz_message(new, header, cloud.xyz, rgb=rgb, label=label, instance=cloud.instance, shape=shape)


def _column(message: Any, name: str) -> Array:
    field = next((field for field in message.fields if field.name == name), None)
    if field is None or len(message.data) < message.height * message.width * message.point_step:
        raise Traffic3DError(f"a PointCloud2 lacks the field {name}, or some of its data")
    dtype = (">" if message.is_bigendian else "<") + _DATATYPES[field.datatype]
    strides = (message.row_step, message.point_step)
    return np.ndarray((message.height, message.width), dtype, message.data[field.offset :], strides=strides).ravel()


def xyz_from_message(message: Any) -> Array:
    """The N×3 points of any PointCloud2."""
    return np.column_stack([_column(message, axis) for axis in "xyz"])


def labels_from_message(message: Any) -> Array:
    """The `label` of each point of one of our own."""
    return _column(message, "label").astype(np.uint8)


def _no_features() -> Array:
    raise Traffic3DError("a PointCloud2 does not carry the graph features")


def cloud_from_message(message: Any) -> Cloud:
    """The cloud in one of our own messages."""
    return Cloud(
        xyz_from_message(message),
        labels_from_message(message),
        _column(message, "instance"),
        _no_features,
    )
