"""What is known of each point of a building's cloud."""

from __future__ import annotations

from enum import IntEnum


class Origin(IntEnum):
    """How a point was measured."""

    SURVEYED = 0
    """Triangulated from several views, or scanned."""
    DEPTH = 1
    CAMERA = 2


class Part(IntEnum):
    """The roof classes. Their numbers are public: a labelled cloud stores them."""

    UNLABELLED = 0
    APEX = 1
    EAVE_END_POINT = 2
    FLASHING_END_POINT = 3
    RIDGE = 4
    RAKE = 5
    EAVE = 6
    HIP = 7
    VALLEY = 8
    FLASHING = 9
    STEP_FLASHING = 10
    ROOF = 11
    WALL = 12
    OTHER = 13


class Thing(IntEnum):
    """The general classes."""

    UNLABELLED = 0
    BUILDING = 1
    VEGETATION = 2
    GROUND = 3
    OTHER = 4


CORNERS = (Part.APEX, Part.EAVE_END_POINT, Part.FLASHING_END_POINT)
LINES = (Part.RIDGE, Part.RAKE, Part.EAVE, Part.HIP, Part.VALLEY, Part.FLASHING, Part.STEP_FLASHING)
