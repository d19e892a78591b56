"""Vertices, and the straight edges between them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from traffic3d_core.arrays import Array


@dataclass(frozen=True, eq=False)
class Wireframe:
    """`vertices` is V×3, and `edges` is E×2 rows of it. Each has a confidence from 0 to 1."""

    vertices: Array
    edges: Array
    vertex_confidence: Array
    edge_confidence: Array

    @classmethod
    def certain(cls, vertices: Array, edges: Array) -> Wireframe:
        """One that is known, and not estimated."""
        return cls(vertices, edges, np.ones(len(vertices)), np.ones(len(edges)))

    @property
    def segments(self) -> Array:
        """E×2×3: the ends of each edge."""
        return self.vertices[self.edges]

    def adjacency(self) -> Array:
        """V×V, true where an edge joins the two."""
        joined = np.zeros((len(self.vertices),) * 2, bool)
        joined[self.edges[:, 0], self.edges[:, 1]] = True
        return joined | joined.T


def to_segments(points: Array, segments: Array) -> tuple[Array, Array]:
    """From each of N points to the nearest place on each of E segments (N×E×3), and how far along that is (N×E)."""
    start, along = segments[:, 0], segments[:, 1] - segments[:, 0]
    share = np.clip((points @ along.T - (start * along).sum(1)) / np.maximum((along**2).sum(1), 1e-12), 0, 1)
    return start + share[..., None] * along - points[:, None], share


def lengths(vectors: Array) -> Array:
    """Along the last axis. Several times quicker than `np.linalg.norm`, for short vectors."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def split_at_vertices(vertices: Array, edges: Array, within_m: float) -> Array:
    """The edges, each once, cut wherever they pass another vertex."""
    offset, share = to_segments(vertices, vertices[edges])
    passed = (lengths(offset) < within_m) & (share > 0) & (share < 1)
    pieces = set()
    for index, (first, last) in enumerate(edges.tolist()):
        between = [v for v in np.flatnonzero(passed[:, index]).tolist() if v not in (first, last)]
        chain = [first, *sorted(between, key=share[:, index].__getitem__), last]
        pieces |= {(min(pair), max(pair)) for pair in pairwise(chain) if pair[0] != pair[1]}
    return np.array(sorted(pieces), np.int64).reshape(-1, 2)
