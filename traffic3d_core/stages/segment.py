"""Stage 2: the network's maps of labels, depth and objects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.view import View
from traffic3d_core.runtime import layout
from traffic3d_core.stages.bonnet import find_bonnet

_MIN_CONTRAST = 3.0  # grey levels of deviation; less is a covered or blinded camera


@dataclass(frozen=True, eq=False)
class Maps:
    """What the network saw, in cells that tile the image of `camera`."""

    camera: Camera
    labels: Array
    logits: Array
    depth_m: Array
    objects: Array
    """The channels of runtime/layout.py. A model that gives labels only has none."""
    bonnet_row: Array
    """In each column of cells, the first row of our own vehicle; past the last row if it has none."""

    @classmethod
    def from_network(cls, outputs: Mapping[str, Array], camera: Camera) -> Maps:
        """From the network's outputs for one image."""
        labels, logits = outputs["labels"], outputs["logits"]
        if "objects" not in outputs:
            no_bonnet = np.full(labels.shape[1], len(labels))
            return cls(camera, labels, logits, np.full(labels.shape, np.nan, np.float32), np.zeros(0), no_bonnet)
        bonnet_row = find_bonnet(labels)
        is_bonnet = np.arange(len(labels))[:, None] >= bonnet_row
        elsewhere = (labels == c.BONNET) & ~is_bonnet  # it may be a vehicle that is very near, and must not be lost
        labels[elsewhere] = logits[: c.BONNET, elsewhere].argmax(axis=0)
        labels[is_bonnet] = c.UNLABELLED
        depth_m = np.exp(outputs["log_pixel_m"]) * np.float32(camera.fy)
        return cls(camera, labels, logits[: c.BONNET], depth_m, outputs["objects"], bonnet_row)

    @cached_property
    def cells(self) -> Camera:
        """The camera whose pixels are the cells of `labels` and `depth_m`."""
        return self.camera.resized(self.labels.shape[1], self.labels.shape[0])

    def cell_rays(self, row: Array, column: Array) -> Array:
        """The N×3 rays of cells."""
        return self.cells.rays(np.stack([column, row], axis=-1))

    def confidence(self, row: Array, column: Array) -> Array:
        """The probability of the label at each of these cells."""
        logits = self.logits[:, row, column]
        return 1 / np.exp(logits - logits.max(axis=0)).sum(axis=0)

    def scaled(self, factor: float) -> Maps:
        """With all depth multiplied by `factor`."""
        return replace(self, depth_m=self.depth_m * np.float32(factor))

    def emptied(self) -> Maps:
        """With nothing seen."""
        objects = self.objects.copy()
        objects[layout.HEAT : layout.HEAT + 1] = -30
        return replace(self, labels=np.full_like(self.labels, c.UNLABELLED), objects=objects)


def is_blank(rgb: Array) -> bool:
    """Whether a picture shows nothing. A network would still find a road in it."""
    sample = rgb[::8, ::8]
    return bool(cv2.meanStdDev(sample)[1].max() < _MIN_CONTRAST)


@dataclass(frozen=True, eq=False)
class SourcePictures:
    """The maps, brought back to the pixels of the user's image."""

    maps: Maps
    view: View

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
        return (
            self.view.coarse.to_source(self.maps.labels, c.UNLABELLED)
            if self.view.source.distortion
            else self.maps.labels
        )

    def labels(self) -> Array:
        """Train ids."""
        return self.view.to_source(self._labels, c.UNLABELLED)

    def depth(self) -> Array:
        """Metres along z."""
        depth = 1 / cv2.resize(1 / self.maps.depth_m, self._size)  # inverse depth is linear across a plane
        depth[self._labels == c.SKY] = np.inf
        depth[self._labels == c.UNLABELLED] = np.nan
        return self.view.to_source(depth, np.nan)
