"""Stage 2's network, with the edge weighting and the boundary head that both bodies share."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from traffic3d_core.models.layers import conv
from traffic3d_core.models.multitask import MultiTaskNetwork
from traffic3d_core.models.unet import UNet
from traffic3d_core.runtime.manifest import Architecture

_EDGE_GAIN = 1.0


class ImageNetwork(nn.Module):
    """The UNet or the multi-task network, on stage 1's B×5×H×W channels."""

    def __init__(self, architecture: Architecture, pretrained: bool = False) -> None:
        super().__init__()
        self.body = UNet(architecture.width) if architecture.is_paper else MultiTaskNetwork(architecture, pretrained)
        width = self.body.label_channels
        # At stride 4, a 1×1 convolution already sees further than the paper's 3×3 does.
        hidden, kernel = (width, 3) if architecture.is_paper else (width // 2, 1)
        self.boundary_head = nn.Sequential(conv(width, hidden, kernel), nn.Conv2d(hidden, 1, 1))

    def forward(self, channels: Tensor) -> dict[str, Tensor]:
        """What inference reads. Edge weighting scales all of a pixel's logits alike, so no label depends on it."""
        out = self.body(channels)
        del out["label_features"]
        return {"labels": out["logits"].argmax(dim=1).to(torch.uint8), **out}

    def for_training(self, channels: Tensor, boundary: bool) -> dict[str, Tensor]:
        """The body's outputs with weighted logits, S' = S (1 + α C); `edges`; and if asked, `boundary` logits."""
        out = self.body(channels.contiguous(memory_format=torch.channels_last))
        edges = F.avg_pool2d(channels[:, 4:], self.body.cell_px)
        features = out.pop("label_features")
        out |= {"logits": out["logits"] * (1 + _EDGE_GAIN * edges), "edges": edges[:, 0]}
        return {**out, "boundary": self.boundary_head(features)[:, 0]} if boundary else out
