import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from traffic3d_core import Camera
from traffic3d_core.evaluation.vehicles import cuboid_distances, mesh_distances
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.surfaces import sample_meshes
from traffic3d_core.vehicles import keypoints, sphere
from traffic3d_core.vehicles.bodies import catalogue, templates
from traffic3d_core.vehicles.pose_fit import fit_pose

BOX = trimesh.creation.box()


@pytest.mark.parametrize("count", [488, 828, 1352])
def test_every_body_becomes_a_closed_outward_mesh_that_fills_its_box(count):
    for body in (body for bodies in catalogue().values() for body in bodies):
        mesh = trimesh.Trimesh(body.wrapped(count), sphere.faces(count), process=False)
        assert (len(mesh.vertices), mesh.euler_number) == (count, 2)
        assert mesh.is_watertight
        assert mesh.is_winding_consistent
        assert 0.4 < mesh.volume < 0.92
        np.testing.assert_allclose(mesh.bounds, [[-0.5] * 3, [0.5] * 3], atol=0.025)


def test_a_sphere_wrapped_onto_a_box_lies_on_it():
    wrapped = sphere.wrap(np.array(BOX.triangles), np.array([-0.4, -0.2, 0.2, 0.4]), 828)
    assert cuboid_distances(wrapped, np.ones(3)).max() < 1e-5


def test_a_car_stands_on_its_wheels_and_has_its_bonnet_in_front():
    x, y, z = catalogue()["hatchback"][0].wrapped(1352).T
    lowest = z < -0.47
    assert np.abs(y[lowest]).min() > 0.3
    assert np.abs(x[lowest]).min() > 0.2
    assert z[x > 0.35].max() < 0.15 < 0.35 < z[x < -0.35].max()


def test_keypoints_lie_on_their_body_and_mirror_into_their_twins():
    for body in templates():
        np.testing.assert_allclose(body.keypoints[keypoints.MIRRORED], body.keypoints * (1, -1, 1))
        triangles = (body.wrapped(1352) * body.size)[sphere.faces(1352)]
        assert np.median(mesh_distances(body.keypoints * body.size, triangles)) < 0.06
        assert body.keypoints[0, 0] > 0.4 > -0.4 > body.keypoints[28, 0]
        assert (body.keypoints[:29, 1] > 0).all()


def test_distances_to_a_box_agree_as_a_mesh_and_as_a_cuboid():
    points, size = np.random.default_rng(0).normal(0, 1.5, (200, 3)), np.array([4, 2, 1.5])
    np.testing.assert_allclose(mesh_distances(points, BOX.triangles * size), cuboid_distances(points, size), atol=1e-9)


def test_points_spread_by_area_over_all_but_the_underside():
    x, y, z = sample_meshes(BOX.vertices[None] * (4, 2, 1), np.array(BOX.faces), np.array([2000]), np.eye(3)[2:]).round(
        5
    )
    assert [(z == 0.5).sum(), (y == 1).sum(), (x == 2).sum()] == pytest.approx([800, 400, 200], abs=3)


@pytest.mark.parametrize("seed", range(10))
def test_the_pose_fit_finds_the_kind_and_pose_that_made_the_keypoints(seed):
    rng, camera = np.random.default_rng(seed), Camera.from_fov(3000, 2000, 70)
    body, center = templates()[seed % 5], rng.uniform((-5, 1, 8), (5, 3, 30))
    rotation = Rotation.from_euler("x", 0.15).as_matrix() @ Ground.from_mounting(0).rotations(rng.uniform(0, 7, 1))[0]
    xyz = center + (body.keypoints * body.size) @ rotation.T
    seen = np.column_stack([camera.project(xyz), (keypoints.NORMALS @ rotation.T * xyz).sum(axis=1) < 0])
    fit = fit_pose(seen, camera, templates()[:5])
    assert fit.body is body
    np.testing.assert_allclose(fit.center, center, atol=0.02)
    np.testing.assert_allclose(fit.rotation, rotation, atol=0.01)
    assert fit_pose(seen * (1, 1, 0), camera, [body]) is None
