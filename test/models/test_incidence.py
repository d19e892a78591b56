import pytest

pytest.importorskip("torch")

import torch

from traffic3d_core.inference.networks import OnnxNetwork
from traffic3d_core.models import layout
from traffic3d_core.models.architecture import Architecture
from traffic3d_core.models.export import export_graph_network
from traffic3d_core.models.graph_network import GraphNetwork

# Node 0 hears nobody, node 2 has an edge to itself, and one edge is there twice.
EDGES = [[0, 0, 1, 2, 3, 3], [1, 2, 2, 2, 1, 1]]


@pytest.mark.parametrize("configuration", ["default", "paper"])
def test_the_exported_graph_network_gives_what_pytorch_geometric_does(configuration):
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
