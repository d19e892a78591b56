"""The scene graph's edges."""

from __future__ import annotations

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.boxes import covered
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.perception.graph import NEAR_M, distances
from traffic3d_core.scene import RELATIONS, Primitives, Relations

_AHEAD_M = 30.0
_LANE_HALF_WIDTH_M = 1.5
_OCCLUDED_SHARE = 0.1


def relate(primitives: Primitives, ground: Ground, support: Array) -> Relations:
    """All relations, on the ground plane. Road users are the first rows; `support` has the node under each, or -1."""
    xy = ground.to_ground(primitives.center)[:, :2]
    between = distances(xy)
    users = np.count_nonzero(c.IS_OBJECT[primitives.label])
    position, box_2d = xy[:users] @ (1, 1j), primitives.box_2d[:users]
    # Each source as the target sees it: the real part is ahead, and the imaginary part to the left.
    seen = (position[:, None] - position) * np.exp(-1j * ground.azimuths(primitives.rotation[:users, :, 0]))
    is_nearer = np.abs(position)[:, None] < np.abs(position)
    pairs = {
        "on": (held := (support >= 0).nonzero()[0], support[held]),
        "near": np.nonzero(between < NEAR_M),
        "ahead_of": np.nonzero((seen.real > 0) & (seen.real <= _AHEAD_M) & (np.abs(seen.imag) <= _LANE_HALF_WIDTH_M)),
        "occludes": np.nonzero(is_nearer & (covered(box_2d, box_2d).T >= _OCCLUDED_SHARE)),
    }
    source, target = np.concatenate([pairs[name] for name in RELATIONS], axis=1)
    relation = np.arange(len(RELATIONS)).repeat([len(pairs[name][0]) for name in RELATIONS])
    return Relations(source, target, relation, between[source, target])
