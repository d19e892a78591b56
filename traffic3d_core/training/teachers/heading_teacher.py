"""Headings for vehicles that have only a 2D box, and which of their "trucks" are vans.

Few frames have 3D labels, and a student that sees headings only there takes other cameras' cars from
behind for oncoming ones. A general model's features carry over much better. BDD100K and COCO call a van or a
pickup a truck, where KITTI and Cityscapes call it a car, and a student cannot learn both.
"""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn import functional as F

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations, Frame
from traffic3d_core.perception.detect import decode_heading
from traffic3d_core.training.supervision.object_targets import ray_headings
from traffic3d_core.training.teachers.teacher import normalised_pixels

_PATCHES = 7  # along each side of a crop
_MIN_HEIGHT_PX = 20
_RIDGE = 0.1
_MIN_CONFIDENCE = 0.3


def _is_clear(objects: Annotations) -> Array:
    return (
        c.IS_VEHICLE[objects.label]
        & (objects.box_2d[:, 3] - objects.box_2d[:, 1] >= _MIN_HEIGHT_PX)
        & (objects.occlusion < 2)
    )


class HeadingTeacher:
    """A ridge regression on a frozen vision transformer's view of each vehicle."""

    def __init__(self, encoder: str, device: torch.device) -> None:
        self._device = device
        self._encoder = timm.create_model(encoder, pretrained=True, dynamic_img_size=True)
        self._side = _PATCHES * self._encoder.patch_embed.patch_size[0]
        self._encoder.eval().to(device, torch.bfloat16)
        self.weights = torch.zeros(0)

    def fit(self, frames: Iterable[Frame]) -> None:
        """On frames that have 3D labels."""
        features, headings, labels = [], [], []
        for frame in frames:
            if frame.camera and frame.objects and len(known := frame.objects[_is_clear(frame.objects)]):
                features.append(self._features(frame.image(), known.box_2d))
                headings.append(ray_headings(known, frame.camera))
                labels.append(known.label)
        x, heading = torch.cat(features), torch.from_numpy(np.concatenate(headings))
        is_large = torch.from_numpy(np.concatenate(labels) != c.CAR).double()
        y = torch.stack([*(f(n * heading) for n in (1, 2) for f in (torch.cos, torch.sin)), is_large], dim=1)
        self.weights = x.T @ torch.linalg.solve(x @ x.T + _RIDGE * torch.eye(len(x)), y)

    @torch.no_grad()
    def _features(self, rgb: Array, box_2d: Array) -> Tensor:
        crops = []
        for x0, y0, x1, y1 in box_2d:
            side = round(1.1 * max(x1 - x0, y1 - y0))
            crops.append(
                normalised_pixels(
                    cv2.getRectSubPix(rgb, (side, side), ((x0 + x1) / 2, (y0 + y1) / 2)), self._side, self._side
                )
            )
        tokens = self._encoder.forward_features(torch.cat(crops).to(self._device)).float()
        grid = tokens[:, -(_PATCHES**2) :].unflatten(1, (_PATCHES, _PATCHES)).permute(0, 3, 1, 2)
        return (
            F.normalize(torch.cat([tokens[:, 0], F.adaptive_avg_pool2d(grid, (2, 3)).flatten(1)], dim=1)).double().cpu()
        )

    def __call__(self, rgb: Array, objects: Annotations) -> Array:
        """Rows of heading from the ray through the box's middle, and of how large a kind it is, from 0 for a car to 1.

        NaN where in doubt.
        """
        found, rows = np.full((len(objects), 2), np.nan), np.flatnonzero(_is_clear(objects))
        if len(rows):
            said = (self._features(rgb, objects.box_2d[rows]) @ self.weights).numpy()
            heading, confidence = decode_heading(said[:, :4])
            found[rows] = np.column_stack([np.where(confidence > _MIN_CONFIDENCE, heading, np.nan), said[:, 4]])
        return found
