"""A bidirectional feature pyramid block (Tan, Pang and Le, EfficientDet)."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from traffic3d_core.models.layers import conv, separable


class _Weight(nn.Module):
    """A learned positive weight on one input of a fusion.

    A fusion's first input keeps the weight 1, and the batch norm after it does the normalising.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.log_weight = nn.Parameter(torch.zeros(1, 1, 1, 1))
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        weight = self.log_weight.exp().to(x.dtype)
        if self.training:
            return weight * x
        # The same product. As a convolution it stays in ONNX Runtime's blocked layout, and absorbs the sum after it.
        return F.conv2d(x, weight.repeat(self.width, 1, 1, 1), groups=self.width)


class BiFPNBlock(nn.Module):
    """One pass down and up three levels (strides 8, 16 and 32) of `width` channels, fused by weighted sums."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weights = nn.ModuleList(_Weight(width) for _ in range(5))
        self.between = separable(width, width)
        self.fine = separable(width, width)
        self.middle = separable(width, width)
        self.coarse = conv(width, width)  # cheap at this size, and it learns more than a separable one

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        w = self.weights
        between = self.between(middle + F.interpolate(w[0](coarse), scale_factor=2.0))
        fine = self.fine(fine + F.interpolate(w[1](between), scale_factor=2.0))
        middle = self.middle(middle + w[2](between) + w[3](F.max_pool2d(fine, 2)))
        return fine, middle, self.coarse(coarse + w[4](F.max_pool2d(middle, 2)))
