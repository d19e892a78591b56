"""Stage 2's network, with the edge weighting and the boundary head that both bodies share."""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from traffic3d_core.models import layout
from traffic3d_core.models.architecture import Architecture
from traffic3d_core.models.layers import conv
from traffic3d_core.models.multitask import MultiTaskNetwork
from traffic3d_core.models.unet import UNet

_EDGE_GAIN = 1.0


class ImageNetwork(nn.Module):
    """The UNet or the multi-task network, on stage 1's B×5×H×W channels."""

    def __init__(self, architecture: Architecture, pretrained: bool = False) -> None:
        super().__init__()
        self.exits_by_name = architecture.exits_by_name
        self.body = UNet(architecture.width) if architecture.is_paper else MultiTaskNetwork(architecture, pretrained)
        width = self.body.label_channels
        # At stride 4, a 1×1 convolution already sees further than the paper's 3×3 does.
        hidden, kernel = (width, 3) if architecture.is_paper else (width // 2, 1)
        self.boundary_head = nn.Sequential(conv(width, hidden, kernel), nn.Conv2d(hidden, 1, 1))

    def forward(self, channels: Tensor, names: Collection[str], boundary: bool = False) -> dict[str, dict[str, Tensor]]:
        """For training: each named exit's outputs with logits S' = S (1 + α C), `edges`, and if asked, `boundary`."""
        exits = self.body(channels.contiguous(memory_format=torch.channels_last), names)
        edges = F.avg_pool2d(channels[:, 4:], self.body.cell_px)[:, 0]
        for out in exits.values():
            features = out.pop("label_features")
            # Channels last, as the logits lie in memory: several times faster.
            weighted = out["logits"].permute(0, 2, 3, 1).float() * (1 + _EDGE_GAIN * edges[..., None])
            out |= {"logits": weighted.permute(0, 3, 1, 2), "edges": edges}
            if boundary:
                out["boundary"] = self.boundary_head(features)[:, 0]
        return exits


class UpToExit(nn.Module):
    """What inference runs for one image. Edge weighting scales all of a pixel's logits alike, so it is left out."""

    sides_swapped: Tensor
    sines_negated: Tensor

    def __init__(self, network: ImageNetwork, exit_name: str) -> None:
        super().__init__()
        self.body, self._exit = network.body, network.exits_by_name[exit_name]
        order, signs = torch.arange(layout.OBJECT_CHANNELS), torch.ones(layout.OBJECT_CHANNELS, 1, 1)
        order[layout.SIDES] = order[layout.SIDES][[2, 1, 0, 3]]
        signs[layout.HEADING][1::2] = -1
        self.register_buffer("sides_swapped", order)
        self.register_buffer("sines_negated", signs)

    def forward(self, channels: Tensor) -> dict[str, Tensor]:
        out = self._once(channels, self._exit.name)
        if self._exit.mirrored:
            mirror = self._once(channels.flip(-1), "balanced")  # another exit's errors average out better than our own
            other = {name: value.flip(-1) for name, value in mirror.items() if name != "features"}
            if "objects" in other:
                other["objects"] = other["objects"].index_select(1, self.sides_swapped) * self.sines_negated
            out |= {name: (out[name] + value) / 2 for name, value in other.items()}
        return {"labels": out["logits"].argmax(dim=1).to(torch.uint8), **out}

    def _once(self, channels: Tensor, exit_name: str) -> dict[str, Tensor]:
        out = self.body(channels, [exit_name])[exit_name]
        unused = ("label_features",) if self._exit.vertices else ("label_features", "features")
        return {name: value for name, value in out.items() if name not in unused}
