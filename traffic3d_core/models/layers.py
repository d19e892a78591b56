"""Convolution blocks."""

from __future__ import annotations

from torch import Tensor, nn


def conv(inputs: int, outputs: int, kernel: int = 3, dilation: int = 1) -> nn.Sequential:
    """Convolution, batch norm and ReLU."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Separable(nn.Sequential):
    """A 3×3 convolution of each channel alone, and then `conv` at 1×1."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs, bias=False), *conv(inputs, outputs, 1))

    def as_full(self) -> dict[str, Tensor]:
        """The state of the `conv` that gives the same."""
        spatial, mixing = self.get_parameter("0.weight"), self.get_parameter("1.weight")
        return {"0.weight": (mixing * spatial[:, 0]).detach()} | self[2].state_dict(prefix="1.")
