import math

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from traffic3d_core import Camera
from traffic3d_core import classes as c
from traffic3d_core.datasets.frame import LABEL_SETS, Annotations
from traffic3d_core.models import layout
from traffic3d_core.perception.detect import detect
from traffic3d_core.perception.maps import Maps
from traffic3d_core.perception.tuning import Tuning
from traffic3d_core.training.supervision import losses
from traffic3d_core.training.supervision.label_sets import set_overlap_loss
from traffic3d_core.training.supervision.object_losses import object_loss
from traffic3d_core.training.supervision.object_targets import object_targets


def test_an_edge_pixel_weighs_three_times_and_an_unlabelled_one_nothing():
    labels, edges = torch.tensor([[[0, 1, 255]]]), torch.tensor([[[0.0, 1, 1]]])
    loss = losses.edge_weighted_cross_entropy(torch.full((1, 1, 3, 19), 1 / 19), labels, edges)
    assert loss.item() == pytest.approx((1 + 3) / 2 * math.log(19))


def test_a_set_label_is_met_by_the_sum_of_its_classes():
    labels = torch.tensor([[[LABEL_SETS.index((c.CAR, c.TRUCK, c.BUS, c.TRAIN))]]])
    loss = losses.edge_weighted_cross_entropy(torch.full((1, 1, 1, 20), 1 / 20), labels, torch.zeros(1, 1, 1))
    assert loss.item() == pytest.approx(math.log(20 / 4))


def test_the_overlap_loss_is_one_less_the_mean_iou_and_spares_what_a_set_allows():
    any_vehicle = LABEL_SETS.index((c.CAR, c.TRUCK, c.BUS, c.TRAIN))
    true = torch.tensor([c.ROAD, c.ROAD, c.BUS, any_vehicle, c.UNLABELLED]).repeat(1, 10_000, 1)
    said = torch.tensor([c.ROAD, c.BUS, c.BUS, c.BUS, c.BUS]).repeat(1, 10_000, 1)
    loss = set_overlap_loss(torch.eye(20)[said], true)
    assert loss.item() == pytest.approx(1 / 2, abs=0.005)  # road, bus and any vehicle each have an IoU of a half


def test_the_boundary_is_the_widened_change_of_label_and_weighs_by_its_rarity():
    labels = torch.zeros(1, 4, 24, dtype=torch.uint8)
    labels[..., 12:] = c.CAR
    assert losses.boundary_truth(labels)[0, 0].nonzero().flatten().tolist() == [9, 10, 11, 12, 13, 14]
    boundary = losses.boundary_loss(torch.zeros(1, 4, 24), labels)
    assert boundary.item() == pytest.approx((6 * 4 + 18) / 24 * math.log(2))
    assert losses.combined_segmentation_loss(torch.tensor(1.0), boundary).item() == pytest.approx(1 + 0.4 * boundary)


def test_the_relational_loss_pulls_like_together_and_pushes_unlike_to_the_margin():
    features, label = torch.tensor([[0.0], [2], [0.25], [5]]), torch.tensor([1, 1, 2, 3])
    loss = losses.relational_consistency_loss(features, label, torch.tensor([[0, 0, 0], [1, 2, 3]]))
    assert loss.item() == pytest.approx((4 + 0.75**2 + 0) / 3)


def test_chamfer_distance_of_a_worked_pair():
    a, b = torch.tensor([[0.0, 0, 0], [4, 0, 0]]), torch.tensor([[1.0, 0, 0]])
    assert losses.chamfer_distance(a, b).item() == pytest.approx((1 + 9) / 2 + 1)


def test_depth_of_unknown_scale_costs_only_for_its_shape():
    said, unknown = torch.tensor([[[1.0, 2.0]]], requires_grad=True), torch.full((1, 1, 2), math.nan)
    assert losses.depth_loss(said, unknown, said.detach() + 3, torch.tensor([False])).item() == 0
    assert losses.depth_loss(said, unknown, said.detach() + 3, torch.tensor([True])).item() == 1.5
    losses.depth_loss(said, unknown, unknown, torch.tensor([False])).backward()
    assert said.grad.tolist() == [[[0, 0]]]


def test_the_correction_loss_is_least_at_the_true_deviation():
    def loss(deviation):
        outputs = torch.cat([torch.zeros(1, 10), torch.full((1, 10), math.log(deviation))], dim=1)
        return losses.correction_loss(outputs, torch.full((1, 10), 0.1))

    assert loss(0.1 * 2**0.5) < min(loss(0.12), loss(0.16))


def test_the_object_loss_leads_to_boxes_that_decode_as_they_were_labelled():
    truth = Annotations.from_boxes([c.CAR, c.PERSON, c.PERSON], [[10, 20, 70, 60], [80, 20, 90, 50], [89, 21, 99, 51]])
    targets = object_targets(truth, np.array([0.4, 2.5, -2.0]), np.zeros((8, 16), bool))
    objects = torch.zeros(1, layout.OBJECT_CHANNELS, 8, 16)
    objects[:, layout.HEAT], objects[:, layout.SIDES] = -3, 2.5
    optimiser = torch.optim.Adam([objects.requires_grad_()], 0.1)
    for step in range(200):
        optimiser.zero_grad()
        sum(object_loss(objects, *(torch.from_numpy(a)[None] for a in targets.values())).values()).backward()
        optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / 200)
        optimiser.step()
    cells = np.zeros((16, 32), np.float32)
    outputs = {"labels": cells.astype(np.uint8), "logits": np.stack([cells] * 21), "log_pixel_m": cells}
    maps = Maps.from_network(outputs | {"objects": objects[0].detach().numpy()}, Camera.from_fov(128, 64, 60), Tuning())
    found = detect(maps, 0.5, Tuning())
    found = found[np.argsort(found.box_2d[:, 0])]
    assert found.label.tolist() == truth.label.tolist()
    np.testing.assert_allclose(found.box_2d, truth.box_2d, atol=0.5)
    np.testing.assert_allclose(np.exp(1j * found.heading), np.exp(1j * np.array([0.4, 2.5, -2.0])), atol=0.05)


def test_the_depth_error_loss_is_least_at_the_true_deviation():
    def loss(deviation):
        said, unknown = torch.zeros(1, 2, 2), torch.full((1, 2, 2), math.nan)
        return losses.depth_error_loss(torch.full((1, 1, 1), math.log(deviation)), said, said + 0.1, unknown)

    assert loss(0.1 * 2**0.5) < min(loss(0.12), loss(0.16))


def test_the_depth_gradients_see_a_wrong_shape_and_not_a_wrong_scale():
    true, unknown = torch.zeros(1, 20, 20), torch.full((1, 20, 20), torch.nan)

    def added(said):
        return torch.diff(
            torch.stack([losses.depth_loss(said, true, unknown, torch.tensor([True]), 0, w) for w in (0, 1)])
        )

    assert added(true + 0.3) == 0
    assert added(true + torch.linspace(0, 0.3, 20)) > 0.01
