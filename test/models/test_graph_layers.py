import pytest

pytest.importorskip("torch")

import torch

from traffic3d_core.inference.networks import OnnxNetwork
from traffic3d_core.models import layout
from traffic3d_core.models.architecture import Architecture
from traffic3d_core.models.export import export_graph_network
from traffic3d_core.models.gatv2 import GATv2Conv
from traffic3d_core.models.graph_network import GraphNetwork

# Node 0 hears nobody, and one edge is there twice.
EDGES = [[0, 0, 1, 3, 3], [1, 2, 2, 1, 1]]


def test_gatv2_is_its_equation():
    torch.manual_seed(0)
    layer, x, edge_attr = GATv2Conv(3, 4, edge_dim=2, heads=2), torch.randn(4, 3), torch.randn(5, 2)
    sources, edges = x[[0, 1, 2]], torch.cat([edge_attr[1:3], edge_attr[1:3].mean(0, keepdim=True)])  # those of node 2
    pairs = torch.nn.functional.leaky_relu(layer.lin_l(sources) + layer.lin_r(x[2]) + layer.lin_edge(edges), 0.2)
    attention = (pairs.view(3, 2, 2) * layer.att).sum(2, keepdim=True).softmax(0)
    found = layer(x, torch.tensor(EDGES), edge_attr)
    torch.testing.assert_close(found[2], (attention * layer.lin_l(sources).view(3, 2, 2)).sum(0).flatten())
    torch.testing.assert_close(found[0], layer.lin_l(x[0]))


@pytest.mark.parametrize("configuration", ["default", "paper"])
def test_the_exported_graph_network_gives_what_torch_does(configuration):
    torch.manual_seed(0)
    network = GraphNetwork(Architecture(configuration, graph="hybrid")).eval()
    for parameter in network.parameters():  # some biases start at zero
        parameter.data += 0.05 * torch.randn_like(parameter)
    exported = OnnxNetwork(export_graph_network(network).SerializeToString(), 1)
    for count, edges in ((4, EDGES), (1, [[], []]), (60, torch.randint(60, (2, 700)).tolist())):
        graph = {
            "label": torch.randint(19, (count,)),
            "nodes": torch.randn(count, layout.GEOMETRY_COLUMNS + layout.CUE_COLUMNS),
            "edge_index": torch.tensor(edges, dtype=torch.int64),
            "edge_attr": torch.randn(len(edges[0]), layout.EDGE_COLUMNS),
        }
        found = exported(**{name: value.numpy() for name, value in graph.items()})
        for name, value in network(**graph).items():
            assert found[name] == pytest.approx(value.detach().numpy(), abs=1e-4)
