"""The graph network's layers as products with an incidence matrix, for export.

PyTorch Geometric sums messages by scattering them, which ONNX Runtime does one number at a time. On a scene's small
graph, these give the same result in less than half the time. Each mask is N×E: whether edge e ends at node n.
"""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.nn import GATv2Conv

from traffic3d_core.models.edge_sage import EdgeAwareSAGEConv


def _row_means(mask: Tensor) -> Tensor:
    return (weights := mask.float()) / weights.sum(1, keepdim=True).clamp(min=1)


class _Sage(nn.Module):
    def __init__(self, layer: EdgeAwareSAGEConv) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        mean = _row_means(torch.arange(x.shape[0])[:, None] == edge_index[1])
        heard = mean @ x.index_select(0, edge_index[0])
        return self.layer.own(x) + self.layer.neighbour(heard) + self.layer.edge(mean @ edge_attr)


class _Attention(nn.Module):
    """As in GATv2Conv, each node also hears itself, over a new edge that has the mean of its other edges' features."""

    def __init__(self, layer: GATv2Conv) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        layer, nodes, (source, target) = self.layer, torch.arange(x.shape[0]), (edge_index[0], edge_index[1])
        mask = (nodes[:, None] == target) & (source != target)
        edge_attr = torch.cat([edge_attr, _row_means(mask) @ edge_attr])
        mask = torch.cat([mask, nodes[:, None] == nodes], dim=1)
        sent = layer.lin_l(x).index_select(0, torch.cat([source, nodes]))
        pairs = sent + layer.lin_r(x).index_select(0, torch.cat([target, nodes])) + layer.lin_edge(edge_attr)
        by_head = (-1, layer.heads, layer.out_channels)
        logits = layer.att.transpose(0, 1) @ F.leaky_relu(pairs, layer.negative_slope).view(by_head).permute(1, 2, 0)
        heard = (logits + torch.where(mask, 0.0, -torch.inf)).softmax(dim=2) @ sent.view(by_head).transpose(0, 1)
        return (heard.transpose(0, 1).flatten(1) if layer.concat else heard.mean(0)) + layer.bias


def with_incidence_layers(network: nn.Module) -> nn.Module:
    """A copy of the network, with these layers in place of its own."""
    network = copy.deepcopy(network)
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, EdgeAwareSAGEConv):
                setattr(parent, name, _Sage(layer))
            elif isinstance(layer, GATv2Conv):
                setattr(parent, name, _Attention(layer))
    return network
