"""Our parametric vehicles. Each stands on z = 0 with its middle at the origin: x forward, y left, z up, in metres."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.solids import Colour, Solid, block, hull, prism

PAINT = (200, 200, 200)
"""The colour of the parts that the simulator repaints."""
_GLASS, _TYRE, _HUB, _PLATE = (35, 45, 55), (22, 22, 24), (150, 152, 155), (235, 235, 225)
_HEADLAMP, _TAIL_LAMP = (240, 240, 220), (190, 20, 20)


@dataclass(frozen=True)
class Design:
    """A body on four wheels, under a cabin."""

    label: int
    length: float
    width: float
    height: float
    wheel_radius: float
    front_overhang: float
    rear_overhang: float
    nose_height: float
    belt_height: float
    """Where the side windows begin."""
    bonnet: float
    windscreen: float
    rear_window: float
    deck: float
    """These four are lengths along x: from the nose up to the roof, and from the roof down to the tail."""
    taper: float
    """How much narrower the roof is than the body, as a share; the ends are rounded by as much."""
    cab: float = 0.0
    """If not 0, the length from the nose that has side windows. Behind it is the load."""

    @property
    def size(self) -> Array:
        """Length, width and height."""
        return np.array([self.length, self.width, self.height])

    @property
    def axles(self) -> tuple[float, float]:
        """The x of the rear one, and of the front one."""
        return self.rear_overhang - self.length / 2, self.length / 2 - self.front_overhang

    @property
    def cabin(self) -> tuple[float, float, float, float]:
        """The x of its rear foot, of the roof's two ends, and of its front foot."""
        rear, front = self.deck - self.length / 2, self.length / 2 - self.bonnet
        return rear, rear + self.rear_window, front - self.windscreen, front

    @property
    def cabin_height(self) -> float:
        """A lorry's load rises above its cab."""
        return self.height * (0.8 if self.label == c.TRUCK and self.cab else 1)

    @property
    def floor_height(self) -> float:
        """Of the underside."""
        return 0.62 * self.wheel_radius

    def varied(self, rng: np.random.Generator) -> Design:
        """Another vehicle of this kind."""
        spread = {
            f.name: 0.12 if f.name in ("bonnet", "windscreen", "rear_window", "deck") else 0.04 for f in fields(self)
        }
        del spread["label"]
        return replace(self, **{name: getattr(self, name) * np.exp(rng.normal(0, s)) for name, s in spread.items()})


KINDS = {
    "hatchback": Design(c.CAR, 3.9, 1.7, 1.48, 0.30, 0.78, 0.66, 0.72, 0.95, 0.90, 0.85, 0.50, 0.17, 0.30),
    "saloon": Design(c.CAR, 4.5, 1.78, 1.44, 0.32, 0.86, 0.96, 0.70, 0.96, 1.15, 0.85, 0.85, 0.50, 0.31),
    "estate": Design(c.CAR, 4.55, 1.78, 1.49, 0.32, 0.86, 1.00, 0.70, 0.96, 1.15, 0.85, 0.45, 0.17, 0.29),
    "suv": Design(c.CAR, 4.4, 1.84, 1.68, 0.36, 0.86, 0.88, 0.84, 1.10, 1.05, 0.75, 0.35, 0.15, 0.26),
    "van": Design(c.CAR, 5.0, 1.92, 2.05, 0.34, 0.90, 0.98, 0.85, 1.18, 0.70, 0.80, 0.12, 0.08, 0.17, cab=2.3),
    "pickup": Design(c.TRUCK, 5.4, 1.92, 1.82, 0.40, 0.92, 1.20, 1.02, 1.24, 1.35, 0.62, 0.15, 1.75, 0.22),
    "truck": Design(c.TRUCK, 7.5, 2.40, 3.20, 0.48, 1.25, 2.00, 1.35, 1.50, 0.10, 0.30, 0.05, 0.03, 0.06, cab=1.8),
    "bus": Design(c.BUS, 11.5, 2.55, 3.15, 0.50, 2.50, 3.10, 1.15, 1.35, 0.06, 0.25, 0.12, 0.04, 0.05),
}


def _both_sides(points: list[tuple[float, float, float]], colour: Colour, label: int) -> Solid:
    return hull([(x, side * y, z) for x, y, z in points for side in (-1, 1)], colour, label)


def _body(d: Design) -> Solid:
    end, half, floor, belt, corner = (
        d.length / 2 - 0.008,
        d.width / 2 - 0.025,
        d.floor_height,
        d.belt_height,
        2 * d.taper,
    )
    tip, bumper = half * (1 - 1.5 * d.taper), 0.7 * d.nose_height
    points = [(end - 0.17 * corner, tip, d.nose_height), (end - corner - 0.03, 0.93 * half, d.nose_height + 0.04)]
    points += [(min(d.cabin[3], end - 0.5 * corner), 0.94 * half, belt), (0.12 * corner - end, tip, belt)]
    for way in (-1, 1):
        points += [(way * end, tip, bumper), (way * (end - 0.08 * corner), tip, floor + 0.06)]
        points += [(way * (end - corner), half, bumper), (way * (end - corner - 0.1), 0.95 * half, floor)]
    return _both_sides([*points, (corner - end, 0.94 * half, belt)], PAINT, d.label)


def _cabin(d: Design) -> list[Solid]:
    (rear, roof_rear, roof_front, front), belt, top = d.cabin, d.belt_height, d.cabin_height
    low, high, eave = 0.45 * d.width, d.width / 2 * min(1 - d.taper, 0.9), top - 0.09
    feet, eaves = (
        [(rear, low * (1 - d.taper), belt), (front, 0.92 * low, belt)],
        [(roof_rear, high, eave), (roof_front, high, eave)],
    )
    sills = [(min(rear + 2 * d.taper, roof_front), low, belt), (front - d.taper, low, belt)]
    crown = [(roof_rear + d.taper, 0.7 * high, top), (roof_front - d.taper, 0.7 * high, top)]
    solids = [_both_sides([*feet, *sills, *eaves], _GLASS, d.label), _both_sides(eaves + crown, PAINT, d.label)]
    for (x0, y0, z0), (x1, y1, z1) in zip(feet, eaves, strict=True):
        for side in (-1, 1):
            ends = [(x0, side * y0, z0), (x1, side * y1, z1)]
            corners = [
                (x + a, y + b, z)
                for x, y, z in ends
                for a in (0, 0.1 if x0 == rear else -0.1)
                for b in (-0.04, 0.02 * side)
            ]
            solids.append(hull(corners, PAINT, d.label))
    for x in np.linspace(roof_rear, roof_front, 3 + int((roof_front - roof_rear) / 2.5) * 2)[1:-1]:
        posts = [(x + a, y + 0.012, z) for a in (-0.05, 0.05) for y, z in ((low, belt), (high, eave))]
        solids.append(_both_sides(posts, PAINT, d.label))
    if d.cab:
        load = [(rear - 0.02, 0.47 * d.width, belt), (d.length / 2 - d.cab, 0.485 * d.width, belt)]
        width = d.width / 2 * (1 - d.taper) + 0.02
        load += [(roof_rear - 0.02, width, d.height - 0.02), (d.length / 2 - d.cab, width, d.height - 0.02)]
        solids.append(_both_sides([*load, (roof_rear, 0.7 * high, d.height)], PAINT, d.label))
    return solids


def _disc(d: Design, axle: float, radius: float, sides: int) -> Array:
    turn = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    return np.column_stack([axle + radius * np.cos(turn), d.wheel_radius + radius * np.sin(turn)])


def solids(d: Design) -> list[Solid]:
    """The parts that make its shape."""
    tyres = [_disc(d, axle, d.wheel_radius, 12) for axle in d.axles]
    wheels = [prism(tyre, 0.15 * d.width, _TYRE, d.label, side * 0.42 * d.width) for tyre in tyres for side in (-1, 1)]
    return [_body(d), *_cabin(d), *wheels]


def trim(d: Design) -> list[Solid]:
    """Hubs, lamps, the grille and the rear plate."""
    parts = [prism(_disc(d, axle, 0.37 * d.wheel_radius, 6), d.width, _HUB, d.label) for axle in d.axles]
    end, half = d.length / 2, d.width / 2
    lamp_y, lamp_z, bumper = half * (0.8 - d.taper), min(d.nose_height, 1.0), 0.7 * d.nose_height
    for side in (-1, 1):
        x = (end - 0.4, end - 0.4 * d.taper)
        parts.append(block(x, (lamp_z - 0.14, lamp_z - 0.01), 0.34, _HEADLAMP, d.label, side * lamp_y))
        x = (0.1 * d.taper - end, 0.4 - end)
        parts.append(block(x, (lamp_z + 0.06, lamp_z + 0.22), 0.32, _TAIL_LAMP, d.label, side * lamp_y))
    parts.append(block((end - 0.2, end), (bumper - 0.1, bumper + 0.06), 0.9, _TYRE, d.label))
    parts.append(block((-end, 0.2 - end), (bumper + 0.05, bumper + 0.17), 0.5, _PLATE, d.label))
    return parts
