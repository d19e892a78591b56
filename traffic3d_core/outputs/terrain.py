"""The cells of a picture, measured against the ground plane."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.perception.maps import Maps

MAX_RANGE_M = 40.0
"""Of what a planner is told."""
NO_POINTS = np.zeros((0, 3)), np.zeros(0, np.uint8)


class Terrain:
    """The maps, and the plane that they are measured against."""

    def __init__(self, maps: Maps, plane: Ground) -> None:
        self.maps, self.plane = maps, plane

    @cached_property
    def rise(self) -> Array:
        """How much each cell's ray climbs in a metre of depth."""
        cells, (nx, ny, nz) = self.maps.cells, self.plane.normal
        x, y = (np.arange(cells.width) - cells.cx) / cells.fx, (np.arange(cells.height) - cells.cy) / cells.fy
        return (nx * x).astype(np.float32) + (ny * y + nz).astype(np.float32)[:, None]

    def plane_depths(self, rise: Array) -> Array:
        """Where rays meet the plane; well out of range for those that never do."""
        return self.plane.height / np.maximum(-rise, self.plane.height / (2 * MAX_RANGE_M))
