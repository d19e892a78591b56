"""The paper's UNet."""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from traffic3d_core.classes import NAMES
from traffic3d_core.models.layers import conv


def _double(inputs: int, middle: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv(inputs, middle), conv(middle, outputs))


class UNet(nn.Module):
    """Four levels down (5, f, 2f, 4f, 8f, 8f) and four bilinear levels up. B×5×H×W gives B×19×H×W `logits`."""

    cell_px = 1

    def __init__(self, f: int) -> None:
        super().__init__()
        self.label_channels = f
        down = ((5, f), (f, 2 * f), (2 * f, 4 * f), (4 * f, 8 * f), (8 * f, 8 * f))
        self.encoder = nn.ModuleList(_double(inputs, outputs, outputs) for inputs, outputs in down)
        self.dropout = nn.Dropout2d(0.1)
        up = ((16 * f, 4 * f), (8 * f, 2 * f), (4 * f, f), (2 * f, f))
        self.decoder = nn.ModuleList(_double(inputs, inputs // 2, outputs) for inputs, outputs in up)
        self.classifier = nn.Conv2d(f, len(NAMES), 1)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")

    def forward(self, x: Tensor, names: Collection[str]) -> dict[str, dict[str, Tensor]]:
        skips: list[Tensor] = []
        for level in self.encoder:
            x = level(F.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        x = self.dropout(skips.pop())
        for level in self.decoder:
            x = level(torch.cat([skips.pop(), F.interpolate(x, scale_factor=2.0, mode="bilinear")], dim=1))
        return {name: {"logits": self.classifier(x), "label_features": x} for name in names}
