"""A straight street, built from convex solids. Its frame has x along the road, y left and z up."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.solids import Solid, block, hull, prism
from traffic3d_core.vehicles.bodies import Body, catalogue
from traffic3d_core.vehicles.designs import PAINT

LANE_M = 3.4
SPEED_MPS = 8.0  # of the camera, and of all traffic
_STEEL = np.array([125, 128, 130])
# The odds of each kind of vehicle, in the catalogue's order.
_PARKED, _DRIVING = (0.26, 0.2, 0.15, 0.17, 0.11, 0.07, 0.04, 0.0), (0.16, 0.18, 0.1, 0.15, 0.1, 0.07, 0.13, 0.11)
_PAINTS = np.array([(225, 225, 228), (150, 155, 160), (40, 42, 48), (150, 25, 25), (30, 60, 130), (90, 95, 100)])
_PLASTERS = np.array([(215, 200, 175), (170, 105, 85), (190, 190, 190), (225, 215, 160), (150, 140, 130)])


@dataclass(frozen=True, eq=False)
class Thing:
    """Solids that stand on the ground together."""

    label: int
    solids: list[Solid]
    position: Array
    yaw: float = 0.0
    speed_mps: float = 0.0
    body: Body | None = None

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
    roughness: float = 0.035
    """How much the ground's brightness varies."""


def _vehicle(rng: np.random.Generator, odds: tuple[float, ...]) -> Thing:
    bodies = list(catalogue().values())[rng.choice(len(odds), p=odds)]
    body, paint = bodies[rng.integers(len(bodies))], _PAINTS[rng.integers(len(_PAINTS))] * rng.uniform(0.7, 1.1)
    factors = rng.uniform(0.97, 1.03, 3)
    solids = [replace(s, colour=paint if tuple(s.colour) == PAINT else s.colour).scaled(factors) for s in body.solids]
    return Thing(body.label, solids, np.zeros(3), body=body)


def _queue(
    rng: np.random.Generator,
    odds: tuple[float, ...],
    span: tuple[float, float],
    gaps: tuple[float, float],
    y: float,
    yaw: float,
    speed_mps: float,
) -> Iterator[Thing]:
    """Vehicles one behind the other, with `gaps` between their bumpers. Those that are parked stand a little askew."""
    x, end = span
    while (x := x + rng.uniform(*gaps)) < end:
        thing, askew = _vehicle(rng, odds), rng.normal(0, 0.04) * (speed_mps == 0)
        position = np.array([x + thing.size[0] / 2, y + rng.normal(0, 0.15), 0])
        yield replace(thing, position=position, yaw=yaw + askew, speed_mps=speed_mps)
        x += thing.size[0]


def _blob(
    rng: np.random.Generator, middle: tuple[float, float, float], radii: Array, colour: Array, label: int
) -> Solid:
    directions = rng.normal(size=(24, 3))
    return hull(middle + radii * directions / np.linalg.norm(directions, axis=1, keepdims=True), colour, label)


def _person(rng: np.random.Generator) -> list[Solid]:
    tall, stride, (coat, trousers) = rng.uniform(1.6, 1.9), rng.uniform(0.1, 0.3), rng.uniform(20, 170, (2, 3))
    solids = [block((-0.12, 0.12), (0.48 * tall, 0.85 * tall), 0.42, coat, c.PERSON)]
    solids.append(_blob(rng, (0, 0, 0.92 * tall), np.array([0.11, 0.1, 0.14]), np.array([200, 155, 125]), c.PERSON))
    for side in (-1, 1):
        leg = [(side * stride - 0.07, 0), (side * stride + 0.07, 0), (-0.1, 0.5 * tall), (0.1, 0.5 * tall)]
        solids.append(prism(leg, 0.16, 0.5 * trousers, c.PERSON, side * 0.1))
        solids.append(block((-0.05, 0.05), (0.45 * tall, 0.82 * tall), 0.09, 0.8 * coat, c.PERSON, side * 0.26))
    return solids


def _tree(rng: np.random.Generator) -> list[Solid]:
    radii, green = rng.uniform(1.5, 2.6, 3), np.array([60, 100, 40]) * rng.uniform(0.7, 1.3, 3)
    trunk = block((-0.15, 0.15), (0, 3.5), 0.3, np.array([75, 60, 45]), c.VEGETATION)
    return [trunk, _blob(rng, (0, 0, 2.2 + radii[2]), radii, green, c.VEGETATION)]


def _pole(rng: np.random.Generator) -> list[Solid]:
    if rng.random() < 0.5:
        return [block((-0.09, 0.09), (0, 7), 0.18, _STEEL, c.POLE)]
    plate = block((-0.09, -0.06), (2.2, 2.9), 0.7, np.array([25, 70, 190]), c.SIGN)
    return [block((-0.05, 0.05), (0, 2.8), 0.1, _STEEL, c.POLE), plate]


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
            house = block((-7, 7), (0, rng.uniform(6, 16)), 10, plaster, c.BUILDING)
            add(c.BUILDING, [house], x, side * (verge_m + rng.uniform(7, 10)))
        for x in _spaced(rng, 0, length_m, (9, 30)):
            add(c.VEGETATION, _tree(rng), x, side * (verge_m + 0.8))
        for x in _spaced(rng, 0, length_m, (10, 28)):
            add(c.POLE, _pole(rng), x, side * (kerb_m + 0.3))
        for x in _spaced(rng, 3, length_m, (5, 25)):
            yaw = np.pi * rng.integers(2)
            add(c.PERSON, _person(rng), x, side * rng.uniform(kerb_m + 0.9, verge_m - 0.4), yaw, rng.uniform(0, 1.5))
        things += _queue(rng, _PARKED, (-3, length_m), (1, 16), side * (LANE_M + 1.05), facing, 0)
        lane = (-4 if side > 0 else -2, length_m * (1.5 + side / 2))
        things += _queue(rng, _DRIVING, lane, (6, 28), side * LANE_M / 2, facing, SPEED_MPS)
    sun = np.array([*rng.normal(0, 0.6, 2), 1])
    return Street(things, kerb_m, verge_m, rng.uniform(70, 135), sun / np.linalg.norm(sun))
