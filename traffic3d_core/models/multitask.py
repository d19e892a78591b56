"""The default network: a light pretrained encoder, stacked BiFPN blocks, and exits with their heads."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from traffic3d_core.classes import BONNET
from traffic3d_core.models import layout
from traffic3d_core.models.architecture import Architecture
from traffic3d_core.models.bifpn import BiFPNBlock
from traffic3d_core.models.layers import conv, separable


def _encoder(name: str, pretrained: bool) -> Any:
    """A timm model that gives strides 4, 8, 16 and 32, and starts blind to the two extra channels."""
    encoder: Any = timm.create_model(name, pretrained=pretrained, features_only=True, out_indices=(-4, -3, -2, -1))
    stem = next(module for module in encoder.modules() if isinstance(module, nn.Conv2d))
    extra = stem.weight.new_zeros(stem.out_channels, 2, *stem.kernel_size)
    # The batch norm after the stem makes ImageNet's input normalisation needless.
    stem.weight, stem.in_channels = nn.Parameter(torch.cat([stem.weight.detach(), extra], dim=1)), 5
    return encoder


class _Head(nn.Module):
    """One task's own layers, from the pyramid to stride 8. Tasks that share their last features hurt each other."""

    def __init__(self, width: int, fine: nn.Module) -> None:
        super().__init__()
        self.middle = conv(width, width)
        self.fine = fine

    def forward(self, fine: Tensor, middle: Tensor) -> Tensor:
        return self.fine(fine + F.interpolate(self.middle(middle), scale_factor=2.0))


class _ExitHeads(nn.Module):
    """From the pyramid to `logits` and `log_pixel_m` at stride 4, and `objects` at stride 8.

    `log_pixel_m` is the log of the metres that one pixel spans, z / f. That can be read from a picture
    without knowing its camera, and becomes depth once multiplied by the focal length.
    """

    def __init__(self, width: int, thin: int, focal_px: float) -> None:
        super().__init__()
        self.label_head = _Head(width, separable(width, thin))
        self.label_detail = separable(thin, thin)
        self.classifier = nn.Conv2d(thin, BONNET + 1, 1)
        objects, depth = nn.Conv2d(width, layout.OBJECT_CHANNELS, 1), nn.Conv2d(thin, 1, 1)
        self.object_head = _Head(width, nn.Sequential(separable(width, width), separable(width, width), objects))
        self.depth_head = _Head(width, nn.Sequential(separable(width, thin), depth))
        with torch.no_grad():
            for layer in (objects, depth):
                layer.weight *= 0.1
            objects.get_parameter("bias").zero_()
            objects.get_parameter("bias")[layout.HEAT] = -4.0
            objects.get_parameter("bias")[layout.SIDES] = math.log(20)
            depth.get_parameter("bias").fill_(math.log(15 / focal_px))

    def forward(self, detail: Tensor, fine: Tensor, middle: Tensor, coarse: Tensor) -> dict[str, Tensor]:
        middle = middle + F.interpolate(coarse, scale_factor=2.0)
        labels = self.label_detail(_double(self.label_head(fine, middle)) + detail)
        return {
            "logits": self.classifier(labels),
            "label_features": labels,
            "objects": self.object_head(fine, middle),
            "log_pixel_m": _double(self.depth_head(fine, middle))[:, 0],
            "features": fine,
        }


class MultiTaskNetwork(nn.Module):
    """One trunk, and heads at each exit. B×5×H×W gives the outputs of the exits that are named."""

    cell_px = layout.CELL_PX
    label_channels = 32

    def __init__(self, architecture: Architecture, pretrained: bool) -> None:
        super().__init__()
        width, thin = architecture.width, self.label_channels
        self._depths = {name: point.blocks for name, point in architecture.points.items()}
        self.encoder = _encoder(architecture.encoder, pretrained)
        channels = self.encoder.feature_info.channels()
        self.detail = conv(channels[0], thin, 1)
        self.laterals = nn.ModuleList(conv(inputs, width, 1) for inputs in channels[1:])
        self.blocks = nn.ModuleList(BiFPNBlock(width) for _ in range(max(self._depths.values())))
        self.exits = nn.ModuleDict({name: _ExitHeads(width, thin, architecture.focal_px) for name in self._depths})

    def forward(self, x: Tensor, names: Collection[str]) -> dict[str, dict[str, Tensor]]:
        detail, *levels = self.encoder(x)
        detail = self.detail(detail)
        pyramids = [[lateral(level) for lateral, level in zip(self.laterals, levels, strict=True)]]
        for index in range(max(self._depths[name] for name in names)):
            pyramids.append(self.blocks[index](*pyramids[-1]))
        return {name: self.exits[name](detail, *pyramids[self._depths[name]]) for name in names}


def _double(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="bilinear")
