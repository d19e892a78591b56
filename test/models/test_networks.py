import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from traffic3d_core.inference.manifest import SHIPPED_MODEL
from traffic3d_core.inference.torch_model import Model, load_model
from traffic3d_core.models.architecture import Architecture, Exit
from traffic3d_core.models.bifpn import BiFPNBlock
from traffic3d_core.models.edge_sage import EdgeAwareSAGEConv
from traffic3d_core.models.image_network import UpToExit


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("kind", "graph", "millions"), [("sage", 28_736, 4.36), ("gatv2", 29_312, 4.36), ("hybrid", 62_016, 4.39)]
)
def test_the_paper_configuration_has_the_counts_of_its_section_7_1(kind, graph, millions):
    model = Model(Architecture("paper", width=32, graph=kind))
    assert count(model.graph.relational) == graph
    assert count(model) / 1e6 == pytest.approx(millions, abs=0.005)


def test_the_standard_unet_is_four_times_the_light_one_and_keeps_the_resolution():
    network = Model(Architecture("paper", width=64)).image.eval()
    assert count(network) / 1e6 == pytest.approx(17.3, abs=0.05)
    assert UpToExit(network, "balanced")(torch.rand(1, 5, 32, 48))["labels"].shape == (1, 32, 48)


def test_edges_amplify_the_logits_and_only_training_has_a_boundary():
    network, channels = Model(Architecture("paper", width=4)).image.eval(), torch.rand(1, 5, 32, 32)
    plain, trained = UpToExit(network, "balanced")(channels), network(channels, ["balanced"], boundary=True)["balanced"]
    torch.testing.assert_close(trained["logits"], plain["logits"] * (1 + channels[:, 4:]), atol=1e-4, rtol=1e-4)
    assert "boundary" in trained
    assert "boundary" not in plain


def test_sage_adds_itself_to_the_mean_of_its_neighbours_and_edges():
    layer = EdgeAwareSAGEConv(1, 1, 1)
    for parameter, value in zip(layer.parameters(), (2.0, 0.5, 3.0, 10.0), strict=True):  # own, bias, neighbour, edge
        parameter.data.fill_(value)
    out = layer(torch.tensor([[1.0], [2], [4], [8]]), torch.tensor([[1, 2], [0, 0]]), torch.tensor([[0.1], [0.3]]))
    assert out[:, 0].tolist() == pytest.approx([2 + 0.5 + (3 * 2 + 1 + 3 * 4 + 3) / 2, 4.5, 8.5, 16.5])


def test_fusion_weights_mean_the_same_in_training_and_inference():
    weight, x = BiFPNBlock(4).weights[0], torch.rand(1, 4, 3, 3)
    weight.log_weight.data.fill_(np.log(3))
    torch.testing.assert_close(weight.train()(x), 3 * x)
    torch.testing.assert_close(weight.eval()(x), 3 * x)


def test_the_shipped_model_is_within_its_budgets():
    model = load_model(SHIPPED_MODEL)
    assert count(model) < 10e6
    assert count(model.graph) < 500e3
    assert sum(path.stat().st_size for path in SHIPPED_MODEL.rglob("*")) < 30e6


def test_full_heads_start_where_the_separable_ones_that_they_inherit_are():
    old, new = Model(Architecture()).eval(), Model(Architecture(heads="full")).eval()
    new.inherit(old)
    channels = torch.rand(1, 5, 64, 96)
    before, after = (model.image(channels, ["fast"])["fast"] for model in (old, new))
    assert count(new.image) > count(old.image)
    for name in ("objects", "log_pixel_m"):
        torch.testing.assert_close(after[name], before[name], atol=1e-5, rtol=1e-4)


def test_a_shared_exit_runs_balanceds_heads_and_has_none_of_its_own():
    network = Model(Architecture(exits=(Exit("fast", 3, 400, shared=True), Exit("balanced", 3)))).image.eval()
    assert list(network.body.exits) == ["balanced"]
    channels = torch.rand(1, 5, 64, 64)
    torch.testing.assert_close(*(UpToExit(network, name)(channels) for name in ("fast", "balanced")))
    with pytest.raises(ValueError, match="as many blocks"):
        Architecture(exits=(Exit("fast", 2, shared=True), Exit("balanced", 3)))
