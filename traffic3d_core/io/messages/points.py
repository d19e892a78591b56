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

_UINT32, _FLOAT32 = 6, 7
# By PCL's convention `rgb` is declared a float and holds the bits 0x00RRGGBB, and `label` is a uint32.
_FIELDS = {
    "x": _FLOAT32,
    "y": _FLOAT32,
    "z": _FLOAT32,
    "rgb": _FLOAT32,
    "label": _UINT32,
    "instance": _UINT32,
    "shape": _UINT32,
}
_PACKED_COLOURS = (COLOURS @ np.array([1 << 16, 1 << 8, 1])).astype(np.uint32)
_POINT_BYTES = 4 * len(_FIELDS)


def points_message(new: New, header: Any, cloud: Cloud) -> Any:
    """The cloud, with the fields x, y, z, rgb, label, instance and shape."""
    words = np.column_stack(
        [cloud.xyz.view(np.uint32), _PACKED_COLOURS[cloud.label], cloud.label, cloud.instance, cloud.shape]
    )
    fields = [
        new("sensor_msgs/PointField", name=name, offset=4 * index, datatype=datatype, count=1)
        for index, (name, datatype) in enumerate(_FIELDS.items())
    ]
    return new(
        "sensor_msgs/PointCloud2",
        header=header,
        height=1,
        width=len(cloud),
        fields=fields,
        point_step=_POINT_BYTES,
        row_step=_POINT_BYTES * len(cloud),
        data=as_bytes(words),
        is_dense=True,
    )


def _no_features() -> Array:
    raise Traffic3DError("a PointCloud2 does not carry the graph features")


def cloud_from_message(message: Any) -> Cloud:
    """The cloud in one of our own messages."""
    words = np.frombuffer(message.data, np.uint32).reshape(-1, len(_FIELDS))
    return Cloud(words[:, :3].copy().view(np.float32), words[:, 4].astype(np.uint8), words[:, 5], _no_features)
