"""A straight street, built from convex solids. Its frame has x along the road, y left and z up."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import ConvexHull

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array

LANE_M = 3.4
SPEED_MPS = 8.0  # of the camera, and of all traffic
_GLASS, _TYRE, _STEEL = np.array([35, 45, 55]), np.array([22, 22, 24]), np.array([125, 128, 130])
_PAINTS = np.array([(225, 225, 228), (150, 155, 160), (40, 42, 48), (150, 25, 25), (30, 60, 130), (90, 95, 100)])
_PLASTERS = np.array([(215, 200, 175), (170, 105, 85), (190, 190, 190), (225, 215, 160), (150, 140, 130)])


@dataclass(frozen=True, eq=False)
class Solid:
    """The convex hull of some points, in its thing's own frame."""

    vertices: Array
    planes: Array
    """K×4: a point p is inside where n · p + d ≤ 0 for all of them."""
    colour: Array
    label: int


@dataclass(frozen=True, eq=False)
class Thing:
    """Solids that stand on the ground together."""

    label: int
    solids: list[Solid]
    position: Array
    yaw: float = 0.0
    speed_mps: float = 0.0

    @property
    def size(self) -> Array:
        """Length, width and height."""
        return np.ptp(np.vstack([solid.vertices for solid in self.solids]), axis=0)

    def after(self, seconds: float) -> Thing:
        """Where it has moved to."""
        heading = np.array([np.cos(self.yaw), np.sin(self.yaw), 0])
        return replace(self, position=self.position + heading * self.speed_mps * seconds)


@dataclass(frozen=True, eq=False)
class Street:
    """Two lanes, with parking, a sidewalk and a verge on each side."""

    things: list[Thing]
    kerb_m: float
    verge_m: float
    """How far from the centre line the sidewalk, and then the grass, begin."""
    asphalt: float
    sun: Array


def _solid(vertices: Array, colour: Array, label: int) -> Solid:
    return Solid(vertices, np.unique(ConvexHull(vertices).equations.round(6), axis=0), colour, label)


def _prism(
    side_view: list[tuple[float, float]] | Array, width: float, colour: Array, label: int, y: float = 0
) -> Solid:
    """An outline in x and z, drawn out along y."""
    return _solid(np.array([(x, y + side * width / 2, z) for x, z in side_view for side in (-1, 1)]), colour, label)


def _block(
    x: tuple[float, float], z: tuple[float, float], width: float, colour: Array, label: int, y: float = 0
) -> Solid:
    return _prism([(a, b) for a in x for b in z], width, colour, label, y)


def _vehicle(rng: np.random.Generator, label: int) -> list[Solid]:
    length, width, height = c.TYPICAL_SIZES_M[label] * rng.uniform(0.94, 1.08, 3)
    end, paint = length / 2, _PAINTS[rng.integers(len(_PAINTS))]
    if label == c.CAR:
        waist, tail = 0.6 * height, -end * rng.uniform(0.62, 0.95)
        body = [(-end, 0.22), (end, 0.22), (end, 0.75 * waist), (0.5 * end, waist), (0.1 - end, waist), (-end, 0.6)]
        cabin = [(tail, waist), (0.5 * end, waist), (0.15 * end, height - 0.06), (tail + 0.45, height - 0.06)]
        solids = [_prism(body, width - 0.04, paint, label), _prism(cabin, 0.85 * width, _GLASS, label)]
        solids.append(_block((tail + 0.42, 0.16 * end), (height - 0.08, height), 0.86 * width, paint, label))
    else:
        solids = [_block((-end, end - 1.9), (0.7, height), width - 0.04, _PAINTS[0], label)]
        solids.append(_block((end - 1.8, end - 0.02), (0.4, 0.8 * height), width - 0.1, paint, label))
        solids.append(_block((end - 0.9, end), (0.5 * height, 0.74 * height), width - 0.06, _GLASS, label))
    radius, turn = 0.2 * min(height, 2.4), np.linspace(0, 2 * np.pi, 12, endpoint=False)
    for side in (-1, 1):
        for axle, lamp in ((-1, np.array([190, 20, 20])), (1, np.array([240, 240, 220]))):
            wheel = np.column_stack([axle * 0.62 * end + radius * np.cos(turn), radius * (1 + np.sin(turn))])
            solids.append(_prism(wheel, 0.22, _TYRE, label, side * (width / 2 - 0.11)))
            x = (axle * (end - 0.2), axle * (end + 0.01))
            solids.append(_block(x, (0.74 - 0.1 * axle, 0.86 - 0.14 * axle), 0.33, lamp, label, side * 0.36 * width))
    return solids


def _blob(
    rng: np.random.Generator, middle: tuple[float, float, float], radii: Array, colour: Array, label: int
) -> Solid:
    directions = rng.normal(size=(24, 3))
    return _solid(middle + radii * directions / np.linalg.norm(directions, axis=1, keepdims=True), colour, label)


def _person(rng: np.random.Generator) -> list[Solid]:
    tall, stride, (coat, trousers) = rng.uniform(1.6, 1.9), rng.uniform(0.1, 0.3), rng.uniform(20, 170, (2, 3))
    solids = [_block((-0.12, 0.12), (0.48 * tall, 0.85 * tall), 0.42, coat, c.PERSON)]
    solids.append(_blob(rng, (0, 0, 0.92 * tall), np.array([0.11, 0.1, 0.14]), np.array([200, 155, 125]), c.PERSON))
    for side in (-1, 1):
        leg = [(side * stride - 0.07, 0), (side * stride + 0.07, 0), (-0.1, 0.5 * tall), (0.1, 0.5 * tall)]
        solids.append(_prism(leg, 0.16, 0.5 * trousers, c.PERSON, side * 0.1))
        solids.append(_block((-0.05, 0.05), (0.45 * tall, 0.82 * tall), 0.09, 0.8 * coat, c.PERSON, side * 0.26))
    return solids


def _tree(rng: np.random.Generator) -> list[Solid]:
    radii, green = rng.uniform(1.5, 2.6, 3), np.array([60, 100, 40]) * rng.uniform(0.7, 1.3, 3)
    trunk = _block((-0.15, 0.15), (0, 3.5), 0.3, np.array([75, 60, 45]), c.VEGETATION)
    return [trunk, _blob(rng, (0, 0, 2.2 + radii[2]), radii, green, c.VEGETATION)]


def _pole(rng: np.random.Generator) -> list[Solid]:
    if rng.random() < 0.5:
        return [_block((-0.09, 0.09), (0, 7), 0.18, _STEEL, c.POLE)]
    plate = _block((-0.09, -0.06), (2.2, 2.9), 0.7, np.array([25, 70, 190]), c.SIGN)
    return [_block((-0.05, 0.05), (0, 2.8), 0.1, _STEEL, c.POLE), plate]


def _spaced(rng: np.random.Generator, start: float, end: float, gaps: tuple[float, float]) -> Iterator[float]:
    while (start := start + rng.uniform(*gaps)) < end:
        yield start


def make_street(seed: int, length_m: float = 120.0) -> Street:
    """A street for a camera that starts at x = 0 in the right lane."""
    rng = np.random.default_rng(seed)
    kerb_m = LANE_M + 2.1
    verge_m = kerb_m + rng.uniform(2, 3.5)
    things = []

    def add(label: int, solids: list[Solid], x: float, y: float, yaw: float = 0, speed: float = 0) -> None:
        things.append(Thing(label, solids, np.array([x, y, 0]), yaw, speed))

    for side in (-1, 1):
        facing = np.pi * (side > 0)
        for x in _spaced(rng, -25, length_m + 30, (14, 19)):
            plaster = _PLASTERS[rng.integers(len(_PLASTERS))]
            house = _block((-7, 7), (0, rng.uniform(6, 16)), 10, plaster, c.BUILDING)
            add(c.BUILDING, [house], x, side * (verge_m + rng.uniform(7, 10)))
        for x in _spaced(rng, 0, length_m, (9, 30)):
            add(c.VEGETATION, _tree(rng), x, side * (verge_m + 0.8))
        for x in _spaced(rng, 0, length_m, (10, 28)):
            add(c.POLE, _pole(rng), x, side * (kerb_m + 0.3))
        for x in _spaced(rng, 3, length_m, (5, 25)):
            yaw = np.pi * rng.integers(2)
            add(c.PERSON, _person(rng), x, side * rng.uniform(kerb_m + 0.9, verge_m - 0.4), yaw, rng.uniform(0, 1.5))
        for x in _spaced(rng, -3, length_m, (5.5, 20)):
            add(c.CAR, _vehicle(rng, c.CAR), x, side * (LANE_M + 1.05), facing + rng.normal(0, 0.04))
        for x in _spaced(rng, -2, length_m * (1.5 + side / 2), (11, 32)):
            label = c.TRUCK if rng.random() < 0.12 else c.CAR
            add(label, _vehicle(rng, label), x, side * LANE_M / 2 + rng.normal(0, 0.15), facing, SPEED_MPS)
    sun = np.array([*rng.normal(0, 0.6, 2), 1])
    return Street(things, kerb_m, verge_m, rng.uniform(70, 135), sun / np.linalg.norm(sun))
