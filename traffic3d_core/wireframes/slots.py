"""From the denoiser's slots to vertices and edges, and from the first stage to the second."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from traffic3d_core.arrays import Array, Table
from traffic3d_core.wireframes.cloud import BuildingCloud
from traffic3d_core.wireframes.encoding import hull_crop

_MERGE_M = 0.4
_WORTH_A_LOOK = 0.12
_JITTER = 0.15  # in the network's units


@dataclass(frozen=True, eq=False)
class Candidate:
    """One sample's vertices (V×3), with the probability of each (V) and of each edge (V×V)."""

    vertices: Array
    validity: Array
    edges: Array


@dataclass(frozen=True, eq=False)
class Slots(Table):
    """A row for each sample: S×3 positions in the cloud's frame, and probabilities of S vertices and S×S edges."""

    xyz: Array
    validity: Array
    edges: Array

    def merged(self, sample: int) -> Candidate:
        """Slots that have come to one place are one vertex."""
        xyz, validity = self.xyz[sample], self.validity[sample]
        close, free, groups = cdist(xyz, xyz) < _MERGE_M, validity > _WORTH_A_LOOK, []
        for slot in np.argsort(-validity):
            if free[slot]:
                groups.append(free & close[slot])
                free = free & ~close[slot]
        weight = np.array(groups).reshape(-1, len(xyz)) * validity.astype(np.float64) ** 2
        weight /= weight.sum(1, keepdims=True)
        edges = weight @ self.edges[sample] @ weight.T
        return Candidate(weight @ xyz, weight @ validity, edges * (1 - np.eye(len(edges))))


def cropped(cloud: BuildingCloud, first: Slots) -> tuple[BuildingCloud, Array]:
    """For the second stage: the points around all the first stage's samples, and their edges as vectors."""
    found = [first.merged(sample) for sample in range(len(first))]
    edges = [(own.vertices[:, None] - own.vertices)[own.edges > 0.5] for own in found]
    return hull_crop(cloud, np.concatenate([own.vertices for own in found])), np.concatenate(edges)


def jittered(slots: Array, samples: int, rng: np.random.Generator) -> Array:
    """Where the second stage's slots start, for so many samples."""
    return slots + _JITTER * rng.standard_normal((samples, *slots.shape[1:]), np.float32)
