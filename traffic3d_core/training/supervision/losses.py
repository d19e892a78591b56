"""The proposal's five losses, and those of the heads that we add. A NaN target is unknown, and costs nothing."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from traffic3d_core.classes import UNLABELLED
from traffic3d_core.models import layout
from traffic3d_core.training.supervision.label_sets import set_cross_entropy

_EDGE_WEIGHT = 2.0
_MAX_BOUNDARY_WEIGHT = 20.0
_MARGIN = 1.0
_GRADIENT_STEPS_CELLS = (3, 12)


def edge_weighted_cross_entropy(
    probabilities: Tensor, labels: Tensor, edges: Tensor, label_weights: Tensor | None = None
) -> Tensor:
    """The mean over labelled pixels of (1 + 2 C) CE. With C = 0 it is the plain cross-entropy."""
    weights = (1 + _EDGE_WEIGHT * edges) * (1 if label_weights is None else label_weights[labels.long()])
    return (set_cross_entropy(probabilities, labels) * weights).sum() / (labels != UNLABELLED).sum().clamp(min=1)


def boundary_truth(labels: Tensor, reach: int = 2) -> Tensor:
    """Where the Laplacian of the labels is not zero, widened by `reach` cells. Unlabelled cells make no boundary."""
    values = F.pad(torch.where(labels == UNLABELLED, math.nan, labels.float())[:, None], (1,) * 4, mode="replicate")
    around = values[..., 1:-1, :-2] + values[..., 1:-1, 2:] + values[..., :-2, 1:-1] + values[..., 2:, 1:-1]
    changes = ((around - 4 * values[..., 1:-1, 1:-1]).abs() > 0.5).float()
    return F.max_pool2d(changes, 2 * reach + 1, 1, reach)[:, 0]


def boundary_loss(logits: Tensor, labels: Tensor, reach: int = 2) -> Tensor:
    """Binary cross-entropy against `boundary_truth`, whose rare positives weigh min(|Ω| / |Ω₊|, 20)."""
    truth, known = boundary_truth(labels, reach), labels != UNLABELLED
    total = known.sum().clamp(min=1)
    positive_weight = (total / (truth * known).sum().clamp(min=1)).clamp(max=_MAX_BOUNDARY_WEIGHT)
    each = F.binary_cross_entropy_with_logits(logits.float(), truth, pos_weight=positive_weight, reduction="none")
    return (each * known).sum() / total


def combined_segmentation_loss(cross_entropy: Tensor, boundary: Tensor, boundary_weight: float = 0.4) -> Tensor:
    """L_CE + λ L_boundary."""
    return cross_entropy + boundary_weight * boundary


def relational_consistency_loss(features: Tensor, label: Tensor, edge_index: Tensor) -> Tensor:
    """The mean over edges of d² within a class, and of max(0, 1 - d)² between classes."""
    source, target = edge_index
    squared = (features[source] - features[target]).square().sum(dim=1)
    apart = (_MARGIN - (squared + 1e-9).sqrt()).relu().square()
    return torch.where(label[source] == label[target], squared, apart).sum() / max(len(source), 1)


def chamfer_distance(a: Tensor, b: Tensor) -> Tensor:
    """The mean squared distance from each cloud to its nearest point in the other, summed both ways."""

    def one_way(points: Tensor, others: Tensor) -> Tensor:
        return torch.cat([torch.cdist(part, others).amin(dim=1) for part in points.split(1024)]).square().mean()

    return one_way(a, b) + one_way(b, a)


def _mean_l1(error: Tensor) -> Tensor:
    return error.nan_to_num().abs().sum() / error.isfinite().sum().clamp(min=1)


def _relative(log_error: Tensor) -> Tensor:
    """As it is where too near, and (ours - true) / true up to twice too far, which is the worse way to be wrong."""
    known = log_error.nan_to_num()
    capped = known.clamp(0, math.log(2))
    return log_error + (capped.expm1() - capped) + (known - capped).relu()


def _gradients(error: Tensor) -> Tensor:
    """How much the error changes from place to place. It sees a wrong shape, even where the scale is wrong too."""
    changes = (
        each[:, step:] - each[:, :-step] for each in (error, error.transpose(1, 2)) for step in _GRADIENT_STEPS_CELLS
    )
    return torch.stack([_mean_l1(change) for change in changes]).mean()


def depth_loss(
    log_pixel_m: Tensor,
    measured: Tensor,
    taught: Tensor,
    is_to_scale: Tensor,
    taught_weight: float = 0.5,
    gradient_weight: float = 0.0,
) -> Tensor:
    """The relative error against LiDAR; and against the teacher, up to any scale that is unknown."""

    def loss(error: Tensor) -> Tensor:
        return _mean_l1(_relative(error)) + (gradient_weight * _gradients(error) if gradient_weight else 0)

    error = log_pixel_m.float() - taught
    offset = error.detach().nanmean(dim=(1, 2), keepdim=True) * ~is_to_scale[:, None, None]
    return loss(log_pixel_m.float() - measured) + taught_weight * loss(error - offset)


def depth_error_loss(log_error: Tensor, log_pixel_m: Tensor, measured: Tensor, taught: Tensor) -> Tensor:
    """The Laplace likelihood of the depth's errors, which are taken as given. `log_error` is of their deviation."""
    error = (log_pixel_m.detach().float() - torch.where(measured.isfinite(), measured, taught)).abs()
    log_error = F.interpolate(log_error[:, None].float(), error.shape[1:])[:, 0].clamp(-5, 1)
    each = math.sqrt(2) * error.nan_to_num() * (-log_error).exp() + log_error
    return (each * error.isfinite()).sum() / error.isfinite().sum().clamp(min=1)


def visibility_loss(logits: Tensor, visibility: Tensor) -> Tensor:
    """Cross-entropy on why each cell cannot be seen."""
    each = F.cross_entropy(logits.float(), visibility.long(), ignore_index=UNLABELLED, reduction="none")
    return each.sum() / (visibility != UNLABELLED).sum().clamp(min=1)


def correction_loss(outputs: Tensor, ideal: Tensor) -> Tensor:
    """The Laplace likelihood of the ideal corrections, so that the network also learns how unsure it is."""
    correction, log_deviation = outputs.chunk(2, dim=1)
    known = ideal.isfinite()
    each = math.sqrt(2) * (correction - ideal.nan_to_num()).abs() * (-log_deviation).exp() + log_deviation
    weight = known * torch.where(torch.arange(ideal.shape[1], device=ideal.device) == layout.SHIFT.start, 3.0, 1.0)
    return (each * weight).sum() / weight.sum().clamp(min=1)
