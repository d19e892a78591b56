"""The image network's maps of labels, depth and objects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.models import layout
from traffic3d_core.perception.ego_mask import find_bonnet
from traffic3d_core.perception.tuning import Tuning


@dataclass(frozen=True, eq=False)
class Maps:
    """What the network saw, in cells that tile the image of `camera`."""

    camera: Camera
    labels: Array
    logits: Array
    depth_m: Array
    depth_error: Array
    """The standard deviation of each cell's depth, as a share of it."""
    objects: Array
    """The channels of models/layout.py. A model that gives labels only has none."""
    bonnet_row: Array
    """In each column of cells, the first row of our own vehicle; past the last row if it has none."""
    scale: float = 1.0
    """The factor by which the network's depth has been multiplied."""

    @classmethod
    def from_network(cls, outputs: Mapping[str, Array], camera: Camera, tuning: Tuning) -> Maps:
        """From the network's outputs for one image."""
        labels, logits = outputs["labels"], outputs["logits"]
        error = np.full(labels.shape, tuning.depth_error, np.float32)
        if "objects" not in outputs:
            return cls(
                camera, labels, logits, np.nan * error, error, np.zeros(0), np.full(labels.shape[1], len(labels))
            )
        bonnet_row = find_bonnet(labels)
        is_bonnet = np.arange(len(labels))[:, None] >= bonnet_row
        elsewhere = (labels == c.BONNET) & ~is_bonnet  # it may be a vehicle that is very near, and must not be lost
        labels[elsewhere] = logits[: c.BONNET, elsewhere].argmax(axis=0)
        labels[is_bonnet] = c.UNLABELLED
        depth_m = np.exp(outputs["log_pixel_m"]) * np.float32(camera.fy)
        return cls(camera, labels, logits[: c.BONNET], depth_m, error, outputs["objects"], bonnet_row)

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
        return replace(self, depth_m=self.depth_m * np.float32(factor), scale=self.scale * factor)

    def emptied(self) -> Maps:
        """With nothing seen."""
        objects = self.objects.copy()
        objects[layout.HEAT : layout.HEAT + 1] = -30
        return replace(self, labels=np.full_like(self.labels, c.UNLABELLED), objects=objects)
