"""The shipped weights' meshes, through each way out."""

import json

import numpy as np
import pytest
import trimesh

from traffic3d_core import Pipeline, PipelineConfig, Traffic3DError
from traffic3d_core import classes as c
from traffic3d_core.cli.main import main
from traffic3d_core.evaluation.statistics import values
from traffic3d_core.evaluation.vehicles import mesh_distances, vehicle_parts


@pytest.mark.parametrize(("point", "count"), [("fast", 488), ("balanced", 828), ("accurate", 1352)])
def test_each_vehicle_has_a_mesh_in_its_box_with_its_cloud_on_it(shot, camera, point, count):
    scene = Pipeline(PipelineConfig(point, device="cpu", meshes=True))(shot.rgb, camera)
    nodes = json.loads(json.dumps(scene.to_dict(), allow_nan=False))["nodes"]
    assert [("mesh" in node) for node in nodes] == c.IS_VEHICLE[scene.primitives.label].tolist()
    for row in scene.meshes.node[:3]:
        vertices, faces = (np.array(nodes[row]["mesh"][key]) for key in ("vertices", "faces"))
        local = (vertices - nodes[row]["center"]) @ scene.primitives.rotation[row] / nodes[row]["size"]
        assert (len(vertices), faces.max()) == (count, count - 1)
        assert np.abs(local).max() < 0.501
        assert local[:, 2].min() == pytest.approx(-0.5, abs=1e-3)
        assert np.median(mesh_distances(scene.cloud.xyz[scene.cloud.instance == row], vertices[faces])) < 1e-3
    points = (camera.pixel_rays() * shot.depth_m[..., None].clip(max=999))[c.IS_VEHICLE[shot.labels]]
    found = values([vehicle_parts(scene, shot.objects, points)])
    assert found["lidar_to_mesh_m/labelled_size"] < 0.6 * found["lidar_to_cuboid_m/labelled_size"]
    assert found["keypoint_median_error"] < 0.15


def test_the_vehicle_head_moves_only_cars_a_little_along_their_rays(shot, camera, scene):
    plain = scene.primitives[: scene.road_users]
    moved = Pipeline(PipelineConfig(device="cpu", meshes=True))(shot.rgb, camera).primitives[: scene.road_users]
    factor = moved.center[:, 2] / plain.center[:, 2]
    np.testing.assert_allclose(moved.center, plain.center * factor[:, None], atol=1e-6)
    np.testing.assert_allclose(factor[plain.label != c.CAR], 1, atol=1e-6)
    assert 1e-3 < np.abs(factor - 1).max() < 0.08


def test_with_meshes_off_their_network_is_never_loaded(pipeline, scene):
    assert scene.meshes is None
    assert pipeline.networks.vehicles.cache_info().currsize == 0


def test_a_frame_with_no_vehicle_has_no_mesh(camera):
    scene = Pipeline(PipelineConfig(meshes=True))(np.zeros((384, 832, 3), np.uint8), camera)
    assert (len(scene.meshes), scene.to_dict()["nodes"]) == (0, [])
    with pytest.raises(Traffic3DError, match="meshes need metric geometry"):
        Pipeline(PipelineConfig(meshes=True, geometry="paper"))


@pytest.mark.parametrize(("kind", "axes"), [("glb", (1, -1, -1)), ("obj", (1, 1, 1))])
def test_the_command_writes_the_meshes_of_the_json(image_file, tmp_path, kind, axes, refusal):
    command = f"run {image_file} --fov 75 --out {tmp_path}/out --meshes --mesh-format {kind}"
    for _ in range(2):  # its own file may be replaced
        main(command.split())
    meshes = [n["mesh"] for n in json.loads((tmp_path / "out/street.json").read_text())["nodes"] if "mesh" in n]
    written = trimesh.load_mesh(tmp_path / f"out/street.{kind}", process=False)
    assert len(written.faces) == sum(len(mesh["faces"]) for mesh in meshes) > 0
    np.testing.assert_allclose(
        written.vertices.mean(axis=0), np.mean([m["vertices"] for m in meshes], axis=(0, 1)) * axes, atol=1e-3
    )
    (tmp_path / f"out/street.{kind}").write_text("the user's own")
    assert "not a Traffic3D result" in refusal(command)


def test_a_bag_gets_the_typed_message_and_triangle_markers(drive_bag, tmp_path, read_bag):
    main(["run", str(drive_bag), "--out", str(tmp_path), "--meshes"])
    graph, meshes, markers = (
        read_bag(tmp_path / "drive_traffic3d")[f"/traffic3d/{name}"][-1]
        for name in ("scene_graph", "meshes", "markers")
    )
    vehicles = [node for node in graph.nodes if node.label in ("car", "truck", "bus", "train")]
    drawn = [marker for marker in markers.markers if marker.ns == "meshes"]
    assert (
        [mesh.id for mesh in meshes.meshes] == [node.id for node in vehicles] == [marker.id for marker in drawn] != []
    )
    assert (len(meshes.faces), len(meshes.meshes[0].vertices), len(drawn[-1].points)) == (3 * 1652, 3 * 828, 3 * 1652)
    assert max(point.x for point in drawn[0].points) == pytest.approx(vehicles[0].size.x / 2, abs=0.1)
