"""The cells of a picture, measured against the ground plane."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.perception.maps import Maps

MAX_RANGE_M = 40.0
"""Of what a planner is told."""
NO_POINTS = np.zeros((0, 3)), np.zeros(0, np.uint8)


class Terrain:
    """H×W arrays that obstacles and free ground share. Each is made when it is first asked for."""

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

    @cached_property
    def height_m(self) -> Array:
        """Over the plane, by each cell's own depth."""
        return self.rise * self.maps.depth_m + np.float32(self.plane.height)

    @cached_property
    def is_ours(self) -> Array:
        """Our own vehicle."""
        return np.arange(len(self.maps.labels))[:, None] >= self.maps.bonnet_row

    @cached_property
    def _top(self) -> int:
        """The first row that shows any ground."""
        return int(cv2.LUT(self.maps.labels, c.IS_GROUND.view(np.uint8)).any(axis=1).argmax())

    @cached_property
    def _best_other(self) -> Array:
        """The best logit of a class that is not the ground, nor our bonnet, which mirrors the road."""
        logits = self.maps.logits[:, self._top :]
        best = np.maximum(logits[c.BUILDING : c.TERRAIN].max(axis=0), logits[c.SKY : c.BONNET].max(axis=0))
        return np.maximum(best, logits[c.OBSTACLE]) if len(logits) > c.OBSTACLE else best

    def is_surely(self, surfaces: Sequence[int], margin: float) -> Array:
        """The cells that have one of these kinds of ground as their label, by this margin in the logits."""
        logits, is_sure = self.maps.logits[:, self._top :], np.zeros(self.maps.labels.shape, bool)
        ours, rival = np.full_like(self._best_other, -np.inf), self._best_other
        for label in (c.ROAD, c.SIDEWALK, c.TERRAIN):
            if label in surfaces:
                ours = np.maximum(ours, logits[label])
            else:
                rival = np.maximum(rival, logits[label])
        is_sure[self._top :] = (ours - rival > margin) & c.any_of(*surfaces).take(self.maps.labels[self._top :])
        return is_sure
