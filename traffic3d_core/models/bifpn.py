"""Bidirectional feature pyramid blocks, on three levels at strides 8, 16 and 32."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from traffic3d_core.models.layers import Separable, conv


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
    """EfficientDet's (Tan, Pang and Le): down and up levels of `width` channels, fused by weighted sums."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weights = nn.ModuleList(_Weight(width) for _ in range(5))
        self.between = Separable(width, width)
        self.fine = Separable(width, width)
        self.middle = Separable(width, width)
        self.coarse = conv(width, width)  # cheap at this size, and it learns more than a separable one

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        w = self.weights
        between = self.between(middle + F.interpolate(w[0](coarse), scale_factor=2.0))
        fine = self.fine(fine + F.interpolate(w[1](between), scale_factor=2.0))
        middle = self.middle(middle + w[2](between) + w[3](F.max_pool2d(fine, 2)))
        return fine, middle, self.coarse(coarse + w[4](F.max_pool2d(middle, 2)))


class ResidualBlock(nn.Module):
    """Up and down levels of different widths, with one full 3×3 convolution added to each.

    In int8 a CPU runs these at several times the rate of separable ones, and the coarse levels are cheap to widen.
    """

    def __init__(self, fine: int, middle: int, coarse: int) -> None:
        super().__init__()
        self.fine_to_middle, self.middle_to_coarse = conv(fine, middle, 1), conv(middle, coarse, 1)
        self.coarse_to_middle, self.middle_to_fine = conv(coarse, middle, 1), conv(middle, fine, 1)
        self.fine, self.middle, self.coarse = conv(fine, fine), conv(middle, middle), conv(coarse, coarse, dilation=2)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        between = middle + self.fine_to_middle(F.max_pool2d(fine, 2))
        coarse = coarse + self.coarse(coarse + self.middle_to_coarse(F.max_pool2d(between, 2)))
        middle = middle + self.middle(between + F.interpolate(self.coarse_to_middle(coarse), scale_factor=2.0))
        return fine + self.fine(fine + F.interpolate(self.middle_to_fine(middle), scale_factor=2.0)), middle, coarse
