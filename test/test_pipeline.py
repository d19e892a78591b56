"""The shipped weights, end to end, on simulated streets."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from traffic3d_core import Camera, Pipeline, PipelineConfig, Traffic3DError
from traffic3d_core import classes as c
from traffic3d_core.evaluation.objects import GROUPS, Matching, near_misses
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.inference.manifest import SHIPPED_MODEL
from traffic3d_core.simulation.render import render

CAMERAS = {
    "plain": Camera.from_fov(832, 384, 75),
    "barrel": Camera(960, 540, 700, 700, 490, 260, distortion=(-0.27, 0.08, 0, 0, 0)),
    "fisheye": Camera(960, 540, 500, 500, 480, 270, distortion=(0.01, 0, 0, 0), distortion_model="equidistant"),
}


@pytest.mark.parametrize(
    ("name", "height_m", "pitch", "range_error", "height_error", "depth_error"),
    [  # each bound is a little beyond what the shipped weights give
        ("plain", 1.5, 0.03, 0.11, 0.15, 0.13),
        ("barrel", 1.5, 0.03, 0.13, 0.15, 0.12),
        ("fisheye", 1.5, 0.03, 0.08, 0.17, 0.1),
        ("plain", 0.6, 0.0, 0.13, 0.22, 0.14),
        ("plain", 3.0, 0.15, 0.09, 0.4, 0.15),
    ],
)
def test_cars_ground_labels_and_depth_match_the_simulation(
    pipeline, street, name, height_m, pitch, range_error, height_error, depth_error
):
    shot = render(street, CAMERAS[name], Ground.from_mounting(height_m, pitch))
    scene = pipeline(shot.rgb, CAMERAS[name])
    cars = Matching(scene.primitives, shot.objects, replace(GROUPS["car"], stand_ins=(c.TRUCK,)))  # a van may be either
    assert cars.found == cars.wanted >= 5
    assert np.median(cars.centre_errors_m / cars.theirs.center[:, 2]) < range_error
    assert np.median(cars.heading_errors_deg) < 3
    assert not near_misses(scene.primitives, shot.objects).any()
    assert scene.ground.height == pytest.approx(height_m, rel=height_error)
    assert scene.ground.normal @ shot.ground.normal > np.cos(np.radians(1 + 0.8 * height_m))
    known = scene.labels != c.UNLABELLED
    assert known.mean() > 0.87
    assert (scene.labels == shot.labels)[known].mean() > 0.88
    near = known & (shot.depth_m < 40)
    assert np.median(np.abs(scene.depth[near] / shot.depth_m[near] - 1)) < depth_error
    assert (np.isposinf(scene.depth) == (scene.labels == c.SKY)).all()


def test_the_json_is_whole_and_consistent(scene, camera):
    graph = json.loads(json.dumps(scene.to_dict(), allow_nan=False))
    assert graph["format_version"] == 1
    assert [node["id"] for node in graph["nodes"]] == list(range(len(graph["nodes"])))
    assert {edge["relation"] for edge in graph["edges"]} == {"on", "near", "ahead_of", "occludes"}
    assert {node["shape"] for node in graph["nodes"]} == {"cuboid", "cylinder", "cone", "plane"}
    for node in graph["nodes"]:
        x0, y0, x1, y1 = node["box_2d"]
        assert 0 <= x0 < x1 < camera.width
        assert 0 <= y0 < y1 < camera.height
        assert 0 < node["score"] <= 1
        assert min(node["size"]) >= 0.05
        assert np.linalg.norm(node["orientation_xyzw"]) == pytest.approx(1)
        assert np.linalg.eigvalsh(np.reshape(node["position_covariance"], (3, 3))).min() > 0


def test_the_cloud_has_every_field_no_sky_and_nothing_under_the_road(scene):
    cloud = scene.cloud
    assert 2000 <= len(cloud) <= 10_000
    assert (cloud.xyz.dtype, cloud.rgb.shape, cloud.features.shape) == (np.float32, (len(cloud), 3), (len(cloud), 64))
    assert (cloud.label == scene.primitives.label[cloud.instance]).all()
    assert c.SKY not in cloud.label
    assert scene.ground.to_ground(cloud.xyz)[:, 2].min() > -0.06


def test_the_same_input_gives_the_same_scene_whatever_came_between(pipeline, scene, shot, camera):
    first = pipeline(shot.rgb, camera)
    pipeline(shot.rgb[:, ::-1], camera)
    assert first.to_dict() == scene.to_dict()
    np.testing.assert_array_equal(first.cloud.xyz, scene.cloud.xyz)
    np.testing.assert_array_equal(first.depth, scene.depth)


def test_a_larger_image_of_the_same_view_gives_the_same_metres(pipeline, scene, shot, camera):
    large = pipeline(cv2.resize(shot.rgb, None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST), camera)
    np.testing.assert_allclose(large.primitives.center[0], scene.primitives.center[0], rtol=0.01, atol=0.02)
    np.testing.assert_allclose(large.primitives.box_2d[0], 4 * scene.primitives.box_2d[0], atol=4)
    assert large.labels.shape == large.depth.shape == (4 * camera.height, 4 * camera.width)


def test_a_mount_height_sets_the_scale_of_the_depth(pipeline, shot, camera):
    true, doubled = (pipeline(shot.rgb, replace(camera, mount_height_m=height_m)) for height_m in (1.6, 3.2))
    road = (shot.labels == c.ROAD) & (shot.depth_m > 8) & (shot.depth_m < 25)
    assert np.nanmedian(true.depth[road] / shot.depth_m[road]) == pytest.approx(1, abs=0.08)
    assert np.nanmedian(doubled.depth[road] / true.depth[road]) == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("geometry", ["auto", "paper"])
@pytest.mark.parametrize("grey", [0, 128, 255])
def test_a_blank_frame_is_no_empty_road(camera, grey, geometry):
    scene = Pipeline(PipelineConfig(geometry=geometry))(np.full((384, 832, 3), grey, np.uint8), camera)
    assert (scene.ground, scene.nodes, scene.edges) == (None, [], [])
    assert (scene.cloud.xyz.shape, scene.cloud.features.shape) == ((0, 3), (0, 64))
    assert np.isnan(scene.depth).all()


@pytest.mark.parametrize("seed", range(12))
def test_any_picture_through_any_camera_gives_finite_numbers(pipeline, shot, seed):
    rng = np.random.default_rng(seed)
    y, x = rng.integers(0, (380, 820))
    part = np.rot90(shot.rgb[y : y + rng.integers(4, 384), x : x + rng.integers(4, 832)], seed % 4)
    scene = pipeline(part, Camera.from_fov(part.shape[1], part.shape[0], rng.uniform(20, 100)))
    assert json.dumps(scene.to_dict(), allow_nan=False)
    assert np.isfinite(scene.cloud.xyz).all()
    assert scene.labels.shape == part.shape[:2]


def test_the_papers_geometry_says_that_it_is_not_metric(shot, camera):
    scene = Pipeline(PipelineConfig(geometry="paper"))(shot.rgb, camera)
    assert not scene.to_dict()["metric"]
    assert len(scene.cloud) == 512 * len(scene.nodes)
    assert c.SKY in scene.cloud.label


def test_bad_arguments_name_their_cause(pipeline, shot, camera):
    for rgb, given, cause in [
        (shot.rgb, None, "calibration"),
        (shot.rgb / 255, camera, "float64"),
        (shot.rgb[..., 0], camera, "shape"),
        (None, camera, "NoneType"),
        (shot.rgb[:200], camera, "image is 832x200 but the camera is for 832x384"),
    ]:
        with pytest.raises(Traffic3DError, match=cause):
            pipeline(rgb, given)
    with pytest.raises(Traffic3DError, match="operating_point must be fast or balanced or"):
        PipelineConfig(operating_point="best")


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("model.json", None, "not a model folder"),
        ("model.json", "{", "not a model manifest"),
        ("model.json", '{"format_version": 9}', "format version 9"),
        ("balanced.onnx", None, "balanced.onnx"),
        ("graph.onnx", "version https://git-lfs", "graph.onnx"),
    ],
)
def test_a_broken_model_is_refused(tmp_path, name, contents, cause):
    folder = shutil.copytree(SHIPPED_MODEL, tmp_path / "model")
    (folder / name).unlink()
    if contents:
        (folder / name).write_text(contents)
    with pytest.raises(Traffic3DError, match=cause):
        Pipeline(PipelineConfig(model=folder, device="cpu"))


def test_the_command_on_a_cpu_imports_neither_torch_nor_ros(image_file, tmp_path):
    code = "import sys; from traffic3d_core.cli.main import main; main(); "
    code += "print({'torch', 'rclpy', 'shapely'} & set(sys.modules))"
    arguments = ["run", image_file, "--fov", "75", "--out", tmp_path, "--device", "cpu"]
    assert subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).endswith("set()\n")
