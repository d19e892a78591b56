from dataclasses import replace

import numpy as np
import pytest

from traffic3d_core import Camera, Pipeline, PipelineConfig
from traffic3d_core import classes as c
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.outputs.free_ground import free_ground
from traffic3d_core.outputs.obstacles import obstacles
from traffic3d_core.outputs.terrain import Terrain
from traffic3d_core.perception.maps import Maps
from traffic3d_core.perception.tuning import Tuning
from traffic3d_core.scene import Primitives

LEVEL, NOBODY = Ground.from_mounting(1.6), Primitives.none()


def told(maps, ground=LEVEL, users=NOBODY, drivable=(c.ROAD, c.SIDEWALK)):
    """Obstacles and free ground in the ground frame, and the labels of the second."""
    terrain = Terrain(maps, ground)
    marks = obstacles(terrain, True, users)[0]
    free, labels = free_ground(terrain, drivable, marks)
    return ground.to_ground(marks), ground.to_ground(free), labels


def straight_ahead(xyz, slope=0.01):
    return xyz[np.abs(xyz[:, 1]) < slope * xyz[:, 0], 0]


@pytest.fixture
def empty(maps_of_a_crate, camera):
    return maps_of_a_crate(camera, LEVEL, ahead_m=-5)


def test_an_empty_street_is_free_on_the_drivable_surfaces_and_has_no_obstacle(empty):
    marks, free, labels = told(empty)
    assert len(marks) == 0
    np.testing.assert_allclose(free[:, 2], 0, atol=1e-6)
    assert straight_ahead(free).min() < 4.7 and straight_ahead(free).max() > 30
    assert set(labels.tolist()) == {c.ROAD, c.SIDEWALK}
    assert np.abs(free[(labels == c.ROAD) & (free[:, 0] < 15), 1] - 1.7).max() == pytest.approx(5.5, abs=0.5)
    assert set(told(empty, drivable=[c.ROAD])[2].tolist()) == {c.ROAD}
    assert c.TERRAIN in told(empty, drivable=[c.ROAD, c.SIDEWALK, c.TERRAIN])[2]


@pytest.mark.parametrize("seed", range(6))
def test_one_doubtful_cell_ends_its_bearing_from_any_mounting(maps_of_a_crate, camera, seed):
    rng = np.random.default_rng(seed)
    ground = Ground.from_mounting(rng.uniform(0.4, 4), rng.uniform(0, 0.4), rng.normal(0, 0.08))
    maps, spot = maps_of_a_crate(camera, ground, -5), np.array([rng.uniform(9, 12), rng.uniform(-2, 2), 0])
    column, row = np.rint(maps.cells.project(ground.to_camera(spot))).astype(int)
    slope = np.divide(*(maps.cell_rays(row, column) @ ground.camera_from_ground)[1::-1])

    def reach_m():
        marks, free, _ = told(maps, ground)
        assert len(marks) == 0
        return free[np.abs(free[:, 1] / free[:, 0] - slope) < 1 / maps.cells.fx, 0].max()

    assert reach_m() > 13
    maps.logits[c.PERSON, row, column] = maps.logits[c.ROAD, row, column] - 1
    assert 0.6 * spot[0] < reach_m() < spot[0]


@pytest.mark.parametrize(("lead", "state"), [(0.5, "occupied"), (2, "unknown"), (3.5, "free")])
def test_a_models_own_margins_divide_occupied_from_unknown_from_free(empty, camera, lead, state):
    logits = np.concatenate([empty.logits[: c.BONNET], np.zeros_like(empty.logits[:2])])
    logits[c.OBSTACLE, 66:68, 100:106] = logits[c.ROAD, 66:68, 100:106] - lead
    outputs = {"labels": empty.labels, "logits": logits, "objects": empty.objects}
    outputs["log_pixel_m"] = np.log(empty.depth_m / camera.fy)
    marks, free, _ = told(Maps.from_network(outputs, camera, Tuning(free_margin=3, obstacle_margin=1)))
    assert (len(marks) > 0, straight_ahead(free).max() > 15) == (state == "occupied", state == "free")


def test_our_bonnet_does_not_end_a_bearing_and_a_covered_bottom_does(empty):
    empty.labels[-20:] = c.UNLABELLED
    assert len(told(empty)[1]) == 0
    free = told(replace(empty, bonnet_row=empty.bonnet_row - 20))[1]
    assert straight_ahead(free).min() == pytest.approx(1.6 * 540 / (384 - 80 - 185), rel=0.06)
    assert straight_ahead(free).max() > 30


@pytest.mark.parametrize(
    ("mount_m", "pitch", "ahead_m", "height_m"), [(1.6, 0, 9, 0.08), (0.5, 0, 3, 0.2), (4, 0.4, 8, 0.5)]
)
def test_a_thing_of_no_known_class_is_marked_at_its_foot(maps_of_a_crate, camera, mount_m, pitch, ahead_m, height_m):
    ground = Ground.from_mounting(mount_m, pitch)
    marks, free, _ = told(maps_of_a_crate(camera, ground, ahead_m, height_m), ground)
    assert np.abs(marks[:, 0] / ahead_m - 1).max() < 0.07
    assert np.abs(marks[:, 1]).max() < 0.35
    assert 0.85 * ahead_m < straight_ahead(free).max() < ahead_m


def test_it_is_a_node_with_points_in_the_cloud_and_in_the_label_image(pipeline, maps_of_a_crate, shot, camera):
    seen = pipeline.look(shot.rgb, camera)
    maps = maps_of_a_crate(seen.view.camera, LEVEL, 12, 0.4, left_m=1)
    row, column = np.argwhere(maps.labels == c.OBSTACLE)[0]
    maps.labels[row, column - 1] = c.OBSTACLE  # a handle, with road far behind showing under it
    ground = replace(seen.ground, plane=LEVEL)
    scene = pipeline.describe(replace(seen, maps=maps, ground=ground, objects=seen.objects[:0], cues=seen.cues[:0]))
    (node,) = (node for node in scene.to_dict()["nodes"] if node["label"] == "obstacle")
    assert node["center"] == pytest.approx((-1, 1.4, 12.3), abs=0.4)
    assert node["size"] == pytest.approx((0.6, 0.6, 0.4), abs=0.2)
    assert (scene.cloud.label[scene.cloud.instance == node["id"]] == c.OBSTACLE).sum() > 10
    assert set(scene.obstacle_labels.tolist()) == {scene.labels[245, 365]} == {c.OBSTACLE}
    assert scene.cloud.features.shape == (len(scene.cloud), 64)


def test_a_detected_car_is_marked_on_its_near_sides_even_if_its_cells_say_road(empty):
    rotation, center = LEVEL.rotations(np.zeros(1)), LEVEL.to_camera(np.array([[12.0, 0, 0.75]]))
    car = Primitives(
        np.array([c.CAR]), np.ones(1), center, np.array([[4, 1.8, 1.5]]), rotation, rotation, np.ones((1, 4))
    )
    marks, free, _ = told(empty, users=car)
    np.testing.assert_allclose(marks[:, 0], 10)
    assert np.ptp(marks[:, 1]) == pytest.approx(1.8, abs=0.1)
    assert 9 < straight_ahead(free, slope=0.09).max() < 10


def test_depth_that_is_far_too_near_does_not_wall_off_the_road(shot, camera, perfect_maps):
    is_static = ~c.IS_OBJECT[shot.labels] & ~c.IS_GROUND[shot.labels]
    right, wrong = (perfect_maps(shot.labels, np.where(is_static, k, 1) * shot.depth_m, camera) for k in (1, 0.25))
    assert len(told(right)[0]) > 500
    assert len(told(wrong)[1]) > 0.9 * len(told(right)[1]) > 500


def test_a_bank_is_an_obstacle_though_it_is_grass(empty):
    depth_m = np.where(empty.labels == c.TERRAIN, 0.6, 1) * empty.depth_m
    marks, _, labels = told(replace(empty, depth_m=depth_m), drivable=[c.ROAD, c.SIDEWALK, c.TERRAIN])
    assert len(marks) > 50
    assert (labels == c.TERRAIN).sum() < 0.1 * (
        told(empty, drivable=[c.ROAD, c.SIDEWALK, c.TERRAIN])[2] == c.TERRAIN
    ).sum()


@pytest.mark.parametrize("grade", [0.08, -0.04])
def test_on_a_slope_free_ground_follows_the_road_and_a_thing_is_marked_where_it_stands(empty, grade):
    """The road bends 10 m ahead, between verges of grass, and the depth is as sure as parallax makes it."""
    rise, ray = Terrain(empty, LEVEL).rise, (empty.cells.cx - np.arange(208)) / empty.cells.fx
    depth_m = np.where(rise < -0.16, -1.6 / rise, (1.6 + 10 * grade) / np.maximum(grade - rise, 0.005))
    labels = np.select([depth_m > 100, np.abs(ray * depth_m) > 4], [c.SKY, c.TERRAIN], c.ROAD).astype(np.uint8)
    logits = 10 * np.eye(c.BONNET, dtype=np.float32)[labels].transpose(2, 0, 1)
    maps = replace(empty, labels=labels, logits=logits, depth_m=depth_m.astype(np.float32), depth_error=0 * rise + 0.03)
    marks, free, _ = told(maps)
    assert len(marks) == 0
    assert straight_ahead(free).max() > 25
    near = free[free[:, 0] < 28]
    np.testing.assert_allclose(near[:, 2], grade * np.maximum(near[:, 0] - 10, 0), atol=0.2)
    foot = np.abs(depth_m[:, 102] - 20).argmin()
    labels[foot - 2 : foot + 1, 101:105] = c.OBSTACLE
    marks, free, _ = told(maps)
    assert marks[:, 0] == pytest.approx(20, rel=0.1)
    assert 15 < straight_ahead(free).max() < 20


def test_with_no_ground_in_view_what_is_overhead_is_still_no_obstacle(empty):
    wall = replace(empty, labels=np.full_like(empty.labels, c.BUILDING), depth_m=np.full_like(empty.depth_m, 20))
    wall = replace(wall, camera=Camera(832, 384, 300, 300, 410, 185))
    heights_m = LEVEL.to_ground(obstacles(Terrain(wall, LEVEL), False, NOBODY)[0])[:, 2]
    assert 3 < heights_m.max() < 7.5 < 1.6 + 20 * 185 / 300


def test_the_drivable_setting_reaches_the_scene(pipeline, scene, shot, camera):
    assert len(scene.free_ground) == len(scene.free_ground_labels) > 100
    assert (
        len(
            Pipeline(PipelineConfig(device="cpu", drivable=("terrain",)), pipeline.networks)(
                shot.rgb, camera
            ).free_ground
        )
        == 0
    )
