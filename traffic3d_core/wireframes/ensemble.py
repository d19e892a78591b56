"""One wireframe from several samples: the medoid's vertices, moved to where the samples agree."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from traffic3d_core.arrays import Array
from traffic3d_core.wireframes.slots import Candidate
from traffic3d_core.wireframes.wireframe import Wireframe, split_at_vertices

_SAME_M = 0.8
_VALID, _JOINED = 0.25, 0.25
_PASSED_M = 0.25


def _pairs(one: Candidate, other: Candidate) -> tuple[Array, Array, Array]:
    """The rows of the vertices that the two share, and from 0 to 1 how near each pair is."""
    apart = np.minimum(cdist(one.vertices, other.vertices), _SAME_M)
    ours, theirs = linear_sum_assignment(apart)
    same = apart[ours, theirs] < _SAME_M
    return ours[same], theirs[same], 1 - (apart[ours, theirs][same] / _SAME_M) ** 2


def agreement(one: Candidate, other: Candidate) -> float:
    """From 0 to 1: the mean of how much of their vertices, and of their edges, the two share."""
    ours, theirs, nearness = _pairs(one, other)
    vertices = nearness @ np.minimum(one.validity[ours], other.validity[theirs])
    first, second = (own.edges * np.outer(own.validity, own.validity) for own in (one, other))
    edges = np.minimum(first[ours][:, ours], second[theirs][:, theirs]).sum()
    return vertices / (one.validity.sum() + other.validity.sum() + 1e-9) + edges / (first.sum() + second.sum() + 1e-9)


def consensus(samples: Sequence[Candidate]) -> tuple[Candidate, float]:
    """The medoid, with each vertex and probability averaged over the samples; and its mean agreement with them."""
    agreements = np.zeros((len(samples),) * 2)
    for one, other in combinations(range(len(samples)), 2):
        agreements[one, other] = agreements[other, one] = agreement(samples[one], samples[other])
    medoid = samples[agreements.sum(1).argmax()]
    count = len(medoid.vertices)
    moved, validity = np.zeros((count, 3)), np.zeros(count)
    edges, shared = np.zeros((2, count, count))
    for sample in samples:
        ours, theirs, _ = _pairs(medoid, sample)
        weight = sample.validity[theirs]
        moved[ours] += weight[:, None] * (sample.vertices[theirs] - medoid.vertices[ours])
        validity[ours] += weight
        edges[np.ix_(ours, ours)] += np.outer(weight, weight) * sample.edges[theirs][:, theirs]
        shared[np.ix_(ours, ours)] += np.outer(weight, weight)
    agreed = Candidate(medoid.vertices + moved / validity[:, None], validity / len(samples), edges / shared)
    return agreed, float(agreements.sum(1).max() / (len(samples) - 1)) if len(samples) > 1 else 1.0


def decided(candidate: Candidate) -> Wireframe:
    """The likely edges between the likely vertices."""
    valid = candidate.validity > _VALID
    joined = (candidate.edges > _JOINED) & valid & valid[:, None]
    used = joined.any(1)
    vertices, likelihood = candidate.vertices[used], candidate.edges[used][:, used]
    edges = split_at_vertices(vertices, np.argwhere(np.triu(joined[used][:, used])), _PASSED_M)
    return Wireframe(vertices, edges, candidate.validity[used], likelihood[edges[:, 0], edges[:, 1]])
