"""Attention-guided shape (Lee et al., BAAM)."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from traffic3d_core.vehicles.bodies import templates

_OFFSET_RANK = 16


class ShapeAttention(nn.Module):
    """M = M̄ + A O_s + O_o: the mean shape, attention over the templates' offsets, and the object's own offset.

    A and Õ = X + MCA(LN(X), X_s) come from one cross-attention, and O_o = MLP(Õ). N×`width` gives N×`vertices`×3.
    """

    mean: Tensor
    offsets: Tensor

    def __init__(self, width: int, vertices: int) -> None:
        super().__init__()
        shapes = torch.from_numpy(np.stack([body.wrapped(vertices).ravel() for body in templates()]))
        self.register_buffer("mean", shapes.mean(dim=0))
        self.register_buffer("offsets", shapes - self.mean)
        self.embedding = nn.Sequential(
            nn.Linear(3 * vertices, _OFFSET_RANK), nn.Linear(_OFFSET_RANK, width), nn.LayerNorm(width)
        )
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, num_heads=4)
        last = nn.Linear(_OFFSET_RANK, 3 * vertices, bias=False)
        nn.init.zeros_(last.weight)
        self.own_offset = nn.Sequential(nn.Linear(width, _OFFSET_RANK), nn.Tanh(), last)

    def forward(self, objects: Tensor) -> Tensor:
        priors = self.embedding(self.offsets)
        heard, attention = self.attention(self.norm(objects), priors, priors)
        # Vertices move on their own here, so a whole step of the optimiser would roughen the surface.
        return (self.mean + attention @ self.offsets + 0.02 * self.own_offset(objects + heard)).unflatten(1, (-1, 3))
