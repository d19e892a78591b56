"""A scene's outputs that come from every pixel. Each is made when it is first asked for."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.outputs.obstacles import free_ground, obstacles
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
        known = labels != c.UNLABELLED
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

    def obstacles(self) -> Array:
        """None are given in the paper's geometry, which would put them in the wrong places."""
        return (
            obstacles(self.maps, self.seen.ground.seen_plane, self.seen.objects)
            if self.seen.is_metric
            else np.zeros((0, 3))
        )

    def free_ground(self) -> Array:
        """Points on the ground plane. A camera that cannot see clears nothing."""
        return free_ground(self.maps, self.seen.ground.seen_plane if self.seen.health == OK else None)
