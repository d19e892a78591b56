import json

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from traffic3d_core import Traffic3DError
from traffic3d_core.wireframes.cityjson import read_roofs
from traffic3d_core.wireframes.cloud import CLUTTER, CORNER_POINTS, by_priority
from traffic3d_core.wireframes.roof import Face, merged_roof
from traffic3d_core.wireframes.roof_classes import Origin, Part, Thing
from traffic3d_core.wireframes.simulation.capture import Conditions, capture
from traffic3d_core.wireframes.simulation.relief import Relief
from traffic3d_core.wireframes.simulation.roofs import random_roof


def flat(x0, y0, x1, y1, z):
    return Face.through([np.array([(x0, y0, z), (x1, y0, z), (x1, y1, z), (x0, y1, z)], float)])


def corners(roof):
    return {tuple(vertex) for vertex in roof.wireframe.vertices.round(1).tolist()}


def test_a_gable_has_six_vertices_and_seven_edges(gable):
    assert corners(gable) == {(x, y, z) for x in (0, 12) for y, z in ((0, 5), (4, 8), (8, 5))}
    assert len(gable.wireframe.edges) == 7


def test_parts_in_one_plane_merge_and_what_is_covered_goes():
    roof = merged_roof([flat(0, 0, 4, 5, 6), flat(4, 0, 9, 5, 6), flat(7, 0, 12, 5, 3)])
    assert corners(roof) == {(x, y, z) for y in (0, 5) for x, z in ((0, 6), (9, 6), (9, 3), (12, 3))}
    assert len(roof.wireframe.edges) == 8


def test_a_cityjson_building_is_its_parts_merged_without_walls(tmp_path):
    vertices = [[x * 1000, y * 1000, z * 1000] for z in (2, 8) for x in (0, 4, 9) for y in (0, 5)]
    surfaces = [{"type": "RoofSurface"}, {"type": "WallSurface"}]

    def part(a):
        rings = [[[a + 6, a + 8, a + 9, a + 7]], [[a, a + 2, a + 8, a + 6]]]
        solid = {
            "type": "Solid",
            "lod": 2,
            "boundaries": [rings],
            "semantics": {"values": [[0, 1]], "surfaces": surfaces},
        }
        return {"type": "BuildingPart", "geometry": [solid]}

    objects = {"house": {"type": "Building", "children": ["a", "b"]}, "a": part(0), "b": part(2)}
    city = {"CityObjects": objects, "vertices": vertices, "transform": {"scale": [0.001] * 3}}
    (tmp_path / "city.json").write_text(json.dumps(city))
    (roof,) = read_roofs(tmp_path / "city.json")
    np.testing.assert_allclose(np.ptp(roof.wireframe.vertices, axis=0), [9, 5, 0], atol=1e-6)
    np.testing.assert_allclose(roof.wireframe.vertices[:, 2], [6] * 4)
    (tmp_path / "city.json").write_text("{}")
    with pytest.raises(Traffic3DError, match="not CityJSON"):
        read_roofs(tmp_path / "city.json")


@pytest.mark.parametrize("seed", range(25))
def test_a_procedural_roof_is_closed_and_above_the_ground(seed):
    wireframe = random_roof(np.random.default_rng(seed)).wireframe
    assert np.median(wireframe.adjacency().sum(1)) >= 2
    assert pdist(wireframe.vertices).min() > 0.1
    assert wireframe.vertices[:, 2].min() > 2


def test_lines_are_classed_by_their_faces(gable):
    cloud = Relief(gable).on_lines(500, np.random.default_rng(0))
    x, y, z = cloud.xyz.T
    inner = (x > 1) & (x < 11)
    assert set(cloud.parts[inner & (z > 7), 0]) == {Part.RIDGE}
    assert set(cloud.parts[inner & (z < 6), 0]) == {Part.EAVE}
    assert set(cloud.parts[(np.abs(y - 2) < 1), 0]) == {Part.RAKE}


def test_the_scored_capture_has_its_holes_clutter_and_wrong_labels(gable):
    rng = np.random.default_rng(0)
    whole, holed = (capture(gable, Conditions("air", holes=h, clutter=0), np.random.default_rng(1)) for h in (0, 0.2))
    assert len(holed) / len(whole) == pytest.approx(0.8, abs=0.05)
    inner = whole[(np.abs(whole.xyz[:, :2] - (6, 2)) < (5, 1.5)).all(axis=1)]
    assert (inner.parts[:, 0] != Part.ROOF).mean() == pytest.approx(0.15, abs=0.04)
    cloud = capture(gable, Conditions("street", wrong_labels=0), rng)
    assert (cloud.parts[:, 0] == Part.OTHER).mean() == pytest.approx(0.1, abs=0.01)


def test_a_street_view_does_not_see_a_flat_roof():
    cloud = capture(merged_roof([flat(0, 0, 10, 10, 9)]), Conditions(clutter=0, drift=0), np.random.default_rng(0))
    seen = cloud.xyz[cloud.origin != Origin.CAMERA]
    assert np.abs(seen[:, :2] - 5).max(axis=1).min() > 4
    assert not (cloud.thing > Thing.OTHER).any()


def test_rare_corners_come_first_and_half_from_each_origin():
    tier, origin = np.repeat([CLUTTER, CORNER_POINTS, CORNER_POINTS], [5000, 900, 100]), np.repeat([0, 1], [5900, 100])
    first = by_priority(tier, origin, np.random.default_rng(0))[:105]
    assert (tier[first] == CORNER_POINTS).sum() == 100
    assert origin[first].sum() == 50
