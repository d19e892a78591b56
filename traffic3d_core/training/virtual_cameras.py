"""Training scenes for the graph network: 3D labels seen through other cameras, with a detector's errors.

The detector's real errors on its own training frames are far smaller than on new ones, so they are simulated.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations, Frame
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.view import View
from traffic3d_core.models.layout import LIFT
from traffic3d_core.perception.detect import Detections, cut_sides, probes
from traffic3d_core.perception.graph import Graph, metric_graph
from traffic3d_core.perception.ground import ASSUMED_HEIGHT_M, GroundEstimate
from traffic3d_core.perception.lift import lift
from traffic3d_core.perception.refine import ideal_corrections

_OWN_CAMERA_SHARE, _SIDE_SHARE = 0.35, 0.25
_ODDEST, _PIVOTS_M = 0.5, (20, 45)  # the log of a mount's height over the usual one; ranges
# What shows through and around a road user makes the depth map put it too far away, a slim one most.
_BLEED, _DEPTH_NOISE = np.where(c.IS_VEHICLE, 1.02, 1.11), np.where(c.IS_VEHICLE, 0.05, 0.06)
_TIGHTNESS = np.where(c.IS_VEHICLE, 0.006, 0.014)  # of a side, at each end
_JITTER = np.where(c.IS_VEHICLE[:, None], (0.05, 0.046), (0.1, 0.044))  # across and down
# A car's roof, waist and wheels in its unit box. From a low or a high mount, they fill much less than its outline.
_SILHOUETTE = np.array(
    [
        (x, side * y, z)
        for side in (-1, 1)
        for ends, y, z in (((-0.3, 0.1), 0.36, 0.5), ((-0.5, 0.48), 0.48, 0.05), ((-0.3, 0.3), 0.5, -0.5))
        for x in ends
    ]
)
# Classes that the 3D labels lack borrow the places of one that they have.
_STAND_INS = {c.RIDER: (c.RIDER, c.RIDER, c.BICYCLE, c.MOTORCYCLE), c.TRUCK: (c.TRUCK, c.TRUCK, c.BUS)}


@dataclass(frozen=True, eq=False)
class Layout:
    """A frame's road users in its ground frame."""

    camera: Camera
    ground: Ground
    label: Array
    foot: Array
    size: Array
    yaw: Array
    inset: Array
    """How far each side of the labelled 2D box lies from the outline of the 3D box, as a share of that outline."""


def layouts(frames: Sequence[Frame]) -> list[Layout]:
    """Of those frames of one data set that have 3D labels."""
    found = []
    for frame in frames:
        if frame.camera and frame.objects is not None:
            objects = frame.objects[(frame.objects.label != c.UNLABELLED) & (frame.objects.center[:, 2] > 1)]
            if len(objects):
                found.append((frame.camera, frame.ground, objects))
    drops = [_feet(objects)[:, 1] for _, _, objects in found]
    usual_height_m = float(np.median(np.concatenate(drops))) if found else 0
    return [
        _layout(camera, ground or _ground_under(objects, usual_height_m), objects) for camera, ground, objects in found
    ]


def _feet(objects: Annotations) -> Array:
    return objects.center - objects.rotation[:, :, 2] * objects.size[:, 2:] / 2


def _ground_under(objects: Annotations, usual_height_m: float) -> Ground:
    """The plane through their feet, held near level and near the data set's usual height."""
    x, y, z = _feet(objects).T
    trust = 1 / (0.05 + 0.008 * z)
    rows = np.vstack([np.column_stack([x, z, np.ones(len(x))]) * trust[:, None], np.diag([80, 80, 30])])
    roll, pitch, rise = np.linalg.lstsq(rows, np.append((y - usual_height_m) * trust, np.zeros(3)), rcond=None)[0]
    return Ground.from_mounting(usual_height_m + rise, -pitch, -roll)


def _layout(camera: Camera, ground: Ground, objects: Annotations) -> Layout:
    outline = boxes.outlines(boxes.corners(objects.center, objects.size, objects.rotation), camera)
    inset = (objects.box_2d - outline) / np.tile(outline[:, 2:] - outline[:, :2], 2)
    inset[(boxes.clip(outline, camera) != outline).any(axis=1)] = 0
    yaw = ground.azimuths(objects.rotation[:, :, 0])
    return Layout(camera, ground, objects.label, ground.to_ground(_feet(objects)), objects.size, yaw, inset)


def _elsewhere(layout: Layout, rng: np.random.Generator) -> Layout:
    """The same traffic through another lens, from another mount a little further on. Some look to a side."""
    height_m = rng.uniform(1.1, 2.1) if rng.random() < 0.55 else np.exp(rng.uniform(np.log(0.3), np.log(6.5)))
    ground = Ground.from_mounting(height_m, rng.normal(0.06 * max(height_m - 1.5, 0), 0.06), rng.normal(0, 0.02))
    camera = Camera.from_fov(1280, int(rng.uniform(500, 1000)), rng.uniform(45, 110))
    ahead_m, turn = rng.uniform(-2, 9), rng.normal(0, 0.15)
    if rng.random() < _SIDE_SHARE:
        ahead_m, turn = rng.choice(layout.foot[:, 0]) + rng.normal(0, 3), rng.choice((-1, 1)) * rng.uniform(0.7, 2.4)
    xy = (layout.foot[:, :2] @ (1, 1j) - ahead_m - 1j * rng.normal(0, 1)) * np.exp(1j * turn)
    foot = np.column_stack([xy.real, xy.imag, layout.foot[:, 2]])
    return replace(layout, camera=camera, ground=ground, foot=foot, yaw=layout.yaw + turn)


def _surface_depth(true: Annotations, box_2d: Array, camera: Camera) -> Array:
    """What a perfect depth map would give at each box's probes, for a body a little smaller than its box."""
    depths = boxes.entry_depths(camera.rays(probes(box_2d)), true.center, 0.88 * true.size, true.rotation)
    return np.exp(np.log(depths).mean(axis=1))


def _truth(
    layout: Layout, camera: Camera, is_foreign: bool, size_factor: float, rng: np.random.Generator
) -> Annotations:
    label = np.array([rng.choice(_STAND_INS[k]) if k in _STAND_INS else k for k in layout.label])
    size = layout.size * c.TYPICAL_SIZES_M[label] / c.TYPICAL_SIZES_M[layout.label]
    size[c.IS_VEHICLE[label]] *= size_factor
    side = rng.choice((-1, 1))
    center = layout.ground.to_camera(layout.foot * (1, side, 1) + size * (0, 0, 0.5))
    rotation = layout.ground.rotations(side * layout.yaw)
    outline = boxes.outlines(boxes.corners(center, size, rotation), camera)
    inset = layout.inset if side > 0 else layout.inset[:, [2, 1, 0, 3]] * (-1, 1, -1, 1)
    box_2d = outline + inset * np.tile(outline[:, 2:] - outline[:, :2], 2)
    if is_foreign:
        points = center[:, None] + (_SILHOUETTE * size[:, None]) @ rotation.transpose(0, 2, 1)
        is_shaped = (label == c.CAR) & (points[..., 2].min(axis=1) > 0.2)
        pixels = camera.project(points[is_shaped])
        box_2d[is_shaped] = np.hstack([pixels.min(axis=1), pixels.max(axis=1)])
    return Annotations(label, box_2d, center, size, rotation, *np.zeros((3, len(label))))


def virtual_graph(layout: Layout, focal_px: float, rng: np.random.Generator) -> tuple[Graph, Array] | None:
    """A graph as stage 3 might make it, and its ideal corrections; None if nothing is in view."""
    is_foreign = rng.random() > _OWN_CAMERA_SHARE
    layout = _elsewhere(layout, rng) if is_foreign else layout
    camera, true_ground = View(layout.camera, focal_px).camera, layout.ground
    size_factor = np.exp(rng.normal(0.0, 0.05)) if is_foreign else 1.0  # other countries have other cars
    true = _truth(layout, camera, is_foreign, size_factor, rng)
    floor_px = camera.height * (rng.uniform(0.75, 1) if is_foreign and rng.random() < 0.5 else 1)
    shown = np.minimum(boxes.clip(true.box_2d, camera), (np.inf, floor_px - 1) * 2)
    sides = shown[:, 2:] - shown[:, :2]
    keep = (sides > (4, 10)).all(axis=1) & (true.center[:, 2] > 1) & (rng.random(len(true)) < 0.9)
    keep &= np.abs(true_ground.to_ground(true.center)[:, :2] / (true.size[:, :2] / 2 + 0.7)).max(axis=1) > 1
    if not keep.any():
        return None
    true, shown, sides, count = true[keep], shown[keep], sides[keep], int(keep.sum())

    score = rng.beta(3, 2, count) * 0.65 + 0.25
    roughness = (np.exp(rng.normal(0, 0.35, count)) * (2.5 - 2.2 * score) * (1.25 if is_foreign else 1))[:, None]
    is_cut = cut_sides(shown, camera, np.full(count, floor_px))
    jitter = (
        rng.normal(size=(count, 4))
        * roughness
        * (0.5 + np.tile(sides * _JITTER[true.label], 2))
        * np.where(is_cut, 0.4, 1)
    )
    jitter += (
        _TIGHTNESS[true.label, None]
        * (rng.exponential() if is_foreign else 1)
        * np.tile(sides, 2)
        * (1, 1, -1, -1)
        * ~is_cut
    )
    box_2d = boxes.clip(shown + np.clip(jitter, -0.4 * np.tile(sides, 2), 0.4 * np.tile(sides, 2)), camera)
    typical = c.TYPICAL_SIZES_M[true.label]
    size = (
        typical
        * (true.size / typical / size_factor) ** rng.uniform(0.0, 0.6)
        * np.exp(rng.normal((0.025, -0.01, 0.01), (0.07, 0.04, 0.04), (count, 3)))
    )

    spread = 2.5 if is_foreign else 1.0
    scale = np.exp(rng.normal(0, 0.04 * spread))
    # The further a mount is from the usual one, the less the network's near road can be trusted, either way. Its far
    # road still agrees with what stands on it, so the fitted plane tilts about a line out there.
    oddness = min(abs(np.log(ASSUMED_HEIGHT_M / true_ground.height)) / _ODDEST, 1) * is_foreign
    rise_m = true_ground.height * np.expm1(rng.normal(0, 0.25 * oddness))
    height_m = (true_ground.height + rise_m) * scale * np.exp(rng.normal(0, 0.03 * spread))
    slopes = rng.laplace((-rise_m / rng.uniform(*_PIVOTS_M), 0), np.array([0.005, 0.011]) * spread)
    tilt = true_ground.camera_from_ground @ (*slopes, 1)
    ground = GroundEstimate(Ground(tilt / np.linalg.norm(tilt), height_m), rng.random() > 0.03, rng.random() < 0.4)
    if not ground.is_seen:
        ground = replace(ground, plane=Ground.from_mounting(ASSUMED_HEIGHT_M))
    if ground.is_measured:
        scale *= true_ground.height / height_m if ground.is_seen else 1
        ground = replace(ground, plane=Ground(ground.plane.normal, true_ground.height))

    depth_m = _surface_depth(true, shown, camera) * _BLEED[true.label]
    depth_m *= (
        scale
        * (depth_m / 15) ** rng.normal(-0.02, 0.03 * spread)
        * np.exp(rng.laplace(0, _DEPTH_NOISE[true.label]) * roughness[:, 0])
    )
    ray = camera.rays((box_2d[:, :2] + box_2d[:, 2:]) / 2)
    heading = true_ground.azimuths(true.rotation[:, :, 0]) - true_ground.azimuths(ray)
    heading += rng.laplace(0, np.where(c.IS_VEHICLE[true.label], 0.09, 0.5)) * roughness[:, 0]
    cut = cut_sides(box_2d, camera, np.full(count, floor_px))
    found = Detections(true.label, score, box_2d, cut, heading, size, depth_m, np.zeros(count))
    objects, cues = lift(found, ground, camera)
    truth = replace(objects, center=true.center, size=true.size, rotation=true.rotation)
    ideal = ideal_corrections(objects, ground.plane, truth, true_ground if ground.is_seen else None)
    if ground.is_measured:  # it is not applied then, and a target with no error would swamp the likelihood of the rest
        ideal[-1, LIFT] = np.nan
    return metric_graph(objects, cues, ground), ideal.astype(np.float32)
