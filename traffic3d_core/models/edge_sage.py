"""GraphSAGE with edge features."""

from __future__ import annotations

from torch import Tensor, nn

from traffic3d_core.models.aggregation import mean_at_nodes


class EdgeAwareSAGEConv(nn.Module):
    """hᵢ' = W_s hᵢ + mean over j of (W_n hⱼ + W_e eᵢⱼ) + b.

    Nodes N×`inputs`, edges 2×E from j to i, and their features E×`edge_dim` give N×`outputs`.
    """

    def __init__(self, inputs: int, outputs: int, edge_dim: int) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, outputs)
        self.neighbour = nn.Linear(inputs, outputs, bias=False)
        self.edge = nn.Linear(edge_dim, outputs, bias=False)
        for layer in (self.own, self.neighbour, self.edge):
            nn.init.xavier_uniform_(layer.weight)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        heard, edges = (
            mean_at_nodes(sent, edge_index[1], x.shape[0]) for sent in (x.index_select(0, edge_index[0]), edge_attr)
        )
        return self.own(x) + self.neighbour(heard) + self.edge(edges)
