"""GATv2 (Brody, Alon and Yahav), with edge features."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from traffic3d_core.models.aggregation import attend_at_nodes, mean_at_nodes


class GATv2Conv(nn.Module):
    """hᵢ' = Σⱼ αᵢⱼ W_l hⱼ + b, where αᵢ is the softmax over j of aᵀ LeakyReLU(W_l hⱼ + W_r hᵢ + W_e eᵢⱼ).

    Each node also hears itself, over an edge with the mean of its other edges' features. Nodes N×`inputs`, edges 2×E
    from j to i, and their features E×`edge_dim` give N×`outputs`, which the `heads` share out.
    """

    def __init__(self, inputs: int, outputs: int, edge_dim: int, heads: int = 1) -> None:
        super().__init__()
        self.lin_l, self.lin_r = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs)
        self.lin_edge = nn.Linear(edge_dim, outputs, bias=False)
        self.att, self.bias = nn.Parameter(torch.empty(1, heads, outputs // heads)), nn.Parameter(torch.zeros(outputs))
        for weight in (self.lin_l.weight, self.lin_r.weight, self.lin_edge.weight, self.att.data[0]):
            nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        nodes, by_head = x.shape[0], (-1, *self.att.shape[1:])
        edge_attr = torch.cat([edge_attr, mean_at_nodes(edge_attr, edge_index[1], nodes)])
        source, target = (torch.cat([edge_index[end], torch.arange(nodes, device=x.device)]) for end in (0, 1))
        sent = self.lin_l(x).index_select(0, source)
        pairs = F.leaky_relu(sent + self.lin_r(x).index_select(0, target) + self.lin_edge(edge_attr), 0.2)
        logits = (pairs.view(by_head) * self.att).sum(dim=2)
        return attend_at_nodes(sent.view(by_head), logits, target, nodes).flatten(1) + self.bias
