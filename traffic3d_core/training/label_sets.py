"""Cross-entropy against labels that may name a set of classes."""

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


def set_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Minus the log of the summed probability of each pixel's set: B×K×H×W and B×H×W give B×H×W."""
    probabilities = logits.permute(0, 2, 3, 1).float().softmax(-1)
    admitted = F.embedding(labels.long(), _ADMITS[:, : logits.shape[1]].to(logits.device))
    return -((probabilities * admitted).sum(-1) + 1e-20).log()
