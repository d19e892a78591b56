from dataclasses import replace

import numpy as np
import pytest

from traffic3d_core import classes as c
from traffic3d_core.geometry.solids import block
from traffic3d_core.simulation.render import render
from traffic3d_core.simulation.street import LANE_M, Thing


@pytest.fixture(scope="session")
def maps_of_a_crate(street, perfect_maps):
    """An empty street with a crate 0.6 m square, whose near face is so far ahead. Its depth is the road's behind it."""

    def make(camera, ground, ahead_m, height_m=0.3, left_m=0.0):
        crate = block((0, 0.6), (0, height_m), 0.6, np.array([200, 90, 30]), c.OBSTACLE)
        things = [Thing(c.OBSTACLE, [crate], np.array([ahead_m, left_m - LANE_M / 2, 0]))]
        empty, shot = (render(replace(street, things=some), camera, ground) for some in ([], things))
        return replace(perfect_maps(empty.labels, empty.depth_m, camera), labels=shot.labels[2::4, 2::4].copy())

    return make
