"""Scoring the wireframe model on known roofs, under simulated capture."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count, islice

import cv2
import numpy as np

from traffic3d_core.evaluation.statistics import Part, median, ratio
from traffic3d_core.wireframes import BuildingCloud, NoWireframe, Reconstructor, Wireframe
from traffic3d_core.wireframes.evaluation.hss import score
from traffic3d_core.wireframes.roof import Roof
from traffic3d_core.wireframes.roof_classes import Origin, Thing
from traffic3d_core.wireframes.roof_classes import Part as RoofPart
from traffic3d_core.wireframes.simulation.capture import Conditions, capture
from traffic3d_core.wireframes.simulation.roofs import random_roof

_FEWEST_VERTICES, _MOST_VERTICES = 6, 64
CAPTURES = {
    "scored": (Conditions("street"), Conditions("street"), Conditions("air")),
    "street": (Conditions("street"),),
    "air": (Conditions("air"),),
    "air-unlabelled": (Conditions("air", "none"),),
    "air-clean": (Conditions("air", "none", holes=0, clutter=0),),
    "drive-by": (Conditions("drive-by", "general"),),
}
"""The buildings take each one's conditions in turn."""


def scored_roofs(roofs: Iterable[Roof] | None, most: int) -> list[Roof]:
    """Those with 6 to 64 vertices. By default procedural ones, from seeds that training never draws."""
    if roofs is None:
        roofs = (random_roof(np.random.default_rng([0, 2, number])) for number in count())
    return list(islice((r for r in roofs if _FEWEST_VERTICES <= len(r.wireframe.vertices) <= _MOST_VERTICES), most))


def captured(roofs: Iterable[Roof], name: str) -> Iterator[tuple[BuildingCloud, Wireframe]]:
    """Each turned at random, with its truth."""
    for number, roof in enumerate(roofs):
        rng = np.random.default_rng([0, 3, number])
        turned = roof.transformed(cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1)[:, :2], 1)
        yield capture(turned, CAPTURES[name][number % len(CAPTURES[name])], rng), turned.wireframe


def box_with_ridge(cloud: BuildingCloud) -> Wireframe | None:
    """The baseline: the smallest rectangle around the building's points, at the height of its rim, under a ridge."""
    part = cloud.parts[:, 0]
    xyz = cloud.xyz[(cloud.origin != Origin.CAMERA) & (cloud.thing <= Thing.BUILDING) & (part < RoofPart.WALL)]
    if len(xyz) < 10:
        return None
    centre, best = xyz[:, :2].mean(0), (np.inf, np.eye(2), np.zeros((2, 2)))
    for degrees in range(180):
        axes = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
        bounds = np.percentile((xyz[:, :2] - centre) @ axes, (2, 98), axis=0)
        if (sides := bounds[1] - bounds[0])[0] >= sides[1] and sides.prod() < best[0]:
            best = (sides.prod(), axes, bounds)
    _, axes, ((x0, y0), (x1, y1)) = best
    across = np.abs(((xyz[:, :2] - centre) @ axes)[:, 1] - (y0 + y1) / 2)
    eave, ridge = np.median(xyz[across >= np.percentile(across, 85), 2]), np.percentile(xyz[:, 2], 97)
    plan = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, (y0 + y1) / 2], [x1, (y0 + y1) / 2]])
    edges = np.array([[0, 1], [2, 3], [4, 5], [0, 4], [3, 4], [1, 5], [2, 5]])
    return Wireframe.certain(np.c_[plan @ axes.T + centre, [eave] * 4 + [ridge] * 2], edges)


class RoofScorer:
    """The rows of the paper's table, and the baseline."""

    def __init__(self, reconstructor: Reconstructor) -> None:
        config = reconstructor.config
        self._methods: dict[str, Callable[[BuildingCloud], Wireframe | None]] = {
            "stage_1": Reconstructor(replace(config, samples=1, stages=1)),
            "both_stages": Reconstructor(replace(config, samples=1)),
            "ensemble": reconstructor,
            "box_with_ridge": box_with_ridge,
        }

    def __call__(self, cloud: BuildingCloud, truth: Wireframe) -> dict[str, Part]:
        """One building's part in each figure."""
        parts = {}
        for method, reconstruct in self._methods.items():
            start = time.perf_counter()
            try:
                found = reconstruct(cloud)
            except NoWireframe:
                found = None
            parts[f"{method}/seconds"] = median(np.array(time.perf_counter() - start))
            own = score(found, truth)._asdict() | {"no_wireframe": found is None}
            parts |= {f"{method}/{name}": ratio(value, 1) for name, value in own.items()}
        return parts
