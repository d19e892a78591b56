"""Pictures as the pretrained models take them."""

from __future__ import annotations

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import ANY_GROUND, ANYTHING_STANDING, LABEL_SETS

_SURE, _SURE_OF_SET = 0.6, 0.85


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


def sure_labels(logits: Tensor, size: list[int]) -> Array:
    """B×K×h×w logits as labels of this height and width. Where no class is sure, a label may still say that it is
    ground, or that something stands there.
    """
    chances = F.interpolate(logits.softmax(1).contiguous(memory_format=torch.channels_last), size, mode="bilinear")
    best, likeliest = chances.max(1)
    labels = torch.full_like(likeliest, c.UNLABELLED)
    for index in (ANY_GROUND, ANYTHING_STANDING):
        is_member = chances.new_tensor([label in LABEL_SETS[index] for label in range(logits.shape[1])])
        labels = torch.where(chances.permute(0, 2, 3, 1) @ is_member > _SURE_OF_SET, index, labels)
    return torch.where(best > _SURE, likeliest, labels).byte().cpu().numpy()
