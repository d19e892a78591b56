"""The 19 Cityscapes classes and two of our own, and what each one is in 3D."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from traffic3d_core.arrays import Array


class Shape(IntEnum):
    """The primitive that stands for a class."""

    CUBOID = 0
    CYLINDER = 1
    CONE = 2
    PLANE = 3


class _Class(NamedTuple):
    name: str
    shape: Shape
    colour: tuple[int, int, int]
    paper_depth_scale: float
    size_m: tuple[float, float, float] = (1.0, 1.0, 1.0)  # a typical road user's length, width and height


_CLASSES = (
    _Class("road", Shape.PLANE, (128, 64, 128), 0.1),
    _Class("sidewalk", Shape.PLANE, (244, 35, 232), 0.1),
    _Class("building", Shape.CUBOID, (70, 70, 70), 2.0),
    _Class("wall", Shape.CUBOID, (102, 102, 156), 0.5),
    _Class("fence", Shape.CUBOID, (190, 153, 153), 0.3),
    _Class("pole", Shape.CYLINDER, (153, 153, 153), 0.15),
    _Class("traffic light", Shape.CUBOID, (250, 170, 30), 0.5),
    _Class("traffic sign", Shape.CUBOID, (220, 220, 0), 0.3),
    _Class("vegetation", Shape.CONE, (107, 142, 35), 1.5),
    _Class("terrain", Shape.PLANE, (152, 251, 152), 0.1),
    _Class("sky", Shape.PLANE, (70, 130, 180), 0.1),
    _Class("person", Shape.CYLINDER, (220, 20, 60), 0.5, (0.8, 0.65, 1.75)),
    _Class("rider", Shape.CYLINDER, (255, 0, 0), 0.5, (1.75, 0.6, 1.74)),
    _Class("car", Shape.CUBOID, (0, 0, 142), 2.0, (4.0, 1.66, 1.56)),
    _Class("truck", Shape.CUBOID, (0, 0, 70), 3.0, (7.5, 2.4, 3.0)),
    _Class("bus", Shape.CUBOID, (0, 60, 100), 4.0, (11.5, 2.55, 3.2)),
    _Class("train", Shape.CUBOID, (0, 80, 100), 1.0, (16.0, 2.55, 3.5)),
    _Class("motorcycle", Shape.CUBOID, (0, 0, 230), 1.2, (2.0, 0.75, 1.2)),
    _Class("bicycle", Shape.CUBOID, (119, 11, 32), 0.8, (1.7, 0.55, 1.1)),
)

NAMES = tuple(c.name for c in _CLASSES)
ROAD, SIDEWALK, BUILDING, WALL, FENCE, POLE, LIGHT, SIGN, VEGETATION, TERRAIN, SKY = range(11)
PERSON, RIDER, CAR, TRUCK, BUS, TRAIN, MOTORCYCLE, BICYCLE = range(11, 19)
BONNET = 19  # our own vehicle, which users see as UNLABELLED
OBSTACLE = 20  # a thing of no known class that stands on the ground
UNLABELLED = 255

LABEL_NAMES = (*NAMES, "bonnet", "obstacle")
"""By label. A node or a point may have any of these but the bonnet."""
SHAPES = np.array([*(c.shape for c in _CLASSES), Shape.CUBOID, Shape.CUBOID], np.uint8)
SHAPE_NAMES = tuple(shape.name.lower() for shape in Shape)
PAPER_DEPTH_SCALES = np.array([c.paper_depth_scale for c in _CLASSES])
TYPICAL_SIZES_M = np.array([c.size_m for c in _CLASSES])
COLOURS = np.zeros((256, 3), np.uint8)
COLOURS[: len(_CLASSES)] = [c.colour for c in _CLASSES]
COLOURS[OBSTACLE] = (255, 110, 0)


def any_of(*labels: int) -> Array:
    """A look-up table: `any_of(CAR, BUS)[labels]` is true where a label is one of those."""
    table = np.zeros(256, bool)
    table[list(labels)] = True
    return table


OBJECTS = tuple(range(PERSON, BICYCLE + 1))
IS_OBJECT = any_of(*OBJECTS)
IS_VEHICLE = any_of(CAR, TRUCK, BUS, TRAIN)
IS_GROUND = any_of(ROAD, SIDEWALK, TERRAIN)
