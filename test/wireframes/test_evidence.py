import numpy as np
import pytest

from traffic3d_core.wireframes import BuildingCloud, NoWireframe, Reconstructor, WireframeConfig
from traffic3d_core.wireframes.evidence import covers, shows_a_roof
from traffic3d_core.wireframes.roof_classes import Part
from traffic3d_core.wireframes.wireframe import Wireframe

UTM = np.array([658_123.0, 6_589_321.0, 30.0])
FLAT = Wireframe.certain(
    UTM + [(0, 0, 8), (14, 0, 8), (14, 12, 8), (0, 12, 8)], np.array([(0, 1), (1, 2), (2, 3), (3, 0)])
)
NOTHING = np.zeros((0, 3))


def scattered(low, high, count=3000):
    return UTM + np.random.default_rng(0).uniform(low, high, (count, 3))


FACADES = np.vstack([scattered((-0.3, 0, 0), (0.3, 12, 8)), scattered((13.7, 0, 0), (14.3, 12, 8))])


def test_two_facing_walls_are_no_roof_until_points_lie_on_one_or_are_labelled_as_its_eaves():
    assert not shows_a_roof(FLAT, BuildingCloud.of(FACADES))
    assert not shows_a_roof(FLAT, BuildingCloud.of(np.vstack([FACADES, scattered((0, 0, 0), (14, 12, 0.1))])))
    assert shows_a_roof(FLAT, BuildingCloud.of(np.vstack([FACADES, scattered((0, 0, 7.9), (14, 6, 8.1), 300)])))
    assert shows_a_roof(FLAT, BuildingCloud.of(FACADES, part=np.where(FACADES[:, 2] > 37.5, Part.EAVE, Part.WALL)))


def test_the_top_of_one_sparse_wall_is_no_roof():
    strip = Wireframe.certain(UTM + (FLAT.vertices - UTM) * (0.05, 1, 1), FLAT.edges)
    assert not shows_a_roof(strip, BuildingCloud.of(scattered((0, 0, 7.5), (0.7, 12, 8), 100)))


def test_a_street_between_two_facades_gets_no_wireframe():
    with pytest.raises(NoWireframe, match="too little of a roof"):
        Reconstructor(WireframeConfig(samples=1))(FACADES)


def test_a_roof_may_overhang_seen_ground_but_not_span_it_nor_the_cameras_path():
    street, pavement = scattered((3, -9, 0), (11, 20, 0.1)), scattered((-8, -9, 0), (0.7, 20, 0.1))
    assert covers(FLAT, street, NOTHING)
    assert not covers(FLAT, pavement, pavement[:0])
    assert covers(FLAT, NOTHING, UTM + [(7, 6, 1.6)])
    assert not covers(FLAT, NOTHING, UTM + [(7, 6, 40), (-3, 6, 1.6)])
