"""Pictures as the pretrained models take them."""

from __future__ import annotations

import cv2
import torch
from torch import Tensor

from traffic3d_core.arrays import Array


def resized(rgb: Array, width: int, height: int) -> Tensor:
    """H×W×3 bytes."""
    method = cv2.INTER_AREA if width < rgb.shape[1] else cv2.INTER_CUBIC
    return torch.from_numpy(cv2.resize(rgb, (width, height), interpolation=method))


def square_around(rgb: Array, box: Array, margin: float) -> tuple[Array, Array]:
    """The square that holds a 2D box with this share to spare, and its top left corner."""
    middle, side = (box[:2] + box[2:]) / 2, round((1 + margin) * (box[2:] - box[:2]).max())
    return cv2.getRectSubPix(rgb, (side, side), middle.tolist()), middle - (side - 1) / 2


def normalised(pictures: Tensor) -> Tensor:
    """B×H×W×3 bytes as B×3×H×W, by ImageNet's means and deviations."""
    mean, deviation = torch.tensor([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], device=pictures.device)
    return ((pictures / 255 - mean) / deviation).permute(0, 3, 1, 2)
