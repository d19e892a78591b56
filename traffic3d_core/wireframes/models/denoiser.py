"""The flow-matching DiT over the vertex slots."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from traffic3d_core.wireframes.manifest import WireframeArchitecture
from traffic3d_core.wireframes.models.attention import FOURIER_COLUMNS, PlacedAttention, feed_forward, fourier

_TIME_WIDTH, _PAIR_WIDTH = 16, 24


class _Block(nn.Module):
    """Cross-attention, self-attention and a feed-forward layer, each after a layer norm that the time modulates."""

    def __init__(self, architecture: WireframeArchitecture) -> None:
        super().__init__()
        self.to_scene, self.to_slots = PlacedAttention(architecture), PlacedAttention(architecture)
        self.feed_forward = feed_forward(architecture)
        self.norm = nn.LayerNorm(architecture.width, elementwise_affine=False)
        self.modulation, self.move = nn.Linear(_TIME_WIDTH, 6 * architecture.width), nn.Linear(architecture.width, 3)
        for parameter in (*self.modulation.parameters(), *self.move.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, at: Tensor, time: Tensor, scene: Tensor, scene_at: Tensor) -> tuple[Tensor, Tensor]:
        modulation = self.modulation(time).chunk(6, -1)

        def normed(x: Tensor, layer: int) -> Tensor:
            return self.norm(x) * (1 + modulation[2 * layer]) + modulation[2 * layer + 1]

        x = x + self.to_scene(normed(x, 0), at, scene, scene_at)
        slots = normed(x, 1)
        x = x + self.to_slots(slots, at, slots, at)
        x = x + self.feed_forward(normed(x, 2))
        return x, at + self.move(self.norm(x))


class _EdgeHead(nn.Module):
    """Each slot says in which directions, and how far, it has edges; both ends of an edge must agree."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ends, self.way = nn.Linear(width, 5 * _PAIR_WIDTH), nn.Linear(6, _PAIR_WIDTH)

    def forward(self, x: Tensor, at: Tensor) -> Tensor:
        here, there, wanted, left, right = self.ends(x).chunk(5, -1)
        offset = at[:, None] - at[:, :, None]
        length = (offset.square().sum(-1, keepdim=True) + 0.01).sqrt()
        way = self.way(torch.cat([4 * offset / length, length / 4, length.log(), offset[..., 2:].abs()], -1))
        logits = ((way + here[:, :, None] + there[:, None]).relu() * wanted[:, :, None]).sum(-1)
        logits = (logits + left @ right.transpose(1, 2)).float() / _PAIR_WIDTH**0.5
        return logits + logits.transpose(1, 2) - 1


class VertexDenoiser(nn.Module):
    """Each block moves the slots nearer to where the flow ends, x₁, and looks from there. The velocity is

    v = (x₁ − xₜ) / (1 − t)
    """

    def __init__(self, architecture: WireframeArchitecture) -> None:
        super().__init__()
        width = architecture.width
        self.place, self.time_token = nn.Linear(FOURIER_COLUMNS, width), nn.Linear(_TIME_WIDTH, width)
        self.time = nn.Sequential(nn.Linear(8, _TIME_WIDTH), nn.SiLU())
        self.blocks = nn.ModuleList(_Block(architecture) for _ in range(architecture.blocks))
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.validity, self.edges = nn.Linear(width, 1), _EdgeHead(width)

    def forward(self, slots: Tensor, time: Tensor, tokens: Tensor, tokens_at: Tensor) -> dict[str, Tensor]:
        """B×S×3 at B flow times, in scenes of B×tokens×width at B×tokens×3. Validity and edges are logits."""
        angles = time[:, None, None] * (math.pi / 2 * 2.0 ** torch.arange(4, device=time.device))
        when = self.time(torch.cat([angles.sin(), angles.cos()], -1))
        scene = torch.cat([self.time_token(when).float(), tokens], 1)
        scene_at = torch.cat([torch.zeros_like(tokens_at[:, :1]), tokens_at], 1)
        x, at, guesses = self.place(fourier(slots)).float(), slots, []
        for block in self.blocks:
            x, at = block(x, at.detach(), when, scene, scene_at)
            guesses.append(at)
        x = self.norm(x)
        return {
            "velocity": (at - slots) / (1 - time[:, None, None]),
            "validity": self.validity(x)[..., 0].float(),
            "edges": self.edges(x, at.detach()),
            "guesses": torch.stack(guesses),
        }
