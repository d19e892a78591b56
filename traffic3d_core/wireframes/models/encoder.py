"""The Perceiver-style scene encoder."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from traffic3d_core.wireframes.manifest import PATCH_COLUMNS, VALUE_COLUMNS, WireframeArchitecture
from traffic3d_core.wireframes.models.attention import FOURIER_COLUMNS, PlacedAttention, feed_forward, fourier
from traffic3d_core.wireframes.roof_classes import Origin, Part, Thing

_PATCH_WIDTH = 32


class _Block(nn.Module):
    def __init__(self, architecture: WireframeArchitecture) -> None:
        super().__init__()
        self.attention, self.feed_forward = PlacedAttention(architecture), feed_forward(architecture)
        self.norm = nn.LayerNorm(architecture.width, elementwise_affine=False)

    def forward(self, x: Tensor, at: Tensor, others: tuple[Tensor, Tensor] | None = None) -> Tensor:
        normed = self.norm(x)
        x = x + self.attention(normed, at, *(others or (normed, at)))
        return x + self.feed_forward(self.norm(x))


class SceneEncoder(nn.Module):
    """Two layers of self-attention over all points; pooling tokens, anchored at points, that attend to them all; and
    two layers over the tokens. Points and tokens also vote for the nearest vertex, and points for the nearest edge.
    """

    def __init__(self, architecture: WireframeArchitecture) -> None:
        super().__init__()
        width = architecture.width
        self.kinds = nn.ModuleList(nn.Embedding(len(kind), width) for kind in (Origin, Part, Part, Thing))
        self.patch = nn.Linear(PATCH_COLUMNS, _PATCH_WIDTH)
        self.lift = nn.Sequential(
            nn.Linear(FOURIER_COLUMNS + VALUE_COLUMNS + 2 * _PATCH_WIDTH, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.pooling_tokens = nn.Embedding(architecture.tokens, width)
        for embedding in self.modules():
            if isinstance(embedding, nn.Embedding):
                nn.init.normal_(embedding.weight, std=0.05)
        self.over_points = nn.ModuleList(_Block(architecture) for _ in range(2))
        self.pool = _Block(architecture)
        self.over_tokens = nn.ModuleList(_Block(architecture) for _ in range(2))
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.point_votes, self.token_votes = nn.Linear(width, 6), nn.Linear(width, 3)

    def forward(
        self, xyz: Tensor, kinds: Tensor, values: Tensor, patches: Tensor, anchors: Tensor
    ) -> dict[str, Tensor]:
        """B×N×3, B×N×4, B×N×values, B×N×neighbours×columns, and B×tokens rows of them."""
        local = self.patch(patches).relu()
        x = self.lift(torch.cat([fourier(xyz), values, local.amax(2), 2 * local.mean(2)], -1)).float()
        for column, embedding in enumerate(self.kinds):
            x = x + embedding(kinds[..., column])
        for block in self.over_points:
            x = block(x, xyz)
        points = self.norm(x)
        at = xyz.gather(1, anchors[..., None].expand(-1, -1, 3))
        tokens = x.gather(1, anchors[..., None].expand(-1, -1, x.shape[-1])) + self.pooling_tokens.weight
        tokens = self.pool(tokens, at, (points, xyz))
        for block in self.over_tokens:
            tokens = block(tokens, at)
        tokens = self.norm(tokens)
        return {
            "tokens": tokens,
            "tokens_at": at,
            "point_votes": self.point_votes(points).float(),
            "token_votes": self.token_votes(tokens).float(),
        }
