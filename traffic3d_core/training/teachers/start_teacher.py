"""Self-training: the model that a run starts from labels its frames, far faster than the general models do."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.config import PipelineConfig
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.inference.manifest import read_manifest
from traffic3d_core.pipeline import Pipeline
from traffic3d_core.training.teachers.pixels import sure_labels

_SCORE_POWER = 0.4  # brings the score of a box that is nearly always right to the detector's level of trust


class StartTeacher:
    """Its slowest operating point, on one thread."""

    def __init__(self, model: Path) -> None:
        *_, slowest = read_manifest(model).architecture.exits_by_name
        self._pipeline = Pipeline(PipelineConfig(model=model, operating_point=slowest, device="cpu", threads=1))  # type: ignore[arg-type]

    def __call__(self, rgb: Array, camera: Camera) -> tuple[Array, Array, Array]:
        """Labels and depth, as the dense teacher gives them; and boxes, as the box teacher does."""
        seen = self._pipeline.look(rgb, camera)
        maps, found = seen.maps, seen.objects
        labels = sure_labels(torch.from_numpy(maps.logits)[None], [2 * side for side in maps.labels.shape])[0]
        labels[labels == c.OBSTACLE] = c.UNLABELLED  # it would teach its own false alarms
        log_pixel_m = np.log(maps.depth_m / (maps.scale * camera.fy)).astype(np.float16)
        boxes = np.column_stack([found.label, found.score**_SCORE_POWER, seen.view.boxes_to_source(found.box_2d)])
        return labels, log_pixel_m, boxes
