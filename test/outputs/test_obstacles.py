import numpy as np
import pytest

from traffic3d_core import classes as c
from traffic3d_core.outputs.obstacles import free_ground, obstacles
from traffic3d_core.perception.health import is_blank
from traffic3d_core.scene import Primitives


def labels_under(points, shot, camera):
    """What the picture shows at the spot of ground under each point."""
    feet = shot.ground.to_camera(shot.ground.to_ground(points) * (1, 1, 0))
    column, row = np.rint(camera.project(feet)).astype(int).T
    inside = (row < camera.height - 6) & (column >= 0) & (column < camera.width)
    return shot.labels[row[inside] - 6, column[inside]]


def test_obstacles_are_the_seen_faces_of_road_users_and_never_their_hidden_ones(shot, camera, perfect_maps):
    maps, o = perfect_maps(shot.labels, shot.depth_m, camera), shot.objects
    users = Primitives(o.label, np.ones(len(o)), o.center, o.size, o.rotation, o.rotation, o.box_2d)
    points = obstacles(maps, shot.ground, users)
    column, row = np.rint(camera.project(points) + 0.01).astype(int).T
    assert len(points) > 500
    assert not c.IS_GROUND[shot.labels[row, column]].any()
    assert np.percentile(points[:, 2] - shot.depth_m[row, column], 95) < 0.3
    assert np.median(np.abs(points[:, 2] - shot.depth_m[row, column])) < 0.3


def test_depth_that_is_far_too_near_does_not_wall_off_the_road(shot, camera, perfect_maps):
    is_static = ~c.IS_OBJECT[shot.labels] & ~c.IS_GROUND[shot.labels]
    maps = perfect_maps(shot.labels, np.where(is_static, 0.25, 1) * shot.depth_m, camera)
    points = obstacles(maps, shot.ground, Primitives.none())
    assert (labels_under(points, shot, camera) == c.ROAD).mean() < 0.01


def test_doubtful_pixels_are_no_obstacles_and_free_ground_is_on_the_plane(shot, camera, perfect_maps):
    maps = perfect_maps(shot.labels, shot.depth_m, camera)
    np.testing.assert_allclose(shot.ground.to_ground(free_ground(maps, shot.ground))[:, 2], 0, atol=1e-6)
    assert len(free_ground(maps, shot.ground)) > 500 > len(free_ground(maps, None)) == 0
    maps.logits[c.ROAD] = maps.logits.max(axis=0) - 0.1
    assert len(obstacles(maps, shot.ground, Primitives.none())) == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_covered_or_dazzled_lens_is_blank_and_a_dim_street_is_not(shot, seed):
    noise = np.random.default_rng(seed).normal(0, 6, shot.rgb.shape)
    glow = np.linspace(150, 280, shot.rgb.shape[1])[:, None]
    assert [is_blank(np.clip(rgb + noise, 0, 255).astype(np.uint8)) for rgb in (12, glow, shot.rgb / 8)] == [
        True,
        True,
        False,
    ]
