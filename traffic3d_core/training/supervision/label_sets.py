"""Losses against labels that may name a set of classes."""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from traffic3d_core.classes import OBSTACLE
from traffic3d_core.datasets.frame import LABEL_SETS

_ADMITS = torch.ones(len(LABEL_SETS) + 1, OBSTACLE + 1)  # the last row is for no label, which costs nothing
for _index, _members in enumerate(LABEL_SETS):
    _ADMITS[_index] = 0
    _ADMITS[_index, list(_members)] = 1
_MOST_CLASSES = 5  # a wider set says too little to have an IoU
_SMOOTHING_CELLS = 60  # keeps a class of a few cells from ruling its batch


def class_probabilities(logits: Tensor) -> Tensor:
    """B×K×H×W gives B×H×W×K."""
    return logits.permute(0, 2, 3, 1).float().softmax(-1)


@cache
def _admits(classes: int, device: torch.device) -> Tensor:
    return _ADMITS[:, :classes].to(device)


def _rows(labels: Tensor) -> Tensor:
    return labels.long().clamp(max=len(LABEL_SETS))


def set_cross_entropy(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Minus the log of the summed probability of each pixel's set: B×H×W×K and B×H×W give B×H×W."""
    admitted = F.embedding(_rows(labels), _admits(probabilities.shape[-1], labels.device))
    return -((probabilities * admitted).sum(-1) + 1e-20).log()


def set_overlap_loss(probabilities: Tensor, labels: Tensor) -> Tensor:
    """One less the mean soft IoU of the sets in a batch. A pixel counts against a set only if it rules it out."""
    admits = _admits(probabilities.shape[-1], labels.device)
    is_in = (_rows(labels).flatten(1)[:, None] == torch.arange(len(admits), device=labels.device)[:, None]).float()
    counts = is_in.sum(dim=(0, 2))
    said = (is_in @ probabilities.flatten(1, 2)).sum(dim=0) @ admits.T  # true set × said set
    wrong = (said * (admits @ admits.T == 0)).sum(dim=0)
    lost = (counts + wrong - said.diagonal()) / (counts + wrong + _SMOOTHING_CELLS)
    is_present = (counts > 0) & (admits == 0).any(dim=1) & (admits.sum(dim=1) < _MOST_CLASSES)
    return (lost * is_present).sum() / is_present.sum().clamp(min=1)
