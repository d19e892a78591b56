"""Headings for road users that have only a 2D box, cars' sizes, and which of their "trucks" are vans.

Few frames have 3D labels, and a student that sees headings only there takes other cameras' cars from
behind for oncoming ones, and learns its few cyclists by heart. A general model's features carry over much better.
BDD100K and COCO call a van or a pickup a truck, where KITTI and Cityscapes call it a car, and a student cannot
learn both.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn import functional as F

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.perception.detect import decode_heading
from traffic3d_core.training.precision import fast_dtype
from traffic3d_core.training.teachers.pixels import normalised, resized, square_around

_PATCHES = 7  # along each side of a crop
_MIN_HEIGHT_PX = 22
_RIDGE = 0.2
_MIN_CONFIDENCE = 0.25
_MIRRORED = (1, -1, 1, -1, 1, 1, 1, 1)  # of a mirror image: cos a, sin a, cos 2a, sin 2a, largeness and log size
_LARGEST_CAR = 0.55  # in log size over a typical car's: a bus's would spoil the fit
_IS_TAUGHT = c.IS_VEHICLE | c.any_of(c.PERSON, c.RIDER)


def clear_rows(objects: Annotations) -> Array:
    """Of the road users that are plain enough to judge."""
    is_tall = objects.box_2d[:, 3] - objects.box_2d[:, 1] >= _MIN_HEIGHT_PX
    return np.flatnonzero(_IS_TAUGHT[objects.label] & is_tall & (objects.occlusion < 2))


class HeadingTeacher:
    """Ridge regressions on a frozen vision transformer's view of each road user: for people, and for vehicles."""

    def __init__(self, encoder: str, device: torch.device) -> None:
        self._device, self._dtype = device, fast_dtype(device)
        self._encoder = timm.create_model(encoder, pretrained=True, dynamic_img_size=True)
        self._side = _PATCHES * self._encoder.patch_embed.patch_size[0]
        self._encoder.eval().to(device, self._dtype)
        self.weights = torch.zeros(0)

    def knows(self, label: Array) -> Array:
        """For each label, whether it was fitted on any of its kind."""
        return self.weights.flatten(1).any(dim=1).cpu().numpy()[c.IS_VEHICLE[label].astype(int)]

    def crops(self, image: Callable[[], Array], box_2d: Array) -> Tensor:
        """N×side×side×3 bytes. A worker may call this."""
        if not len(box_2d):
            return torch.zeros(0, self._side, self._side, 3, dtype=torch.uint8)
        rgb = image()
        return torch.stack([resized(square_around(rgb, box, 0.1)[0], self._side, self._side) for box in box_2d])

    @torch.no_grad()
    def _features(self, crops: Tensor) -> Tensor:
        """2×N×F: of the crops, and of their mirror images."""
        crops = crops.to(self._device)
        tokens = self._encoder.forward_features(normalised(torch.cat([crops, crops.flip(2)])).to(self._dtype)).float()
        grid = tokens[:, -(_PATCHES**2) :].unflatten(1, (_PATCHES, _PATCHES)).permute(0, 3, 1, 2)
        features = torch.cat([tokens[:, 0], F.adaptive_avg_pool2d(grid, (2, 3)).flatten(1)], dim=1)
        return F.normalize(features).double().unflatten(0, (2, -1))

    def fit(self, lessons: Iterable[Sequence[Tensor]]) -> None:
        """On the crops, labels, headings and sizes of frames that have 3D labels."""
        crops, label, heading, size = map(torch.cat, zip(*lessons, strict=True))
        x = torch.cat([self._features(part) for part in crops.split(64)], dim=1)
        y = torch.stack([*(f(n * heading) for n in (1, 2) for f in (torch.cos, torch.sin)), label != c.CAR], dim=1)
        y = torch.cat([y, (size / torch.tensor(c.TYPICAL_SIZES_M[c.CAR])).log().clamp(max=_LARGEST_CAR)], dim=1)
        y = torch.stack([y, y * torch.tensor(_MIRRORED)]).to(x)
        fitted = []
        for is_vehicle in (False, True):
            own_x, own_y = (
                a[:, torch.from_numpy(c.IS_VEHICLE[label.numpy()] == is_vehicle)].flatten(0, 1) for a in (x, y)
            )
            fitted.append(own_x.T @ torch.linalg.solve(own_x @ own_x.T + _RIDGE * torch.eye(len(own_x)).to(x), own_y))
        self.weights = torch.stack(fitted)

    def __call__(self, crops: Tensor, label: Array) -> Array:
        """Rows of heading from the ray through the box's middle, NaN where in doubt; of how large a kind it is, from 0
        for a car to 1; and of its size, if it is a car. The heads of older model folders give no size.
        """
        if not len(crops):
            return np.zeros((0, self.weights.shape[2] - 3))
        x = self._features(crops)
        both = torch.einsum("mnf,kfo->kmno", x, self.weights.to(x)).cpu().numpy()
        plain, mirrored = np.where(c.IS_VEHICLE[label][:, None], both[1], both[0])
        said = (plain + mirrored * _MIRRORED[: plain.shape[1]]) / 2
        heading, confidence = decode_heading(said[:, :4])
        size = np.exp(said[:, 5:]) * c.TYPICAL_SIZES_M[c.CAR, : said.shape[1] - 5]
        return np.column_stack([np.where(confidence > _MIN_CONFIDENCE, heading, np.nan), said[:, 4], size])
