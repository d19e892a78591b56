"""The first estimate of the ground, from the depth of road pixels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.geometry.ground import Ground, fit_ground
from traffic3d_core.perception.maps import Maps

_IS_PAVED = c.any_of(c.ROAD, c.SIDEWALK)
_MAX_DEPTH_M = 35.0
ASSUMED_HEIGHT_M = 1.6


@dataclass(frozen=True, eq=False)
class GroundEstimate:
    """A plane to work in, and what it rests on."""

    plane: Ground
    is_seen: bool
    """If not, the plane only assumes a level camera, and is never published."""
    is_measured: bool
    """Whether the height is the user's mount height."""

    @property
    def seen_plane(self) -> Ground | None:
        """The plane, if it was seen."""
        return self.plane if self.is_seen else None


def estimate_ground(maps: Maps) -> tuple[GroundEstimate, Maps]:
    """The ground, and the maps with their depth scaled to a known mount height."""
    mount_height_m = maps.camera.mount_height_m
    depth_m = maps.depth_m[::2, ::4]
    row, column = np.nonzero(_IS_PAVED.take(maps.labels[::2, ::4]) & (depth_m < _MAX_DEPTH_M))
    plane = fit_ground(maps.cell_rays(2 * row, 4 * column), depth_m[row, column])
    if plane is None:
        level = Ground.from_mounting(mount_height_m or ASSUMED_HEIGHT_M)
        return GroundEstimate(level, is_seen=False, is_measured=mount_height_m is not None), maps
    if mount_height_m is None:
        return GroundEstimate(plane, is_seen=True, is_measured=False), maps
    measured = GroundEstimate(Ground(plane.normal, mount_height_m), is_seen=True, is_measured=True)
    return measured, maps.scaled(mount_height_m / plane.height)
