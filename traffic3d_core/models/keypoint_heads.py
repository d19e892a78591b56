"""Two ways from a vehicle's N×C×7×7 features to its keypoints.

Both give N×66×3: x and y as shares of the region, and a confidence. Their targets have visibility in its place.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from traffic3d_core.models.layers import conv
from traffic3d_core.vehicles.keypoints import COUNT

REGION_CELLS = 7
_BINS, _SPREAD_BINS = 112, 2.5
_HEATMAP_CELLS = 4 * REGION_CELLS


def _peak(probabilities: Tensor, reach: int) -> Tensor:
    """The mean of a 1D distribution within `reach` bins of its peak, as a share of its length."""
    bins = torch.arange(probabilities.shape[-1], device=probabilities.device)
    near = probabilities * ((bins - probabilities.argmax(dim=-1, keepdim=True)).abs() <= reach)
    return ((near * bins).sum(dim=-1) / near.sum(dim=-1) + 0.5) / len(bins)


def _mean_over_visible(loss: Tensor, target: Tensor) -> Tensor:
    return (loss * target[..., 2]).sum() / target[..., 2].sum().clamp(min=1)


class CoordinateHead(nn.Module):
    """SimCC: each keypoint's x and y are classified into 112 bins. Its logits are N×66×2×112."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.maps = nn.Conv2d(width, COUNT, 3, padding=1)
        self.bins = nn.Linear(REGION_CELLS**2, 2 * _BINS)

    def forward(self, regions: Tensor) -> Tensor:
        return self.bins(self.maps(regions).flatten(2)).unflatten(2, (2, _BINS))

    def decode(self, logits: Tensor) -> Tensor:
        """The confidence is the lesser of the two peaks, as a share of a soft label's."""
        probabilities = logits.softmax(dim=-1)
        confidence = probabilities.amax(dim=-1).amin(dim=-1, keepdim=True) * _SPREAD_BINS * (2 * torch.pi) ** 0.5
        return torch.cat([_peak(probabilities, 8), confidence.clamp(max=1)], dim=-1)

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """KL divergence from Gaussian soft labels."""
        offset = torch.arange(_BINS, device=logits.device) + 0.5 - _BINS * target[..., :2, None]
        soft = (-((offset / _SPREAD_BINS) ** 2) / 2).log_softmax(dim=-1)
        divergence = F.kl_div(logits.log_softmax(dim=-1), soft, reduction="none", log_target=True)
        return _mean_over_visible(divergence.sum(dim=(2, 3)), target)


class HeatmapHead(nn.Module):
    """Keypoint R-CNN: each keypoint is one cell of a 28×28 map. Its logits are N×66×28×28."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.maps = nn.Sequential(
            nn.Upsample(scale_factor=2.0, mode="bilinear"),
            conv(width, width),
            nn.Conv2d(width, 4 * COUNT, 1),
            nn.PixelShuffle(2),
        )

    def forward(self, regions: Tensor) -> Tensor:
        return self.maps(regions).contiguous()

    def decode(self, logits: Tensor) -> Tensor:
        """The confidence is the peak's probability."""
        probabilities = logits.flatten(2).softmax(dim=-1)
        maps = probabilities.unflatten(2, (_HEATMAP_CELLS, _HEATMAP_CELLS))
        return torch.stack([_peak(maps.sum(dim=2), 2), _peak(maps.sum(dim=3), 2), probabilities.amax(dim=-1)], dim=-1)

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """Cross-entropy against the cell."""
        column, row = (target[..., :2] * _HEATMAP_CELLS).long().clamp(0, _HEATMAP_CELLS - 1).unbind(dim=-1)
        each = F.cross_entropy(
            logits.flatten(2).flatten(0, 1), (row * _HEATMAP_CELLS + column).flatten(), reduction="none"
        )
        return _mean_over_visible(each.view(row.shape), target)
