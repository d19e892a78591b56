"""Stage 3: from maps to primitives in metres."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.outputs.static_scene import fit_floors, fit_uprights
from traffic3d_core.perception.detect import detect
from traffic3d_core.perception.ground import GroundEstimate, estimate_ground
from traffic3d_core.perception.lift import lift
from traffic3d_core.perception.maps import Maps
from traffic3d_core.scene import Primitives


@dataclass(frozen=True, eq=False)
class Draft:
    """Road users and the ground, before stage 4 corrects them."""

    maps: Maps
    ground: GroundEstimate
    objects: Primitives
    cues: Array


def draft_objects(maps: Maps, min_score: float) -> Draft:
    """Find the ground and the road users, and place these on that."""
    ground, maps = estimate_ground(maps)
    return Draft(maps, ground, *lift(detect(maps, min_score), ground, maps.camera))


def add_static_scene(objects: Primitives, maps: Maps, ground: GroundEstimate) -> tuple[Primitives, Array]:
    """The road users followed by the static pieces, and the row of the piece under each road user, or -1."""
    floors, support = Primitives.none(), np.full(len(objects), -1)
    if ground.is_seen:
        floors, support = fit_floors(maps, ground.plane, objects.center)
    everything = Primitives.join([objects, floors, fit_uprights(maps, ground.plane)])
    return everything, np.where(support < 0, -1, support + len(objects))
