"""A scene's outputs that come from every pixel. Each is made when it is first asked for."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.outputs.free_ground import free_ground
from traffic3d_core.outputs.obstacles import obstacles
from traffic3d_core.outputs.terrain import NO_POINTS, Terrain
from traffic3d_core.perception.health import OK
from traffic3d_core.perception.observation import Observation


class SourcePictures:
    """An observation's maps, brought back to the pixels of the user's image."""

    def __init__(self, seen: Observation) -> None:
        self.seen, self.maps, self.view = seen, seen.maps, seen.view

    @property
    def _size(self) -> tuple[int, int]:
        """Blending beyond the view's resolution, or the source's, would add no detail."""
        return min(((camera.width, camera.height) for camera in (self.view.camera, self.view.source)), key=np.prod)

    @cached_property
    def _labels(self) -> Array:
        """The best class of the interpolated logits, which has smoother borders than the cells have."""
        labels = cv2.resize(self.maps.labels, self._size, interpolation=cv2.INTER_NEAREST_EXACT)
        known = labels < len(c.NAMES)  # a thing of no known class may rest on more than the logits
        best = np.full(labels.shape, -np.inf, np.float32)
        for label in np.flatnonzero(np.bincount(self.maps.labels.ravel())[: len(c.NAMES)]):
            logit = cv2.resize(self.maps.logits[label], self._size)
            np.copyto(labels, np.uint8(label), where=(logit > best) & known)
            np.maximum(best, logit, out=best)
        return labels

    def coarse_labels(self) -> Array:
        """Train ids that cover the image at a lower resolution: quick, and enough to draw."""
        labels = self.maps.labels
        return self.view.coarse.to_source(labels, c.UNLABELLED) if self.view.source.distortion else labels

    def labels(self) -> Array:
        """Train ids."""
        return self.view.to_source(self._labels, c.UNLABELLED)

    def depth(self) -> Array:
        """Metres along z."""
        depth = 1 / cv2.resize(1 / self.maps.depth_m, self._size)  # inverse depth is linear across a plane
        depth[self._labels == c.SKY] = np.inf
        depth[self._labels == c.UNLABELLED] = np.nan
        return self.view.to_source(depth, np.nan)

    @cached_property
    def _terrain(self) -> Terrain:
        return Terrain(self.maps, self.seen.ground.plane)

    @cached_property
    def obstacles(self) -> tuple[Array, Array]:
        """Points and their labels. None are given in the paper's geometry, which would put them in the wrong places."""
        seen = self.seen
        return obstacles(self._terrain, seen.ground.is_seen, seen.objects) if seen.is_metric else NO_POINTS

    @cached_property
    def free_ground(self) -> tuple[Array, Array]:
        """Points and their labels. A camera that cannot see clears nothing."""
        if not self.seen.ground.is_seen or self.seen.health != OK:
            return NO_POINTS
        return free_ground(self._terrain, self.seen.config.drivable_labels, self.obstacles[0])
