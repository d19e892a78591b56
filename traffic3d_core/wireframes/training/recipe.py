"""A recipe for the wireframe model."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from traffic3d_core.models.architecture import Count
from traffic3d_core.training.recipe import Positive, Section
from traffic3d_core.wireframes.manifest import WireframeArchitecture


class RoofSource(Section, frozen=True):
    """Roofs to capture in simulation."""

    name: str
    terms: str
    """Its credit and licence, which the model folder records."""
    cityjson: str | None = None
    """A file under the data folder. Without one, the roofs are procedural."""
    roofs: Count = 1000
    """How many procedural ones to make."""
    share: Positive = 1.0


class Schedule(Section, frozen=True):
    """The learning rate warms up, holds, and then falls in a straight line to zero."""

    steps: Count
    lr: Positive = 3e-3
    batch: Count = 8
    """Scenes in each process."""
    warm_up: Count = 100
    falling_share: Annotated[float, Meta(gt=0, le=1)] = 0.6
    flow_times: Count = 2
    """For each encoded scene."""
    point_share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """Train on this share of the architecture's points, which is quicker."""
    compiled: bool = False
    """Through torch.compile, which needs a C++ compiler and takes minutes to start."""
    bf16: bool = False


class WireframeRecipe(Section, frozen=True):
    """Everything that decides a wireframe model."""

    model: Literal["wireframes"]
    sources: Annotated[list[RoofSource], Meta(min_length=1)]
    schedule: Schedule
    architecture: WireframeArchitecture = WireframeArchitecture()
    seed: Annotated[int, Meta(ge=0)] = 0
    weight_decay: float = 0.02
