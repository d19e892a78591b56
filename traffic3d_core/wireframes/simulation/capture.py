"""Simulated capture of a known roof: from the street, from the air, or as a scan of every surface."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.wireframes.cloud import BuildingCloud
from traffic3d_core.wireframes.roof import Roof
from traffic3d_core.wireframes.roof_classes import LINES, Origin, Part, Thing
from traffic3d_core.wireframes.simulation.relief import Relief
from traffic3d_core.wireframes.wireframe import lengths

Viewpoint = Literal["street", "air", "drive-by", "scan"]


@dataclass(frozen=True)
class Conditions:
    """The defaults are those that the model is scored under."""

    viewpoint: Viewpoint = "street"
    labels: Literal["roof", "general", "none"] = "roof"
    noise_m: float = 0.05
    drift: float = 0.02
    """The standard deviation of each view's depth scale."""
    holes: float = 0.2
    """The share of the roof that has no points."""
    clutter: float = 0.1
    """The share of the points that are not on the building."""
    wrong_labels: float = 0.15
    missing_labels: float = 0.0
    density: float = 1.0
    overhang_m: float = 0.0


def random_conditions(rng: np.random.Generator) -> Conditions:
    """For training: from clean to worse than the scored ones."""
    viewpoint = rng.choice(["street", "air", "scan", "drive-by"], p=[0.42, 0.38, 0.14, 0.06])
    shares = {"street": [0.85, 0.05, 0.1], "air": [0.3, 0.05, 0.65], "scan": [0.1, 0.1, 0.8]}
    harm = rng.uniform(0, 1.4, 5) * (rng.random(5) < 0.75)
    return Conditions(
        viewpoint,
        rng.choice(["roof", "general", "none"], p=shares.get(viewpoint, [0.4, 0.6, 0])),
        noise_m=0.01 + 0.05 * harm[0] * (3 if viewpoint == "drive-by" else 1),
        drift=rng.uniform(0.005, 0.06 if viewpoint == "drive-by" else 0.028),
        holes=0.2 * harm[1],
        clutter=0.1 * harm[2] * (3 if rng.random() < 0.1 else 1),
        wrong_labels=0.15 * harm[3],
        missing_labels=0.3 * harm[4] * (rng.random() < 0.3),
        density=float(np.exp(rng.uniform(-1.3, 0.4))),
        overhang_m=rng.uniform(0, 0.5) * (rng.random() < 0.4),
    )


def capture(roof: Roof, conditions: Conditions, rng: np.random.Generator) -> BuildingCloud:
    """What a survey of the building would give."""
    relief = Relief(roof)
    if conditions.viewpoint in ("air", "scan"):
        count = int(np.clip(16 * conditions.density * relief.area_m2, 150, 3500))
        walls = rng.uniform(0.3, 1.5) if conditions.viewpoint == "scan" else rng.choice([0, 0, rng.uniform(0, 0.15)])
        pieces = [relief.on_roof(count, rng), relief.on_walls(int(walls * count), conditions.overhang_m, rng)]
        cloud, cameras = BuildingCloud.join(pieces), np.zeros((0, 3))
    else:
        cameras = _cameras(relief, conditions.viewpoint == "drive-by", rng)
        cloud = _seen_from(cameras, relief, conditions, rng)
    cameras_known = conditions.labels == "roof" and rng.random() < 0.7
    cloud = cloud[~relief.in_holes(cloud.xyz, conditions.holes, rng) | (cloud.parts[:, 0] == Part.WALL)]
    strays = _clutter(relief, round(len(cloud) * conditions.clutter / (1 - conditions.clutter)), rng)
    if len(cloud):
        strays = replace(strays, origin=rng.choice(cloud.origin, len(strays)))
    cloud = BuildingCloud.join([cloud, strays])
    cloud = replace(cloud, xyz=cloud.xyz + rng.normal(0, conditions.noise_m, cloud.xyz.shape))
    cloud = _labelled(cloud, conditions, rng)
    return BuildingCloud.join([cloud, BuildingCloud.of(cameras, Origin.CAMERA)]) if cameras_known else cloud


def _cameras(relief: Relief, one_side: bool, rng: np.random.Generator) -> Array:
    """4 to 22 of them at eye height, around the building or along a road past it."""
    count, start = int(4 + 19 * rng.random() ** 2), rng.uniform(0, 2 * np.pi)
    back_m = relief.radius_m + rng.uniform(4, 10, count) + 0.5 * relief.top_m
    if one_side:
        plan = (back_m[0] + 1j * np.linspace(-25, 5, count)) * np.exp(1j * start)
    else:
        plan = back_m * np.exp(1j * (start + 2 * np.pi * (np.arange(count) + rng.uniform(-0.4, 0.4, count)) / count))
    return np.c_[relief.middle + np.c_[plan.real, plan.imag], rng.uniform(1.3, 2, count)]


def _seen_from(cameras: Array, relief: Relief, conditions: Conditions, rng: np.random.Generator) -> BuildingCloud:
    """Each point is offered to one view. A roof's outline is where features and edge labels are, so it has more."""
    count = int(1500 * conditions.density) + 300
    on_lines = count if conditions.labels == "roof" or rng.random() < 0.5 else count // 8
    cloud = BuildingCloud.join(
        [relief.on_roof(count, rng), relief.on_walls(count, conditions.overhang_m, rng), relief.on_lines(on_lines, rng)]
    )
    view = rng.integers(len(cameras), size=len(cloud))
    seen = relief.visible(cloud.xyz, cameras[view])
    cloud, view = cloud[seen], view[seen]
    surveyed = 0.0 if conditions.viewpoint == "drive-by" else rng.uniform(0.25, 0.6)
    if conditions.viewpoint == "street" and rng.random() < 0.2:
        return cloud[rng.random(len(cloud)) < surveyed + 0.2]  # no view has a depth map
    from_depth = rng.random(len(cloud)) >= surveyed
    scale = 1 + rng.normal(0, conditions.drift, len(cameras))[view] * from_depth
    xyz = cameras[view] + (cloud.xyz - cameras[view]) * scale[:, None]
    return replace(cloud, xyz=xyz, origin=np.where(from_depth, Origin.DEPTH, Origin.SURVEYED).astype(np.uint8))


def _clutter(relief: Relief, count: int, rng: np.random.Generator) -> BuildingCloud:
    """Trees, ground, and points in the air."""
    kind = rng.choice([Thing.VEGETATION, Thing.GROUND, Thing.OTHER], count, p=rng.dirichlet([0.7] * 3))
    reach_m = relief.radius_m + rng.uniform(0, 4)
    xyz = rng.uniform([-reach_m, -reach_m, 0], [reach_m, reach_m, relief.top_m + 2], (count, 3))
    xyz[kind == Thing.GROUND, 2] = 0
    trees = rng.normal(size=(rng.integers(1, 4), 2))
    trees *= (relief.radius_m + rng.uniform(0, 3)) / lengths(trees)[:, None]
    crowns = np.c_[trees, rng.uniform(0.3, 1, len(trees)) * relief.top_m]
    leaves = int((kind == Thing.VEGETATION).sum())
    xyz[kind == Thing.VEGETATION] = rng.choice(crowns, leaves) + rng.normal(0, rng.uniform(0.6, 1.3), (leaves, 3))
    return BuildingCloud.of(xyz + np.r_[relief.middle, 0], part=Part.OTHER, thing=kind)


def _labelled(cloud: BuildingCloud, conditions: Conditions, rng: np.random.Generator) -> BuildingCloud:
    count, parts = len(cloud), cloud.parts.copy()
    parts[:, 1] = np.where(parts[:, 0] <= max(LINES), rng.choice([0, Part.ROOF, Part.WALL, Part.EAVE], count), 0)
    wrong = rng.random(count) < conditions.wrong_labels
    parts[wrong, 0] = 1 + (parts[wrong, 0] + rng.integers(len(Part) - 2, size=wrong.sum())) % (len(Part) - 1)
    parts[wrong, 1] = rng.integers(len(Part), size=wrong.sum()) * rng.integers(2, size=wrong.sum())
    other = 1 + (cloud.thing + rng.integers(len(Thing) - 2, size=count)) % (len(Thing) - 1)
    thing = np.where(rng.random(count) < conditions.wrong_labels, other, cloud.thing).astype(np.uint8)
    confidence = (rng.uniform(0.5, 1, (count, 2)) - np.outer(wrong, [0, 0.1])).astype(np.float32)
    missing = rng.random(count) < conditions.missing_labels
    parts[missing | (conditions.labels != "roof")] = Part.UNLABELLED
    if conditions.labels != "roof" or rng.random() < 0.25:  # as a file with one column of labels
        parts[:, 1], confidence[:] = Part.UNLABELLED, 1
        thing *= conditions.labels == "general" or (conditions.labels == "roof" and rng.random() < 0.5)
    return replace(cloud, parts=parts, thing=thing, confidence=confidence)
