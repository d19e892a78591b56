"""The cells of a picture, measured against the ground."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.perception.maps import Maps

MAX_RANGE_M = 40.0
"""Of what a planner is told."""
NO_POINTS = np.zeros((0, 3)), np.zeros(0, np.uint8)
_IS_PAVED = c.any_of(c.ROAD, c.SIDEWALK)
_BANDS_PER_M, _LEAST_CELLS, _MOST_ERROR = 70, 4, 0.5  # bands are even in the plane's inverse depth
_DEPTHS_M = np.geomspace(0.02, 2 * MAX_RANGE_M, 100)


class Terrain:
    """The maps, and the ground in them: a plane, and how the road ahead bends away from it."""

    def __init__(self, maps: Maps, plane: Ground) -> None:
        self.maps, self.plane = maps, plane

    @cached_property
    def rise(self) -> Array:
        """How much each cell's ray climbs in a metre of depth."""
        cells, (nx, ny, nz) = self.maps.cells, self.plane.normal
        x, y = (np.arange(cells.width) - cells.cx) / cells.fx, (np.arange(cells.height) - cells.cy) / cells.fy
        return (nx * x).astype(np.float32) + (ny * y + nz).astype(np.float32)[:, None]

    @cached_property
    def _profile(self) -> tuple[Array, Array]:
        """Depths along the road, and its height over the plane at each: as near to 0 as the depth's error allows."""
        maps, height_m = self.maps, self.plane.height
        is_paved = _IS_PAVED.take(maps.labels[::2, ::4])
        rise, depth_m, error = (each[::2, ::4][is_paved] for each in (self.rise, maps.depth_m, maps.depth_error))
        band = np.floor((rise - rise.min(initial=0)) * _BANDS_PER_M / height_m).astype(np.int64)
        counts = np.bincount(band)
        if not (is_known := counts >= _LEAST_CELLS).any():
            return np.zeros(1), np.zeros(1)
        rise, inverse, error = (
            np.bincount(band, each)[is_known] / counts[is_known] for each in (rise, 1 / depth_m, error)
        )
        error = np.minimum(error, _MOST_ERROR)
        depth_m = 1 / np.clip(-rise / height_m, inverse * (1 - error), inverse * (1 + error))
        return np.maximum.accumulate(depth_m), height_m + rise * depth_m

    def ground_heights(self, depth_m: Array) -> Array:
        """Of the ground over the plane, at these depths. It bends over a crest, and through a dip."""
        return np.interp(depth_m, *self._profile)

    def heights(self, rise: Array, depth_m: Array) -> Array:
        """Over the ground, of the points at these depths on rays."""
        return self.plane.height + rise * depth_m - self.ground_heights(depth_m)

    def ground_depths(self, rise: Array) -> Array:
        """Where rays meet the ground; well out of range for those that never do."""
        rises = np.maximum.accumulate((self.ground_heights(_DEPTHS_M) - self.plane.height) / _DEPTHS_M)
        return 1 / np.interp(rise, rises, 1 / _DEPTHS_M)
