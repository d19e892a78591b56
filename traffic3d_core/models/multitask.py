"""The default network: a light pretrained encoder, stacked BiFPN blocks, and exits with their heads."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import partial
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from traffic3d_core.classes import OBSTACLE
from traffic3d_core.models import layout
from traffic3d_core.models.architecture import Architecture
from traffic3d_core.models.bifpn import BiFPNBlock, ResidualBlock
from traffic3d_core.models.layers import Separable, conv

_VISIBILITY_WIDTH = 48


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

    def __init__(self, middle: nn.Module, *fine: nn.Module) -> None:
        super().__init__()
        self.middle = middle
        self.fine = nn.Sequential(*fine) if len(fine) > 1 else fine[0]

    def forward(self, fine: Tensor, middle: Tensor) -> Tensor:
        return self.fine(fine + F.interpolate(self.middle(middle), scale_factor=2.0))


class _ExitHeads(nn.Module):
    """From the pyramid to `logits` and `log_pixel_m` at stride 4, and `objects` and `log_depth_error` at stride 8.

    `log_pixel_m` is the log of the metres that one pixel spans, z / f. That can be read from a picture
    without knowing its camera, and becomes depth once multiplied by the focal length.
    """

    def __init__(self, architecture: Architecture, widths: tuple[int, int, int], thin: int) -> None:
        super().__init__()
        width, self._is_separable = widths[0], architecture.neck == "separable"
        layer = Separable if self._is_separable else conv
        first, second = (conv, conv) if architecture.heads == "full" else (layer, Separable)
        # Bilinear upsampling takes a tenth of the network's time in int8, and the convolution after it can smooth.
        self._upsampling = "bilinear" if first is Separable else "nearest"
        middle = partial(conv, widths[1], width, 3 if self._is_separable else 1)
        self.label_head = _Head(middle(), first(width, thin))
        self.label_detail = layer(thin, thin)
        self.classifier = nn.Conv2d(thin, OBSTACLE + 1, 1)
        objects, depth = nn.Conv2d(width, layout.OBJECT_CHANNELS, 1), nn.Conv2d(thin, 2, 1)
        self.object_head = _Head(middle(), first(width, width), second(width, width), objects)
        self.depth_head = _Head(middle(), first(width, thin), depth)
        with torch.no_grad():
            for last in (objects, depth):
                last.weight *= 0.1
            objects.get_parameter("bias").zero_()
            objects.get_parameter("bias")[layout.HEAT] = -5.0
            objects.get_parameter("bias")[layout.SIDES] = math.log(20)
            depth.get_parameter("bias").copy_(torch.tensor([15 / architecture.focal_px, 0.2]).log())

    def forward(self, detail: Tensor, fine: Tensor, middle: Tensor, coarse: Tensor) -> dict[str, Tensor]:
        if self._is_separable:
            middle = middle + F.interpolate(coarse, scale_factor=2.0)
        labels = self.label_detail(F.interpolate(self.label_head(fine, middle), None, 2.0, self._upsampling) + detail)
        depth = self.depth_head(fine, middle)
        return {
            "logits": self.classifier(labels),
            "label_features": labels,
            "objects": self.object_head(fine, middle),
            "log_pixel_m": F.interpolate(depth[:, :1], None, 2.0, "bilinear")[:, 0],
            "log_depth_error": depth[:, 1],
            "features": fine,
        }


class MultiTaskNetwork(nn.Module):
    """One trunk, and heads at each exit. B×5×H×W gives the outputs of the exits that are named."""

    cell_px = layout.CELL_PX
    label_channels = 32

    def __init__(self, architecture: Architecture, pretrained: bool) -> None:
        super().__init__()
        width, thin, is_separable = architecture.width, self.label_channels, architecture.neck == "separable"
        widths = (width, width, width) if is_separable else (width, 2 * width, 5 * width // 2)
        self._heads = {name: each.heads for name, each in architecture.exits_by_name.items()}
        self._depths = {name: architecture.exits_by_name[name].blocks for name in self._heads.values()}
        self.encoder = _encoder(architecture.encoder, pretrained)
        channels = self.encoder.feature_info.channels()
        self.detail = conv(channels[0], thin, 1)
        self.laterals = nn.ModuleList(conv(*sides, 1) for sides in zip(channels[1:], widths, strict=True))
        self.blocks = nn.ModuleList(
            BiFPNBlock(width) if is_separable else ResidualBlock(*widths) for _ in range(max(self._depths.values()))
        )
        self.exits = nn.ModuleDict({name: _ExitHeads(architecture, widths, thin) for name in self._depths})
        causes = nn.Conv2d(_VISIBILITY_WIDTH, len(layout.VISIBILITY), 1)
        hidden = conv(channels[-1], _VISIBILITY_WIDTH, 1), conv(_VISIBILITY_WIDTH, _VISIBILITY_WIDTH, dilation=2)
        self.visibility_head = nn.Sequential(*hidden, causes)

    def forward(self, x: Tensor, names: Collection[str]) -> dict[str, dict[str, Tensor]]:
        detail, *levels = self.encoder(x)
        detail = self.detail(detail)
        pyramids = [[lateral(level) for lateral, level in zip(self.laterals, levels, strict=True)]]
        depths = {self._heads[name]: self._depths[self._heads[name]] for name in names}
        for index in range(max(depths.values())):
            pyramids.append(self.blocks[index](*pyramids[-1]))
        shared = {"visibility": self.visibility_head(levels[-1])}  # the encoder knows more of a picture as a whole
        outputs = {name: self.exits[name](detail, *pyramids[depth]) for name, depth in depths.items()}
        return {name: outputs[self._heads[name]] | shared for name in names}
