"""2D boxes for frames that have none."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.training.precision import autocast
from traffic3d_core.training.teachers.pixels import normalised, resized

_COCO = {1: c.PERSON, 2: c.BICYCLE, 3: c.CAR, 4: c.MOTORCYCLE, 6: c.BUS, 7: c.TRAIN, 8: c.TRUCK}
_PIXELS = 600_000


def detector_picture(rgb: Array) -> Tensor:
    """At the size that the detector takes."""
    scale = min((_PIXELS / rgb[..., 0].size) ** 0.5, 1.8)
    return resized(rgb, round(rgb.shape[1] * scale), round(rgb.shape[0] * scale))


class BoxTeacher:
    """A DETR trained on COCO."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import AutoModelForObjectDetection  # slow to import, and only this class needs it

        self._model = AutoModelForObjectDetection.from_pretrained(name).eval().to(device)

    @torch.no_grad()
    def __call__(self, pictures: Tensor, sizes: list[tuple[int, int]]) -> list[Array]:
        """For each picture, rows of label, score, x0, y0, x1, y1 in a frame of this width and height."""
        with autocast(pictures.device):
            out = self._model(pixel_values=normalised(pictures))
        chances = out.logits.float().softmax(-1)[..., list(_COCO)].cpu().numpy()
        shares = self._model.bbox_predictor(out.last_hidden_state.float()).sigmoid()  # bf16 would round to 4 px
        middle, extent = np.split(shares.cpu().numpy() * np.tile(sizes, 2)[:, None], 2, axis=2)
        label, score = np.array(list(_COCO.values()))[chances.argmax(2)], chances.sum(2)
        found = np.dstack([label, score, middle - extent / 2 - 0.5, middle + extent / 2 - 0.5])
        return [rows[rows[:, 1] > 0.3] for rows in found]
