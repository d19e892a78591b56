"""A cloud of one or more buildings, and the way back to the frame that it came in."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.wireframes.cloud import BuildingCloud
from traffic3d_core.wireframes.evidence import covers
from traffic3d_core.wireframes.reconstructor import NoWireframe
from traffic3d_core.wireframes.roof_classes import Origin
from traffic3d_core.wireframes.wireframe import Wireframe

Axis = Literal["x", "y", "z", "-x", "-y", "-z"]
MOST_POINTS = 30_000_000
_FARTHEST = 1e9


@dataclass(frozen=True)
class SurveyOptions:
    """What a file does not say about itself."""

    up: Axis | None = None
    """By default z; for a COLMAP model, what its cameras show."""
    unit_m: float = 1.0
    """How many metres one of the input's units is, such as 0.3048 for feet. Results are in the input's units."""
    roof_classes: str | None = None
    """The column of a cloud that holds roof classes, by name or by number from 1. By default one named roof_class."""
    split: bool = True
    """Look for several buildings in each input."""

    def __post_init__(self) -> None:
        if not 1e-6 <= self.unit_m <= 1e6:
            raise Traffic3DError(f"unit_m is {self.unit_m}, and must be a positive length in metres")


@dataclass(frozen=True, eq=False)
class Survey:
    """`cloud` has z up, in metres: it is the input through `levelling`."""

    name: str
    cloud: BuildingCloud
    levelling: Array = field(repr=False)
    frame_id: str = "map"
    longest_m: float = np.inf
    """Of one building, where they run into each other."""
    ground: Array = field(default_factory=lambda: np.zeros((0, 3)), repr=False)
    """N×3 points of open ground that a drive saw."""
    path: Array = field(default_factory=lambda: np.zeros((0, 3)), repr=False)
    """N×3 places where the camera has been."""

    @classmethod
    def of(cls, name: str, cloud: BuildingCloud, options: SurveyOptions, up: Array | None = None) -> Survey:
        """From a cloud in the input's frame, where `up` is what the input itself shows. Non-finite points go."""
        if options.up:
            up = np.eye(3)["xyz".index(options.up[-1])] * (-1 if "-" in options.up else 1)
        turn = np.eye(3) if up is None else Rotation.align_vectors([[0, 0, 1]], [up])[0].as_matrix()
        cloud = cloud[np.abs(cloud.xyz).max(1) < _FARTHEST / options.unit_m]
        cloud = replace(cloud, xyz=cloud.xyz @ (options.unit_m * turn).T)
        return cls(name, cloud, options.unit_m * turn, path=cloud.xyz[cloud.origin == Origin.CAMERA])

    def check_clear(self, wireframe: Wireframe) -> Wireframe:
        """The same wireframe. Raises NoWireframe if it would roof over ground that was seen, or a camera."""
        if covers(wireframe, self.ground, self.path):
            raise NoWireframe("its roof would cover ground that was seen, or that the camera passed over")
        return wireframe

    def restored(self, wireframe: Wireframe) -> Wireframe:
        """In the input's frame and units."""
        return replace(wireframe, vertices=wireframe.vertices @ np.linalg.inv(self.levelling).T)
