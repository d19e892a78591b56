"""A stream's stamps, poses and health."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from traffic3d_core import Camera, Pipeline, PipelineConfig, Stream, Traffic3DError
from traffic3d_core import classes as c
from traffic3d_core.frame import StampedFrame
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import pose_of, rigid
from traffic3d_core.io.bags.types import new
from traffic3d_core.io.messages.graph import pose_with_covariance


@pytest.fixture
def stream(pipeline):
    return Stream(pipeline.config, pipeline.networks)


def pose(x_m):
    return rigid(np.eye(3), (x_m, 0, 0)) @ Ground.from_mounting(1.6).pose


def test_a_scene_carries_its_stamp_pose_and_health(stream, scene, shot, camera):
    graph = stream(shot.rgb, camera, 12.5, pose(3)).to_dict()
    assert (graph["time_s"], graph["health"], graph["nodes"][0]["id"]) == (12.5, "ok", 1000)
    np.testing.assert_allclose(graph["odom_from_camera"], pose(3), atol=1e-6)
    assert (scene.time_s, scene.odom_from_camera, scene.health) == (None, None, "ok")
    assert stream(0 * shot.rgb, camera, 12.6).health == "blank"


def test_identical_frames_are_frozen_only_while_the_odometry_moves(stream, shot, camera):
    first, _, resting, moved = (stream(shot.rgb, camera, t, pose(x)) for t, x in ((0, 0), (0.6, 0), (1.2, 0), (1.3, 1)))
    assert (first.warnings, resting.health, moved.health) == ((), "ok", "frozen")
    assert "identical" in resting.warnings[0]
    assert len(resting.free_ground) > 100
    assert not len(moved.free_ground)
    assert stream(shot.rgb ^ 1, camera, 1.4, pose(1.1)).health == "ok"


def test_a_pose_on_the_ground_gets_the_cameras_height_and_tilt(stream, shot, camera):
    scene = stream.process(StampedFrame(shot.rgb, camera, 0.0, odom_from_ground=rigid(np.eye(3), (5, 2, 0))))
    np.testing.assert_allclose(scene.odom_from_camera[:3, 3], (5, 2, scene.ground.height))
    np.testing.assert_allclose(scene.odom_from_camera[:3, :3] @ scene.ground.normal, (0, 0, 1), atol=1e-9)


def test_a_frame_with_no_road_keeps_its_scale(stream, shot, camera):
    seen = stream.pipeline.observe(StampedFrame(shot.rgb, camera, 0.0))
    stream.update(replace(seen, ground=replace(seen.ground, plane=Ground.from_mounting(0.5))))
    roadless = replace(seen.ground, plane=Ground.from_mounting(1.6), is_seen=False)
    after = stream.update(replace(seen, frame=replace(seen.frame, time_s=0.1), ground=roadless))
    assert after.ground.plane.height == pytest.approx(0.5)
    np.testing.assert_allclose(after.maps.depth_m, seen.maps.depth_m, rtol=1e-5)


def test_a_heading_is_published_with_a_variance_about_the_vertical(scene):
    covariance = np.reshape(pose_with_covariance(new, scene.nodes[0]).covariance, (6, 6))[3:, 3:]
    variances, axes = np.linalg.eigh(covariance)
    assert 0 < variances[0] < 0.01 < variances[2]
    assert abs(axes[:, 2] @ scene.ground.normal) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("saved_as", ["white on black.jpg", "ones.png", "painted layer.png", "half size.png"])
def test_the_users_mask_leaves_out_what_it_covers(pipeline, scene, shot, camera, tmp_path, saved_as):
    mask = np.zeros((384, 832), np.uint8)
    mask[240:, :300] = 255
    layer = np.dstack([0 * shot.rgb, mask])
    pixels = {"ones.png": mask // 255, "painted layer.png": layer, "half size.png": mask[::2, ::2]}.get(saved_as, mask)
    Image.fromarray(pixels).save(tmp_path / saved_as)
    masked = Pipeline(PipelineConfig(ego_mask=tmp_path / saved_as), pipeline.networks)(shot.rgb, camera)
    assert (masked.labels[244:, :296] == c.UNLABELLED).all()
    assert (masked.labels[:, 308:] == scene.labels[:, 308:]).mean() > 0.999
    x, y = camera.project(masked.free_ground).T
    assert len(x) > 100
    assert not ((x < 296) & (y > 244)).any()


def test_a_mask_or_a_surface_that_cannot_be_used_is_refused(pipeline, shot, camera, tmp_path):
    Image.new("L", (100, 100)).save(tmp_path / "square.png")
    Image.new("L", (832, 384), 255).save(tmp_path / "white.png")
    for name, cause in (("square.png", "is 100x100"), ("white.png", "whole picture"), ("none.png", "cannot read")):
        with pytest.raises(Traffic3DError, match=cause):
            Pipeline(PipelineConfig(ego_mask=tmp_path / name), pipeline.networks)(shot.rgb, camera)
    with pytest.raises(Traffic3DError, match="drivable must be"):
        PipelineConfig(drivable=("car",))


@pytest.mark.parametrize("seed", range(8))
def test_any_sequence_through_any_camera_gives_finite_numbers(stream, shot, seed):
    rng, time_s = np.random.default_rng(seed), 0.0
    height, width = [(300, 700), (40, 700), (300, 40), (9, 12)][seed % 4]
    camera = Camera.from_fov(width, height, rng.uniform(20, 100) if width > 40 else 15)
    for index in range(6):
        y, x = rng.integers(0, rng.choice([3, 80]), 2)
        time_s += rng.choice([0.001, 0.03, 0.1, 1.5])
        given = pose_of(rng.normal(0, rng.choice([0.01, 0.3, 30]), 6)) @ pose(index) if rng.random() < 0.6 else None
        stream.pipeline.configure(replace(stream.pipeline.config, operating_point=rng.choice(["fast", "balanced"])))
        scene = stream(shot.rgb[y : y + height, x : x + width], camera, time_s, given)
        assert json.dumps(scene.to_dict(), allow_nan=False)
        assert np.isfinite(np.vstack([scene.cloud.xyz, scene.obstacles, scene.free_ground])).all()
        assert not (scene.depth <= 0).any()
