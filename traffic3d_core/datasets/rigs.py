"""Single moments of a rig of cameras around a vehicle, with one LiDAR scan."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.io.images import read_image

_SPLITS = {"val": (True, False), "side": (True,), "along": (False,)}
_LEAST_SIDEWAYS = 0.5  # the sine of 30 degrees off the vehicle's axis


class _Mounted(msgspec.Struct):
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    base_from_camera: list[list[float]]


class _Rig(msgspec.Struct):
    cameras: dict[str, _Mounted]


def _points(scan: Path, base_from_camera: Array) -> Array:
    return (np.load(scan)[:, :3] - base_from_camera[:3, 3]) @ base_from_camera[:3, :3]


def rigs(root: Path, split: str) -> Iterator[Frame]:
    """`MOMENT/{rig.json,lidar.npy,CAMERA.jpg}`; or one moment."""
    if split not in _SPLITS:
        raise Traffic3DError(f"the rigs layout has the splits {', '.join(_SPLITS)}, and not {split}")
    for path in sorted([*root.glob("rig.json"), *root.glob("*/rig.json")]):
        for name, m in msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Rig).cameras.items():
            base_from_camera = np.array(m.base_from_camera)
            if (abs(base_from_camera[1, 2]) > _LEAST_SIDEWAYS) in _SPLITS[split]:
                yield Frame(
                    f"{path.parent.name}_{name}",
                    partial(read_image, path.with_name(f"{name}.jpg")),
                    Camera(m.width, m.height, m.fx, m.fy, m.cx, m.cy),
                    points=partial(_points, path.with_name("lidar.npy"), base_from_camera),
                )
