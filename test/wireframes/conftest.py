import numpy as np
import pytest

from traffic3d_core.wireframes import Reconstructor
from traffic3d_core.wireframes.roof import Face, merged_roof
from traffic3d_core.wireframes.simulation.capture import Conditions, capture


@pytest.fixture(scope="session")
def gable():
    """12 m by 8 m, with eaves at 5 m and a ridge at 8 m."""
    ridge = [(12, 4, 8), (0, 4, 8)]
    return merged_roof([Face.through([np.array([(0, y, 5), (12, y, 5), *ridge], float)]) for y in (0, 8)])


@pytest.fixture(scope="session")
def scan(gable):
    """Of its roof alone, from the air, with no labels."""
    return capture(gable, Conditions("air", "none", holes=0, clutter=0), np.random.default_rng(2)).xyz


@pytest.fixture(scope="session")
def reconstructor():
    return Reconstructor()
