"""Matching slots to vertices, and the loss."""

from __future__ import annotations

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn import functional

from traffic3d_core.arrays import Array
from traffic3d_core.wireframes.encoding import Encoding
from traffic3d_core.wireframes.manifest import RADIUS
from traffic3d_core.wireframes.wireframe import Wireframe, lengths, to_segments

WEIGHTS = {"flow": 1.0, "endpoint": 0.5, "validity": 0.2, "edges": 0.2, "votes": 0.3}
_REACH = 2.0  # in the network's units
_NULL_WEIGHT = 0.05
_RIGHT_M = 0.5
_SMOOTH = 0.05
_LOGIT_GAIN = RADIUS  # positions are RADIUS times as large as in a unit sphere, and so are their losses


def matched(starts: Array, vertices: Array) -> Array:
    """Each slot's vertex, or -1. Hungarian matching gives every vertex a slot. The spare slots near a vertex go to
    it as well, and are merged afterwards: that is several times as much to learn from in each step.
    """
    apart = cdist(starts, vertices)
    vertex = np.where(apart.min(1) < _REACH, apart.argmin(1), -1)
    slots, theirs = linear_sum_assignment(apart)
    vertex[slots] = theirs
    return vertex


def targets(scene: Encoding, truth: Wireframe, starts: Array, times: Array) -> dict[str, Array]:
    """For one scene, with M×S×3 slot `starts`, each set at one of M flow `times`."""
    vertices, xyz = scene.frame.inward(truth.vertices), scene.inputs["xyz"]
    vertex = np.array([matched(own, vertices) for own in starts])
    ends = np.where(vertex[..., None] >= 0, vertices[vertex], starts)
    to_edges, _ = to_segments(xyz, vertices[truth.edges])
    to_edge = to_edges[np.arange(len(xyz)), lengths(to_edges).argmin(1)]
    to_vertex = vertices[cdist(xyz, vertices).argmin(1)] - xyz
    return {
        "slots": starts + times[:, None, None] * (ends - starts),
        "time": times,
        "ends": ends,
        "real": vertex >= 0,
        "joined": truth.adjacency()[vertex[:, :, None], vertex[:, None]],
        "unit_m": np.full(len(times), scene.frame.unit_m, np.float32),
        "point_votes": np.c_[to_vertex, to_edge][None],
        "token_votes": to_vertex[scene.inputs["anchors"]][None],
    }


def _smooth_l1(error: Tensor) -> Tensor:
    return functional.smooth_l1_loss(error, torch.zeros_like(error), beta=_SMOOTH, reduction="none").sum(-1)


def _mean(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight).sum() / weight.sum().clamp(min=1)


def loss_terms(scene: dict[str, Tensor], flow: dict[str, Tensor], wanted: dict[str, Tensor]) -> dict[str, Tensor]:
    """The paper's four terms, and the encoder's votes. A slot is valid as far as it ends on a vertex."""
    real, unit_m = wanted["real"], wanted["unit_m"][:, None, None]
    weight = torch.where(real, 1.0, _NULL_WEIGHT)
    velocity = (wanted["ends"] - wanted["slots"]) / (1 - wanted["time"][:, None, None])
    error = flow["guesses"] - wanted["ends"]
    missed_m = (error[-1].detach() * unit_m).norm(dim=-1)
    valid = real * torch.sigmoid((1.2 * _RIGHT_M - missed_m) / 0.1)
    focal = (flow["validity"].sigmoid() - valid).abs().detach() + 0.25
    validity = functional.binary_cross_entropy_with_logits(flow["validity"], valid, focal)
    near = real * (0.1 + (missed_m < 2 * _RIGHT_M))
    edges = functional.binary_cross_entropy_with_logits(flow["edges"], wanted["joined"].float(), reduction="none")
    votes = [
        _mean(_smooth_l1(ours - theirs), theirs.norm(dim=-1) < _REACH)
        for name in ("point_votes", "token_votes")
        for ours, theirs in zip(scene[name].split(3, -1), wanted[name].split(3, -1), strict=True)
    ]
    # The logarithm keeps a slot that cannot know its vertex from drowning those that need centimetres.
    return {
        "flow": _mean(_smooth_l1(flow["velocity"] - velocity).log1p(), weight),
        "endpoint": _mean(_smooth_l1(error).log1p().mean(0), weight),
        "validity": _LOGIT_GAIN * validity,
        "edges": 2 * _LOGIT_GAIN * _mean(edges, near[:, :, None] * near[:, None]),
        "votes": torch.stack(votes).mean(),
    }
