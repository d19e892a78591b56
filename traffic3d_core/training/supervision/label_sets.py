"""Losses against labels that may name a set of classes."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from traffic3d_core.classes import BONNET
from traffic3d_core.datasets.frame import LABEL_SETS

_ADMITS = torch.ones(256, BONNET + 1)  # an unlabelled pixel admits every class, and so costs nothing
for _index, _members in enumerate(LABEL_SETS):
    _ADMITS[_index] = 0
    _ADMITS[_index, list(_members)] = 1
_SMOOTHING_CELLS = 60  # keeps a class of a few cells from ruling its batch


def class_probabilities(logits: Tensor) -> Tensor:
    """B×K×H×W gives B×H×W×K."""
    return logits.permute(0, 2, 3, 1).float().softmax(-1)


def _admits(probabilities: Tensor) -> Tensor:
    return _ADMITS[:, : probabilities.shape[-1]].to(probabilities.device)


def set_cross_entropy(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Minus the log of the summed probability of each pixel's set: B×H×W×K and B×H×W give B×H×W."""
    return -((probabilities * F.embedding(labels.long(), _admits(probabilities))).sum(-1) + 1e-20).log()


def set_overlap_loss(probabilities: Tensor, labels: Tensor) -> Tensor:
    """One less the mean soft IoU of the sets in a batch. A pixel counts against a set only if it rules it out."""
    labels, admits = labels.flatten().long(), _admits(probabilities)
    counts = labels.bincount(minlength=len(admits))
    said = torch.zeros_like(admits).index_add(0, labels, probabilities.flatten(0, 2)) @ admits.T  # true set × said set
    wrong = (said * (admits @ admits.T == 0)).sum(dim=0)
    lost = (counts + wrong - said.diagonal()) / (counts + wrong + _SMOOTHING_CELLS)
    is_present = (counts > 0) & (admits == 0).any(dim=1)
    return (lost * is_present).sum() / is_present.sum().clamp(min=1)
