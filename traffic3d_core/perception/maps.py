"""The image network's maps of labels, depth and objects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.models import layout
from traffic3d_core.perception.ego_mask import find_bonnet
from traffic3d_core.perception.tuning import Tuning


def logits_at(logits: Array, cell: Array) -> Array:
    """From C×H×W logits, in any order in memory, the …×C of the cells with these flat indices."""
    return logits.reshape(len(logits), -1).T[cell]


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
    free_margin: float = Tuning().free_margin
    """That of the model which gave the logits."""

    @classmethod
    def from_network(cls, outputs: Mapping[str, Array], camera: Camera, tuning: Tuning) -> Maps:
        """From the network's outputs for one image."""
        labels, logits = outputs["labels"], outputs["logits"]
        bonnet_row = np.full(labels.shape[1], len(labels))
        if "objects" not in outputs:
            unknown = np.full(labels.shape, np.nan, np.float32)
            return cls(camera, labels, logits, unknown, unknown, np.zeros(0), bonnet_row)
        if c.BONNET in labels.tobytes():
            top = (bonnet_row := find_bonnet(labels)).min()
            labels[top:][np.arange(top, len(labels))[:, None] >= bonnet_row] = c.UNLABELLED
            elsewhere = (labels.ravel() == c.BONNET).nonzero()[0]  # it may be a near vehicle
            labels.put(elsewhere, logits_at(logits[: c.BONNET], elsewhere).argmax(axis=1))
        if len(logits) > c.OBSTACLE and tuning.obstacle_margin:
            best = np.maximum(np.maximum(logits[c.ROAD], logits[c.SIDEWALK]), logits[c.TERRAIN])
            labels[c.IS_GROUND.take(labels) & (logits[c.OBSTACLE] + tuning.obstacle_margin > best)] = c.OBSTACLE
        depth_m = np.exp(outputs["log_pixel_m"]) * np.float32(camera.fy)
        if "log_depth_error" in outputs:  # the network's own is of its training frames, and misses a scale that is off
            own = np.exp(2 * outputs["log_depth_error"])
            error = cv2.resize(np.sqrt(own + np.float32(tuning.depth_error**2)), labels.shape[::-1])
        else:
            error = np.full(labels.shape, tuning.depth_error, np.float32)
        return cls(camera, labels, logits, depth_m, error, outputs["objects"], bonnet_row, 1.0, tuning.free_margin)

    @cached_property
    def cells(self) -> Camera:
        """The camera whose pixels are the cells of `labels` and `depth_m`."""
        return self.camera.resized(self.labels.shape[1], self.labels.shape[0])

    def cell_rays(self, row: Array, column: Array) -> Array:
        """The N×3 rays of cells."""
        cells, rays = self.cells, np.ones((3, *np.shape(row)))
        rays[0], rays[1] = (column - cells.cx) / cells.fx, (row - cells.cy) / cells.fy
        return rays.T

    def confidence(self, row: Array, column: Array) -> Array:
        """The probability of the label at each of these cells."""
        logits = logits_at(self.logits, row * self.labels.shape[1] + column).T.copy()
        return 1 / np.exp(logits - logits.max(axis=0)).sum(axis=0)

    def scaled(self, factor: float) -> Maps:
        """With all depth multiplied by `factor`."""
        return replace(self, depth_m=self.depth_m * np.float32(factor), scale=self.scale * factor)

    def without(self, is_hidden: Array) -> Maps:
        """With no label and no detection in these cells."""
        objects, step = self.objects.copy(), layout.OBJECT_CELL_PX // layout.CELL_PX
        if objects.size:
            objects[layout.HEAT, is_hidden[::step, ::step]] = -30
        return replace(self, labels=np.where(is_hidden, np.uint8(c.UNLABELLED), self.labels), objects=objects)
