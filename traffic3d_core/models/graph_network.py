"""Stage 4's networks: EdgeAwareSAGE, GATv2 and their gated Hybrid."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from traffic3d_core.classes import NAMES
from traffic3d_core.models import layout
from traffic3d_core.models.architecture import Architecture, GraphKind
from traffic3d_core.models.edge_sage import EdgeAwareSAGEConv
from traffic3d_core.models.gatv2 import GATv2Conv

_CLASS_DIM, _HIDDEN, _OUTPUTS = 16, 128, layout.FEATURE_COLUMNS


class _TwoLayers(nn.Module):
    """Convolution, layer norm, activation, dropout, convolution."""

    def __init__(self, kind: GraphKind, inputs: int, dropout: float) -> None:
        super().__init__()
        self.first: nn.Module
        self.second: nn.Module
        if kind == "sage":
            self.first = EdgeAwareSAGEConv(inputs, _HIDDEN, layout.EDGE_COLUMNS)
            self.second = EdgeAwareSAGEConv(_HIDDEN, _OUTPUTS, layout.EDGE_COLUMNS)
        else:
            self.first = GATv2Conv(inputs, _HIDDEN, layout.EDGE_COLUMNS, heads=4)
            self.second = GATv2Conv(_HIDDEN, _OUTPUTS, layout.EDGE_COLUMNS)
        activation = nn.ReLU() if kind == "sage" else nn.ELU()
        self.between = nn.Sequential(nn.LayerNorm(_HIDDEN), activation, nn.Dropout(dropout))

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        return self.second(self.between(self.first(x, edge_index, edge_attr)), edge_index, edge_attr)


class _Hybrid(nn.Module):
    """h = g ⊙ h_sage + (1 - g) ⊙ h_gat, with g = σ(W [h_sage ‖ h_gat])."""

    def __init__(self, inputs: int, dropout: float) -> None:
        super().__init__()
        self.sage = _TwoLayers("sage", inputs, dropout)
        self.gat = _TwoLayers("gatv2", inputs, dropout)
        self.gate = nn.Linear(2 * _OUTPUTS, _OUTPUTS)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        sage, gat = self.sage(x, edge_index, edge_attr), self.gat(x, edge_index, edge_attr)
        gate = torch.sigmoid(self.gate(torch.cat([sage, gat], dim=1)))
        return gate * sage + (1 - gate) * gat


class _Alone(nn.Module):
    """A baseline with as many layers, in which no node hears another."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(inputs, _HIDDEN), nn.LayerNorm(_HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _OUTPUTS)
        )

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        return self.layers(x)


class RelationalNetwork(nn.Module):
    """One of those networks and the paper's output projection: N×`inputs` gives N×64."""

    def __init__(self, kind: GraphKind, inputs: int, dropout: float) -> None:
        super().__init__()
        self.layers: nn.Module
        if kind in ("sage", "gatv2"):
            self.layers = _TwoLayers(kind, inputs, dropout)
        else:
            self.layers = _Hybrid(inputs, dropout) if kind == "hybrid" else _Alone(inputs)
        self.projection = nn.Sequential(nn.Linear(_OUTPUTS, _OUTPUTS), nn.LayerNorm(_OUTPUTS), nn.ReLU())

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        return self.projection(self.layers(x, edge_index, edge_attr))


def _mlp(inputs: int, outputs: int) -> nn.Sequential:
    hidden = (nn.Linear(inputs, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.SiLU())
    return nn.Sequential(*hidden, nn.Linear(_HIDDEN, outputs))


class GraphNetwork(nn.Module):
    """Each node's `features` and, beyond the paper, its `corrections`, whose columns are in models/layout.py."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.is_paper = architecture.is_paper
        self.embedding = nn.Embedding(len(NAMES), _CLASS_DIM)
        inputs = _CLASS_DIM + layout.GEOMETRY_COLUMNS
        if self.is_paper:
            self.relational = RelationalNetwork(architecture.graph, inputs, dropout=0.2)
            return
        self.encoder = _mlp(inputs + layout.CUE_COLUMNS, _OUTPUTS)
        # Dropout would be noise on a regression, whose training graphs are already drawn with fresh noise.
        self.relational = RelationalNetwork(architecture.graph, _OUTPUTS, dropout=0.0)
        self.head = _mlp(2 * _OUTPUTS, 2 * layout.CORRECTION_COLUMNS)

    def forward(self, label: Tensor, nodes: Tensor, edge_index: Tensor, edge_attr: Tensor) -> dict[str, Tensor]:
        """`nodes` has the geometry columns, and then the cues, which the paper's network does not read."""
        if self.is_paper:
            x = torch.cat([self.embedding(label), nodes[:, : layout.GEOMETRY_COLUMNS]], dim=1)
            return {"features": self.relational(x, edge_index, edge_attr)}
        x = self.encoder(torch.cat([self.embedding(label), torch.asinh(nodes)], dim=1))
        features = self.relational(x, edge_index, torch.asinh(edge_attr) / 3)
        correction, log_deviation = self.head(torch.cat([x, features], dim=1)).chunk(2, dim=1)
        return {"features": features, "corrections": torch.cat([0.1 * correction, log_deviation - 3], dim=1)}
