"""Attention between things that have a place."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from traffic3d_core.wireframes.manifest import RADIUS, WireframeArchitecture

_OCTAVES = 5
FOURIER_COLUMNS = 3 + 6 * _OCTAVES


def fourier(xyz: Tensor) -> Tensor:
    """…×3 to …×FOURIER_COLUMNS: the position, and its sines and cosines."""
    angles = (xyz[..., None] * (math.pi / 2 / RADIUS * 2.0 ** torch.arange(_OCTAVES, device=xyz.device))).flatten(-2)
    return torch.cat([2 * xyz / RADIUS, angles.sin() / 2, angles.cos() / 2], -1)


class PlacedAttention(nn.Module):
    """Each head of a query at x looks through a Gaussian window, whose centre c and sharpness g it chooses:

        logit = q·k / √n − Σ g (p − c)²        for a key at p

    and also reads the offset and the spread of what it found. A small network that has to learn this from Fourier
    features alone takes far longer to place a corner. The window is six more channels of an ordinary dot product.
    """

    log_sharpness: Tensor

    def __init__(self, architecture: WireframeArchitecture) -> None:
        super().__init__()
        width, self.heads = architecture.width, architecture.heads
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.window = nn.Linear(width, 6 * self.heads)
        self.out, self.found = nn.Linear(width, width), nn.Linear(6 * self.heads, width, bias=False)
        nn.init.zeros_(self.window.weight)
        nn.init.zeros_(self.window.bias)
        self.register_buffer("log_sharpness", torch.linspace(0, -4.5, self.heads)[:, None, None], persistent=False)

    def _heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2).float()

    def forward(self, x: Tensor, at: Tensor, others: Tensor, others_at: Tensor) -> Tensor:
        """B×Q×width at B×Q×3, attending to B×K×width at B×K×3."""
        query, (key, value) = self._heads(self.query(x)), self._heads(self.key_value(others)).chunk(2, -1)
        shift, sharper = self._heads(self.window(x)).chunk(2, -1)
        sharpness = (self.log_sharpness + 3 * sharper.tanh()).exp()
        window = torch.cat([2 * sharpness * (at[:, None] + shift), -sharpness], -1)
        place = torch.cat([others_at, others_at**2], -1)[:, None].expand(-1, self.heads, -1, -1)
        with torch.autocast(x.device.type, enabled=False):  # the window is a difference of large numbers
            read = functional.scaled_dot_product_attention(
                torch.cat([query / math.sqrt(query.shape[-1]), window], -1),
                torch.cat([key, place], -1),
                torch.cat([value, place], -1),
                scale=1.0,
            ).transpose(1, 2)
        content, mean, square = read.split([query.shape[-1], 3, 3], -1)
        found = torch.cat([mean - at[:, :, None], (1 + (square - mean**2).relu()).log() / 2], -1)
        return self.out(content.flatten(2)) + self.found(found.flatten(2))


def feed_forward(architecture: WireframeArchitecture) -> nn.Module:
    """The second half of a transformer block."""
    width, hidden = architecture.width, architecture.width * architecture.expansion
    return nn.Sequential(nn.Linear(width, hidden), nn.SiLU(), nn.Linear(hidden, width))
