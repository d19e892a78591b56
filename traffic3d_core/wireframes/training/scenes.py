"""An endless supply of captured roofs."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.manifest import TrainingData
from traffic3d_core.wireframes.cityjson import read_roofs
from traffic3d_core.wireframes.cloud import FEWEST_POINTS, BuildingCloud
from traffic3d_core.wireframes.roof import Roof
from traffic3d_core.wireframes.roof_classes import Origin
from traffic3d_core.wireframes.simulation.capture import capture, random_conditions
from traffic3d_core.wireframes.simulation.roofs import random_roof
from traffic3d_core.wireframes.training.recipe import RoofSource, WireframeRecipe
from traffic3d_core.wireframes.wireframe import Wireframe


class Scenes:
    """Each roof is stretched, mirrored, turned and captured anew whenever it is drawn."""

    def __init__(self, recipe: WireframeRecipe, data: Path | None) -> None:
        self._sources, self._slots = recipe.sources, recipe.architecture.slots
        self._real = {source: self._read(data, source.cityjson) for source in recipe.sources if source.cityjson}
        self._procedural = cache(lambda number: random_roof(np.random.default_rng([recipe.seed, 1, number])))
        self.training_data = [TrainingData(source.name, self._count(source), source.terms) for source in recipe.sources]

    def _read(self, data: Path | None, name: str) -> list[Roof]:
        if data is None:
            raise Traffic3DError(f"the recipe reads {name}: give --data, the folder that it is under")
        if roofs := [roof for roof in read_roofs(data / name) if self._fits(roof)]:
            return roofs
        raise Traffic3DError(f"{data / name} has no roof with 3 to {self._slots} vertices")

    def _fits(self, roof: Roof) -> bool:
        return 3 <= len(roof.wireframe.vertices) <= self._slots

    def _count(self, source: RoofSource) -> int:
        return len(self._real[source]) if source.cityjson else source.roofs

    def draw(self, rng: np.random.Generator) -> tuple[BuildingCloud, Wireframe]:
        """A cloud, and the truth."""
        shares = np.array([source.share for source in self._sources])
        while True:
            source = self._sources[rng.choice(len(shares), p=shares / shares.sum())]
            number = int(rng.integers(self._count(source)))
            roof = self._real[source][number] if source.cityjson else self._procedural(number)
            if not self._fits(roof):
                continue
            roof = roof.transformed(_plan(roof, rng), rng.uniform(0.55, 1.15) if source.cityjson else 1.0)
            cloud = capture(roof, random_conditions(rng), rng)
            if (cloud.origin != Origin.CAMERA).sum() >= FEWEST_POINTS:
                return cloud, roof.wireframe


def _turn(angle: float) -> np.ndarray:
    return Rotation.from_rotvec([0, 0, angle]).as_matrix()[:2, :2]


def _plan(roof: Roof, rng: np.random.Generator) -> np.ndarray:
    """Stretched along its own walls, so that they stay square, but for a skewed plot now and then."""
    sides = np.diff(roof.wireframe.segments, axis=1)[:, 0]
    x, y, _ = sides[np.hypot(sides[:, 0], sides[:, 1]).argmax()]
    stretch = np.diag(np.exp(rng.normal(0.03, 0.13, 2)) * [1, rng.choice([-1, 1])])
    stretch[0, 1] = rng.normal(0, 0.15) * (rng.random() < 0.15)
    return _turn(rng.uniform(0, 2 * np.pi)) @ stretch @ _turn(-np.arctan2(y, x))
