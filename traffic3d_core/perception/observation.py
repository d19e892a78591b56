"""What stages 1 to 4 make of a frame's road users and ground. A tracker may steady it before the scene is built."""

from __future__ import annotations

from dataclasses import dataclass

from traffic3d_core.config import PipelineConfig
from traffic3d_core.geometry.view import View
from traffic3d_core.models.architecture import Exit
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.perception.maps import Maps
from traffic3d_core.perception.primitives import Draft
from traffic3d_core.scene import Meshes, Motions, Primitives


@dataclass(frozen=True, eq=False)
class RoadUsers:
    """In metres, after the graph network's corrections. Their 2D boxes are in the view's pixels."""

    objects: Primitives
    ground: GroundEstimate
    draft: Draft
    """Before those corrections, row for row."""


@dataclass(frozen=True, eq=False)
class Sight:
    """One frame, half way through the pipeline."""

    config: PipelineConfig
    point: Exit
    view: View
    maps: Maps
    is_blank: bool
    meshes: Meshes | None
    """If they are wanted."""
    users: RoadUsers | None
    """None under the paper's geometry."""
    seconds: float
    """That it took."""
    motions: Motions | None = None
