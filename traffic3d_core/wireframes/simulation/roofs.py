"""Procedural roofs: wings that are flat, shed, gable, hip or mansard, in I, L and T plans, with dormers and annexes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import shapely

from traffic3d_core.wireframes.roof import Face, Roof, merged_roof

_STYLES = {"flat": 0.16, "shed": 0.08, "gable": 0.38, "hip": 0.22, "half-hip": 0.06, "mansard": 0.1}


@dataclass(frozen=True)
class _Wing:
    """Over the rectangle from `low` to `high`, with its ridge along the axis `along`."""

    low: tuple[float, float]
    high: tuple[float, float]
    eave_m: float
    slope: float
    style: str
    along: int = 0

    def faces(self, rng: np.random.Generator) -> list[Face]:
        """The roof is the lowest of its planes."""
        across = 1 - self.along
        half_m = (self.high[across] - self.low[across]) / 2

        def rising(axis: int, side: int, slope: float, lift_m: float = 0.0) -> list[float]:
            plane = [0.0, 0.0, self.eave_m + lift_m + (slope * self.high[axis] if side else -slope * self.low[axis])]
            plane[axis] = -slope if side else slope
            return plane

        sides = [(across, 0), (across, 1)]
        ends = [(self.along, side) for side in ((0, 1) if rng.random() < 0.75 else (int(rng.integers(2)),))]
        if self.style == "flat":
            planes = [rising(0, 0, 0)]
        elif self.style == "shed":
            planes = [rising(across, int(rng.integers(2)), self.slope / 2)]
        elif self.style == "mansard":
            steep, run_m = rng.uniform(1.2, 3), min(rng.uniform(0.8, 1.8), 0.6 * half_m)
            edges, top = sides + (ends if rng.random() < 0.5 else []), rng.choice([0, rng.uniform(0.25, 0.5)])
            planes = [rising(*edge, steep) for edge in edges]
            planes += [rising(*edge, top, (steep - top) * run_m) for edge in (edges if top else edges[:1])]
        else:
            lift_m = rng.uniform(0, 0.8) * half_m * self.slope * (self.style == "gable" and rng.random() < 0.2)
            planes = [rising(across, 0, self.slope, lift_m), rising(across, 1, self.slope)]
            if self.style != "gable":
                lift_m = rng.uniform(0.35, 0.6) * half_m * self.slope * (self.style == "half-hip")
                slope = self.slope * rng.choice([1, rng.uniform(1, 1.7)])
                planes += [rising(*end, slope, lift_m) for end in ends]

        whole = [Face(shapely.box(*self.low, *self.high), np.array(plane)) for plane in planes]
        return [
            Face(shapely.intersection_all([face.outline, *(o.above(face) for o in whole if o is not face)]), face.plane)
            for face in whole
        ]


def random_roof(rng: np.random.Generator) -> Roof:
    """A building, from a shed to a small block."""
    width = rng.uniform(3, 7) if rng.random() < 0.2 else rng.uniform(6, 13)
    length = width * rng.uniform(1, 2.3) if rng.random() < 0.75 else rng.uniform(4, 8)
    style = rng.choice(list(_STYLES), p=list(_STYLES.values()))
    style = "gable" if length < width and "hip" in style else style
    eave_m = rng.uniform(2.4, 7) if rng.random() < 0.7 else rng.uniform(6, 14)
    main = _Wing((0, 0), (length, width), eave_m, rng.uniform(0.3, 1.3), style)
    wings = [main]
    if length > 8:
        wings += [_cross_wing(main, rng) for _ in range(rng.choice(3, p=[0.5, 0.38, 0.12]))]
    wings += [_annex(main, rng) for _ in range(rng.choice(4, p=[0.5, 0.3, 0.14, 0.06]))]
    if style != "shed" and width > 6 and rng.random() < 0.3:
        wings += [_dormer(main, rng) for _ in range(rng.integers(1, 3))]
    return merged_roof([face for wing in wings for face in wing.faces(rng)])


def _on_either_side(wing: _Wing, main: _Wing, rng: np.random.Generator) -> _Wing:
    width = main.high[1]
    mirrored = replace(wing, low=(wing.low[0], width - wing.high[1]), high=(wing.high[0], width - wing.low[1]))
    return mirrored if rng.random() < 0.5 else wing


def _cross_wing(main: _Wing, rng: np.random.Generator) -> _Wing:
    """At an end it makes an L, and elsewhere a T."""
    length, width = main.high
    own = min(width * rng.choice([1, rng.uniform(0.45, 0.85)]), 0.65 * length)
    start = rng.choice([0, length - own, rng.uniform(0.25, 0.75) * (length - own)])
    style = main.style if rng.random() < 0.75 else "gable"
    inner = 0 if style in ("hip", "mansard") or (style == "gable" and start == 0 and rng.random() < 0.3) else width / 2
    eave_m = main.eave_m if rng.random() < 0.75 else max(2.3, main.eave_m + rng.uniform(-3, 1.5))
    wing = _Wing((start, inner), (start + own, width + rng.uniform(1.5, 9)), eave_m, main.slope, style, along=1)
    return _on_either_side(wing, main, rng)


def _annex(main: _Wing, rng: np.random.Generator) -> _Wing:
    """A lower part against a wall."""
    axis = int(rng.integers(2))
    span, depth = main.high[1 - axis], rng.uniform(1.5, 6)
    own = span * rng.choice([1, rng.uniform(0.3, 0.8), rng.uniform(0.3, 0.8)])
    start = rng.choice([0, span - own, rng.uniform(-0.3, 1.3) * (span - own)])
    out = -depth if rng.random() < 0.5 else main.high[axis]
    low, high = (out, start), (out + depth, start + own)
    style = rng.choice(["flat", "shed", "gable"], p=[0.65, 0.17, 0.18])
    eave_m = rng.uniform(2.2, 3.5) if rng.random() < 0.6 else rng.uniform(2.2, main.eave_m + 0.5)
    along = axis if style == "gable" else 1 - axis
    return _Wing(low[::-1] if axis else low, high[::-1] if axis else high, eave_m, main.slope * 0.8, style, along)


def _dormer(main: _Wing, rng: np.random.Generator) -> _Wing:
    """On a flat roof, it is a penthouse."""
    length, width = main.high
    own, front = min(rng.uniform(1.6, 4), 0.5 * length), rng.uniform(0.6, 1.3)
    start = rng.uniform(0.2, 0.8) * (length - own)
    eave_m = main.eave_m + front * main.slope + rng.uniform(0.8, 1.5)
    wing = _Wing((start, front), (start + own, width / 2), eave_m, 0.6, rng.choice(["flat", "gable"]), along=1)
    return _on_either_side(wing, main, rng)
