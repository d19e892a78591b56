"""What the world needs of one camera's frame. It is small enough to send to another process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.outputs.dense import SourcePictures
from traffic3d_core.perception.maps import Maps
from traffic3d_core.scene import Motions, Primitives, Scene

_IS_STATIC = c.any_of(*range(c.SKY), c.OBSTACLE)
_NOT_METRIC = "the world needs metric scenes, and not the paper's geometry"
_BEARING_CELLS = 2.5  # free ground is given for every other column of cells
_MAP_RANGE_M, _MAX_DEPTH_STEP = 25.0, 1.25


class Surfaces(NamedTuple):
    """Points of the static scene."""

    xyz: Array
    label: Array
    error_m: Array
    """The standard deviation of each one's depth."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """Positions are in the camera's optical frame, and pixels are the slopes x/z and y/z of their rays."""

    time_s: float
    health: str
    ground: Ground
    odom_from_camera: Array | None
    is_pose_measured: bool
    view: Array
    """The picture's own 2D box."""
    users: Primitives
    motions: Motions | None
    free: Array
    """For each bearing in the ground frame: its slope y/x, and the x at which free ground begins and ends.

    The ground between two neighbouring rows is free. A row of zeros stands for bearings that have none.
    """
    obstacles: Array
    obstacle_labels: Array
    surfaces: Callable[[], Surfaces]
    """Made on demand, since the map takes only some frames."""

    @classmethod
    def of(cls, scene: Scene) -> Evidence:
        """From a `Stream`'s scene."""
        if not isinstance(scene.pictures, SourcePictures):
            raise Traffic3DError(_NOT_METRIC)
        return cls.of_pictures(scene.pictures)

    @classmethod
    def of_pictures(cls, pictures: SourcePictures) -> Evidence:
        """From an observation's outputs alone, which spares the static scene and the cloud."""
        if not (seen := pictures.seen).is_metric:
            raise Traffic3DError(_NOT_METRIC)
        if seen.frame.time_s is None or not np.isfinite(seen.frame.time_s):
            raise Traffic3DError("the world needs scenes that have a time: make them with a Stream")
        slopes = seen.view.camera.rays(seen.objects.box_2d.reshape(-1, 2, 2))[..., :2].reshape(-1, 4)
        return cls(
            seen.frame.time_s,
            seen.health,
            seen.ground.plane,
            seen.frame.odom_from_camera,
            seen.is_pose_measured,
            view_box(seen.view.source, seen.view.camera),
            replace(seen.objects, box_2d=slopes),
            seen.motions,
            free_bearings(seen.ground.plane.to_ground(pictures.free_ground[0]), _BEARING_CELLS / seen.maps.cells.fx),
            pictures.obstacles[0],
            pictures.obstacles[1],
            partial(_surfaces, seen.maps),
        )


@lru_cache(maxsize=32)
def view_box(*cameras: Camera) -> Array:
    """The 2D box that all these cameras cover, as the slopes of rays."""
    found = []
    for camera in cameras:
        middles = [(0, camera.cy), (camera.cx, 0), (camera.width - 1, camera.cy), (camera.cx, camera.height - 1)]
        found.append(camera.rays(np.array(middles, np.float64))[range(4), (0, 1, 0, 1)])
    return np.concatenate([np.max(found, axis=0)[:2], np.min(found, axis=0)[2:]])


def free_bearings(xyz: Array, max_step: float) -> Array:
    """`Evidence.free`, from the points of a scene's free ground in its ground frame. They lie along bearings."""
    if not len(xyz):
        return np.zeros((0, 3))
    order = np.argsort(slope := xyz[:, 1] / xyz[:, 0])
    first = np.flatnonzero(np.diff(slope[order], prepend=-np.inf) > 1e-6)
    slope, ahead_m = slope[order[first]], xyz[order, 0]
    rows = np.column_stack([slope, np.minimum.reduceat(ahead_m, first), np.maximum.reduceat(ahead_m, first)])
    return np.insert(rows, np.flatnonzero(np.diff(slope) > max_step) + 1, 0, axis=0)


def _surfaces(maps: Maps) -> Surfaces:
    """Every other cell. Those at a step in depth would float between the near thing and the far one."""
    near, far = (change(maps.depth_m, None)[::2, ::2] for change in (cv2.erode, cv2.dilate))
    is_static = cv2.erode(_IS_STATIC.take(maps.labels).view(np.uint8), None)[::2, ::2].view(bool)
    row, column = (2 * at for at in np.nonzero(is_static & (far < _MAP_RANGE_M) & (far < _MAX_DEPTH_STEP * near)))
    depth_m = maps.depth_m[row, column]
    xyz = maps.cell_rays(row, column) * depth_m[:, None]
    return Surfaces(xyz, maps.labels[row, column], maps.depth_error[row, column] * depth_m)
