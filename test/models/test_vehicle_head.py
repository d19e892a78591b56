import math

import pytest

pytest.importorskip("torch")

import torch

from traffic3d_core.models import layout
from traffic3d_core.models.architecture import Architecture, Exit
from traffic3d_core.models.image_network import ImageNetwork, UpToExit
from traffic3d_core.models.keypoint_heads import CoordinateHead, HeatmapHead
from traffic3d_core.models.shape_attention import ShapeAttention
from traffic3d_core.training.supervision.vehicle_losses import rotation_loss, space_loss, translation_loss


@pytest.mark.parametrize(("kind", "shape"), [(CoordinateHead, (2, 66, 2, 112)), (HeatmapHead, (2, 66, 28, 28))])
def test_logits_that_minimise_a_heads_loss_decode_to_the_visible_keypoints(kind, shape):
    torch.manual_seed(0)
    head, target = kind(8), torch.rand(2, 66, 3) * 0.8 + 0.1
    target[..., 2] = target[..., 2] > 0.5
    assert head(torch.rand(2, 8, 7, 7)).shape == shape
    optimiser = torch.optim.Adam([logits := torch.zeros(shape, requires_grad=True)], lr=0.2)
    for _ in range(100):
        optimiser.zero_grad()
        head.loss(logits, target).backward()
        optimiser.step()
    found, is_visible = head.decode(logits), target[..., 2] > 0
    assert (found - target)[is_visible][:, :2].abs().max() < 0.02
    assert found[is_visible][:, 2].min() > 0.8 > 0.1 > found[~is_visible][:, 2].max()


def test_a_shape_starts_as_a_blend_of_the_templates():
    shape = ShapeAttention(16, 488)
    offset = (shape(torch.randn(1, 16)).flatten() - shape.mean).detach().double()
    templates = torch.cat([shape.offsets.T.double(), torch.ones(1, 8)])
    weights = torch.linalg.lstsq(templates, torch.cat([offset, torch.ones(1)])[:, None]).solution
    torch.testing.assert_close((shape.offsets.T.double() @ weights)[:, 0], offset, atol=1e-5, rtol=0)
    assert weights.min() > 0


def test_the_pose_losses_are_the_papers():
    one = torch.ones(1)
    assert rotation_loss(3.0 * one, -3.0 * one).item() == pytest.approx(2 * math.pi - 6, abs=1e-6)
    assert translation_loss(
        torch.tensor([[1.0, 2, 14]]), 2 * one, torch.tensor([[0.0, 0, 10]])
    ).item() == pytest.approx(3 + 2 * 2**0.5 + math.log(2))
    nose, centre = torch.tensor([[[2.0, 0, 0]]]), torch.zeros(1, 3)
    assert (
        space_loss((nose, 0 * one, centre + torch.tensor([1, 0, 0])), (nose, 0 * one, centre)).item() == 2
    )  # not in the rotated space
    assert space_loss((nose, math.pi * one, centre), (nose, 0 * one, centre)).item() == pytest.approx(
        8
    )  # nor this in the moved one


def test_a_mirrored_exit_answers_a_mirror_image_with_the_mirror_image():
    network = UpToExit(ImageNetwork(Architecture(exits=(Exit("balanced", 1, mirrored=True),))), "balanced").eval()
    ours, theirs = network(channels := torch.rand(1, 5, 64, 96)), network(channels.flip(-1))
    torch.testing.assert_close(ours["logits"], theirs["logits"].flip(-1))
    torch.testing.assert_close(
        ours["objects"][:, layout.SIDES][:, 0], theirs["objects"][:, layout.SIDES][:, 2].flip(-1)
    )
    torch.testing.assert_close(
        ours["objects"][:, layout.HEADING][:, 1], -theirs["objects"][:, layout.HEADING][:, 1].flip(-1)
    )
