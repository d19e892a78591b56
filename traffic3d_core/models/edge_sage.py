"""GraphSAGE with edge features."""

from __future__ import annotations

from torch import Tensor, nn
from torch_geometric.nn import MessagePassing


class EdgeAwareSAGEConv(MessagePassing):
    """hᵢ' = W_s hᵢ + mean over j of (W_n hⱼ + W_e eᵢⱼ) + b.

    Nodes N×`inputs`, edges 2×E from j to i, and their features E×`edge_dim` give N×`outputs`.
    """

    def __init__(self, inputs: int, outputs: int, edge_dim: int) -> None:
        super().__init__(aggr="mean")
        self.own = nn.Linear(inputs, outputs)
        self.neighbour = nn.Linear(inputs, outputs, bias=False)
        self.edge = nn.Linear(edge_dim, outputs, bias=False)
        for layer in (self.own, self.neighbour, self.edge):
            nn.init.xavier_uniform_(layer.weight)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        return self.own(x) + self.propagate(edge_index, x=self.neighbour(x), edge_attr=edge_attr)

    def message(self, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        return x_j + self.edge(edge_attr)
