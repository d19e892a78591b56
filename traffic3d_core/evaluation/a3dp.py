"""A3DP, ApolloCar3D's average precision, which a car meets on shape, translation and rotation at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.evaluation.statistics import Part, coco_precision

_MAX_DEPTH_M = 100.0
_SHAPE = np.linspace(0.5, 0.95, 10)
_TRANSLATION = {"abs": np.linspace(2.8, 0.1, 10), "rel": np.linspace(0.1, 0.01, 10)}
_ROTATION_DEG = {"official": np.linspace(50, 5, 10), "baam": np.linspace(30, 3, 10)}
_LOOSE, _STRICT = 0, 5
_VIEWS, _SIDE_PX, _PX_PER_M = 10, 160, 25


@dataclass(frozen=True, eq=False)
class Cars:
    """What is scored of the cars that we give for a frame."""

    score: Array
    center: Array
    rotation: Array
    triangles: Sequence[Array]
    """For each, T×3×3 in metres along its own axes."""


@lru_cache(maxsize=256)
def _silhouettes(triangles: bytes) -> Array:
    corners = np.frombuffer(triangles).reshape(-1, 3, 3)
    masks = np.zeros((_VIEWS, _SIDE_PX, _SIDE_PX), np.uint8)
    for mask, yaw in zip(masks, np.linspace(0, 2 * np.pi, _VIEWS, endpoint=False), strict=True):
        flat = corners @ np.array([[np.sin(yaw), 0], [np.cos(yaw), 0], [0, -1]])
        for triangle in np.rint(16 * (flat * _PX_PER_M + _SIDE_PX / 2)).astype(np.int32):
            cv2.fillConvexPoly(mask, triangle, 1, shift=4)
    return masks.reshape(_VIEWS, -1)


def shape_similarities(ours: Sequence[Array], theirs: Sequence[Array]) -> Array:
    """For each pair of meshes, the mean IoU of their silhouettes from ten sides."""
    a, b = (
        np.reshape(
            [_silhouettes(np.ascontiguousarray(mesh, np.float64).tobytes()) for mesh in meshes],
            (-1, _VIEWS, _SIDE_PX**2),
        )
        .transpose(1, 0, 2)
        .astype(np.float32)
        for meshes in (ours, theirs)
    )
    shared = a @ b.transpose(0, 2, 1)
    return (shared / (a.sum(axis=2)[:, :, None] + b.sum(axis=2)[:, None] - shared)).mean(axis=0)


def matches(score: Array, errors: Array, limits: Array) -> Array:
    """Whether each car is right under each row of `limits`, given N×M×3 errors against the true cars.

    Higher scores choose first. Of two true cars within the limits, the later is taken only if no error is greater.
    """
    is_right = np.zeros((len(score), len(limits)), bool)
    for level, limit in enumerate(limits):
        is_free, is_within = np.ones(errors.shape[1], bool), (errors <= limit).all(axis=2)
        for car in np.argsort(-score, kind="stable"):
            best, chosen = limit, None
            for true in np.flatnonzero(is_free & is_within[car]):
                if (errors[car, true] <= best).all():
                    best, chosen = errors[car, true], true
            if chosen is not None:
                is_free[chosen], is_right[car, level] = False, True
    return is_right


def a3dp_parts(cars: Cars, truth: Annotations) -> dict[str, Part]:
    """A3DP-Abs and -Rel within 100 m, under the official rotation thresholds and under BAAM's.

    BAAM's relative error is an L1 norm over the range, where the official one is Euclidean.
    """
    truth, near = truth[truth.center[:, 2] < _MAX_DEPTH_M], cars.center[:, 2] < _MAX_DEPTH_M
    similarity = shape_similarities(
        cars.triangles, [body.triangles * size for body, size in zip(truth.body, truth.size, strict=True)]
    )
    cosines = (np.einsum("aij,bij->ab", cars.rotation, truth.rotation) - 1) / 2
    degrees, offset = np.degrees(np.arccos(np.clip(cosines, -1, 1))), cars.center[:, None] - truth.center
    parts, score = {}, cars.score[near]
    for kind, moves in _TRANSLATION.items():
        for rules, turns in _ROTATION_DEG.items():
            moved = np.linalg.norm(offset, 1 if (kind, rules) == ("rel", "baam") else 2, axis=2)
            moved = moved / np.linalg.norm(truth.center, axis=1) if kind == "rel" else moved
            is_right = matches(
                score, np.dstack([-similarity, moved, degrees])[near], np.column_stack([-_SHAPE, moves, turns])
            )
            for suffix, levels in (("", slice(None)), ("/loose", [_LOOSE]), ("/strict", [_STRICT])):
                parts[f"a3dp_{kind}_{rules}{suffix}"] = coco_precision(score, is_right[:, levels], len(truth))
    return parts
