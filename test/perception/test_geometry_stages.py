from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from traffic3d_core import classes as c
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.outputs.cloud import sample_cloud
from traffic3d_core.outputs.relations import relate
from traffic3d_core.outputs.static_scene import add_static_scene
from traffic3d_core.paper.pipeline import paper_cloud, paper_graph
from traffic3d_core.paper.primitives import paper_primitives
from traffic3d_core.perception.detect import Detections, cut_sides, detect
from traffic3d_core.perception.graph import metric_graph
from traffic3d_core.perception.ground import GroundEstimate, estimate_ground
from traffic3d_core.perception.lift import lift
from traffic3d_core.perception.refine import ideal_corrections, refine
from traffic3d_core.perception.tuning import Tuning
from traffic3d_core.scene import RELATIONS, Primitives

LEVEL = Ground.from_mounting(1.6)


def cars(ground, places, box_2d=None):
    """From rows of x, y and yaw in the ground frame."""
    places, count = np.array(places, float), len(places)
    center = ground.to_camera(np.column_stack([places[:, :2], np.full(count, 0.75)]))
    box_2d = np.zeros((count, 4)) if box_2d is None else np.array(box_2d, float)
    size, covariance = np.tile([4.0, 1.7, 1.5], (count, 1)), np.tile(np.eye(3), (count, 1, 1))
    return Primitives(
        np.full(count, c.CAR), np.ones(count), center, size, ground.rotations(places[:, 2]), covariance, box_2d
    )


@pytest.mark.parametrize("seed", range(20))
def test_an_exact_detection_lifts_to_its_box_even_when_cut_off(seed, camera):
    rng = np.random.default_rng(seed)
    ground, x = Ground.from_mounting(rng.uniform(1, 2.5), rng.normal(0, 0.05), rng.normal(0, 0.02)), rng.uniform(6, 40)
    true = cars(ground, [(x, x * rng.uniform(-0.7, 0.7), rng.uniform(-np.pi, np.pi))])
    corners = boxes.corners(true.center, true.size, true.rotation)
    box = boxes.clip(boxes.outlines(corners, camera), camera)
    ray = camera.rays((box[:, :2] + box[:, 2:]) / 2)
    heading = ground.azimuths(true.rotation[:, :, 0]) - ground.azimuths(ray)
    cut = cut_sides(box, camera, np.array([camera.height]))
    found = Detections(true.label, true.score, box, cut, heading, true.size, true.center[:, 2] - 1, np.zeros(1))
    lifted, _ = lift(found, GroundEstimate(ground, True, False), camera)
    assert np.linalg.norm(lifted.center - true.center) < (0.4 if cut.any() else 0.15)  # the depth given is only rough
    np.testing.assert_allclose(lifted.rotation, true.rotation, atol=1e-6)


def test_ideal_corrections_refine_to_the_truth():
    true_ground = Ground.from_mounting(1.4, 0.02, -0.01)
    true, draft = cars(true_ground, [(12, 3, 3.1), (30, -4, 0.2)]), cars(LEVEL, [(13, 3.5, -3.1), (27, -4, 0)])
    draft = replace(draft, size=draft.size * 1.1)
    ideal = np.nan_to_num(ideal_corrections(draft, LEVEL, true, true_ground))
    refined, ground = refine(
        draft, GroundEstimate(LEVEL, True, False), np.hstack([ideal, np.full_like(ideal, -3)]), Tuning()
    )
    for column in ("center", "size", "rotation"):
        np.testing.assert_allclose(getattr(refined, column), getattr(true, column), atol=1e-3)
    np.testing.assert_allclose([*ground.plane.normal, ground.plane.height], [*true_ground.normal, 1.4], atol=1e-9)


def test_a_mount_height_sets_the_scale(shot, camera, perfect_maps):
    ground, maps = estimate_ground(perfect_maps(shot.labels, shot.depth_m * 0.7, replace(camera, mount_height_m=1.6)))
    assert ground.plane.height == 1.6
    np.testing.assert_allclose(maps.depth_m[-1], shot.depth_m[-2, 2::4], rtol=0.02)


def test_relations_of_a_worked_scene():
    # 0 follows 1. 2 is parked beside 0. 3 is oncoming in their lane, more than 30 m from 0.
    places = [(10, 0, 0), (20, 1, 0), (11, -3, 0), (45, 0.5, np.pi)]
    box_2d = [[0, 0, 100, 100], [90, 0, 140, 50], [200, 0, 300, 100], [139, 0, 159, 20]]
    r = relate(cars(LEVEL, places, box_2d), LEVEL, np.full(4, -1))
    edges = {(s, RELATIONS[k], t): d for s, k, t, d in zip(r.source, r.relation, r.target, r.distance, strict=True)}
    ahead = {(1, "ahead_of", 0), (3, "ahead_of", 1), (1, "ahead_of", 3)}
    assert set(edges) == {(0, "near", 2), (2, "near", 0), (0, "occludes", 1), *ahead}
    assert edges[0, "near", 2] == pytest.approx(10**0.5)


@pytest.fixture(scope="module")
def fitted(shot, camera, perfect_maps):
    ground, maps = estimate_ground(perfect_maps(shot.labels, shot.depth_m, camera))
    objects, cues = lift(detect(maps, 0.3, Tuning()), ground, camera)
    draft = SimpleNamespace(maps=maps, ground=ground, objects=objects, cues=cues)
    return draft, *add_static_scene(draft.objects, draft.maps, draft.ground)


def test_facades_are_upright_short_and_where_the_houses_are(fitted, street, shot):
    draft, nodes, _ = fitted
    facades = nodes[nodes.label == c.BUILDING]
    houses = np.array([thing.position[:2] for thing in street.things if thing.label == c.BUILDING]) - shot.position[:2]
    outside_m = (np.abs(shot.ground.to_ground(facades.center)[:, None, :2] - houses) - (7, 5)).max(axis=2)
    assert len(facades) > 4
    assert np.median(np.abs(outside_m).min(axis=1)) < 0.5
    assert facades.size[:, 0].max() < 16
    np.testing.assert_allclose(facades.rotation[:, :, 2] @ draft.ground.plane.normal, 1)


def test_a_road_user_is_on_a_piece_that_reaches_under_it(fitted):
    draft, nodes, support = fitted
    held = np.flatnonzero(support >= 0)
    floors = nodes[support[held]]
    offset = ((draft.objects.center[held] - floors.center)[:, None] @ floors.rotation)[:, 0]
    assert len(held) > 1
    assert c.IS_GROUND[floors.label].all()
    assert (np.abs(offset[:, :2]) <= floors.size[:, :2] / 2).all()


@pytest.mark.parametrize("budget", [2000, 20000])
def test_the_static_cloud_lies_on_what_was_seen(fitted, shot, camera, budget):
    draft, nodes, _ = fitted
    xyz, owner = sample_cloud(nodes, draft.maps, draft.ground.plane, budget)
    assert 2000 <= len(xyz) <= budget
    assert shot.ground.to_ground(xyz)[:, 2].min() > -0.2
    walls = xyz[nodes.label[owner] == c.BUILDING]
    column, row = np.clip(np.rint(camera.project(walls)).astype(int), 0, (camera.width - 1, camera.height - 1)).T
    assert (shot.labels[row, column] == c.BUILDING).mean() > 0.93
    assert np.median(np.abs(walls[:, 2] / shot.depth_m[row, column] - 1)) < 0.03


def test_static_nodes_do_not_change_the_corrections(fitted, pipeline):
    draft, nodes, _ = fitted
    graphs = (metric_graph(primitives, draft.cues, draft.ground) for primitives in (draft.objects, nodes))
    alone, among = (pipeline.networks.graph(**vars(graph))["corrections"] for graph in graphs)
    np.testing.assert_allclose(among[[*range(len(draft.objects)), -1]], alone, atol=1e-4)


def test_the_papers_primitives_follow_its_formulas():
    labels = np.full((100, 200), c.UNLABELLED, np.uint8)
    labels[80:], labels[40:61, 140:161], labels[10:60, 20:24] = c.ROAD, c.CAR, c.POLE
    labels[:9, :9] = c.BUS  # under 100 pixels
    car, road, pole = (paper_primitives(labels)[np.array([row])] for row in range(3))
    assert len(paper_primitives(labels)) == 3
    # At the middle row Z = 2 × 0.5 + 2 = 3, and X = 50 × 3 / 200. A uniform side s has 2√λ = s / √3.
    np.testing.assert_allclose(car.center[0], [0.75, -0.0037, 3], atol=1e-3)
    assert car.size[0, 1] == pytest.approx(21 * 3 / 200 / 3**0.5, rel=0.1)
    assert np.linalg.det(car.rotation[0]) == pytest.approx(1)
    assert pole.size[0, 2] == pytest.approx((9 * 2.0615 + 40 * 2.135) / 200)
    assert road.size[0, 2] == 0.01


def test_the_papers_graph_joins_near_nodes_and_strands_none():
    nodes = cars(LEVEL, [(10, 0, 0), (12, 0, 0), (40, 0, 0)])
    graph = paper_graph(nodes)
    features = dict(zip(map(tuple, graph.edge_index.T.tolist()), graph.edge_attr.tolist(), strict=True))
    assert set(features) == {(0, 1), (1, 0), (1, 2), (2, 1)}
    assert features[1, 0] == [2, 1, 0, 0, 2]
    assert features[1, 2] == [28, 0, 0, 0, -28]
    assert Rotation.from_quat(graph.nodes[0, [7, 8, 9, 6]]).approx_equal(Rotation.from_matrix(nodes.rotation[0]), 1e-6)


def test_the_papers_cloud_has_512_noisy_points_a_primitive():
    nodes = cars(LEVEL, [(10, 0, 0), (20, 0, 0)])
    xyz, owner = paper_cloud(nodes)
    roof = LEVEL.to_ground(xyz[owner == 0])[:, 2][-85:]
    assert np.bincount(owner).tolist() == [512, 512]
    assert (roof.mean(), roof.std()) == pytest.approx((1.5, 0.02), abs=0.01)
