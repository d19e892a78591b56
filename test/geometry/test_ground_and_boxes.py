import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from traffic3d_core import Camera
from traffic3d_core.classes import Shape
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.ground import Ground, fit_ground
from traffic3d_core.geometry.poses import quaternions
from traffic3d_core.geometry.surfaces import Patches, share_out


def test_the_ground_frame_is_forward_left_up():
    ground = Ground.from_mounting(1.5)
    np.testing.assert_allclose(ground.to_ground(np.array([2.0, 0.5, 10.0])), [10, -2, 1])
    driving_away = Rotation.from_matrix(ground.rotations(np.zeros(1))[0])
    assert driving_away.approx_equal(Rotation.from_quat([0.5, -0.5, 0.5, 0.5]))


def test_quaternions_are_scipys_with_half_turns_too():
    turns = Rotation.concatenate([Rotation.random(200, 0), Rotation.from_rotvec(np.pi * np.eye(3))]).as_matrix()
    np.testing.assert_allclose(quaternions(turns), Rotation.from_matrix(turns).as_quat(), atol=1e-12)


def test_a_camera_pitched_down_looks_at_the_road():
    np.testing.assert_allclose(
        Ground.from_mounting(2, np.pi / 4).to_ground(np.array([0, 0, 8**0.5])), [2, 0, 0], atol=1e-9
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_ground_is_found_through_noise_and_outliers(seed):
    rng = np.random.default_rng(seed)
    true = Ground.from_mounting(rng.uniform(0.8, 3), rng.normal(0, 0.1), rng.normal(0, 0.03))
    assert np.linalg.det(true.camera_from_ground) == pytest.approx(1)
    points = true.to_camera(rng.uniform((4, -5, 0), (25, 5, 0), (600, 3)))
    depth = points[:, 2] * rng.normal(1, 0.02, 600) * np.where(rng.random(600) < 0.1, 0.6, 1)
    found = fit_ground(points / points[:, 2:], depth)
    assert found.height == pytest.approx(true.height, rel=0.04)
    assert np.degrees(np.arccos(found.normal @ true.normal)) < 0.5


def test_a_wall_or_a_few_points_are_no_ground():
    rays = np.random.default_rng(0).uniform((-1, -1, 1), (1, 1, 1), (500, 3))
    assert fit_ground(rays, np.full(500, 5.0)) is None
    assert fit_ground(rays[:5], np.full(5, 5.0)) is None


def test_overlaps_of_a_worked_pair():
    a, b = np.array([[0.0, 0, 4, 2]]), np.array([[2.0, 1, 4, 5], [9, 9, 10, 10]])
    assert boxes.ious(a, b).tolist() == [[2 / 14, 0]]
    assert boxes.covered(a, b).tolist() == [[0.25, 0]]


def test_a_box_that_passes_the_camera_keeps_to_its_side():
    corners = boxes.corners(np.array([[3.0, 0, 1], [3, 0, -9]]), np.array([[2.0, 2, 6]] * 2), np.array([np.eye(3)] * 2))
    beside, behind = boxes.outlines(corners, Camera(200, 200, 100, 100, 100, 100))
    assert beside[0] == pytest.approx(150)
    assert beside[2] > 200
    assert behind[0] > behind[2]


SURFACES = {  # area at size (2, 2, 4), and a function that is zero on the unit surface
    Shape.CUBOID: (40, lambda p: np.abs(p).max(axis=1) - 0.5),
    Shape.CYLINDER: (10 * np.pi, lambda p: np.maximum(np.hypot(p[:, 0], p[:, 1]), np.abs(p[:, 2])) - 0.5),
    Shape.CONE: (np.pi * (1 + 17**0.5), lambda p: np.maximum(2 * np.hypot(*p.T[:2]) + p[:, 2], -p[:, 2]) - 0.5),
    Shape.PLANE: (4, lambda p: p[:, 2]),
}


@pytest.mark.parametrize("shape", Shape)
def test_points_lie_on_the_surface_and_fill_it(shape):
    area, distance = SURFACES[shape]
    center, size, rotation = np.array([3.0, -1, 9]), np.array([2.0, 2, 4]), Rotation.from_rotvec([0.3, -1, 0.5])
    patches = Patches.of(np.array([shape]), center[None], size[None], rotation.as_matrix()[None])
    xyz, _ = patches.sample(share_out(3000, patches.area))
    unit = rotation.inv().apply(xyz.T - center) / size
    assert patches.area.sum() == pytest.approx(area)
    assert len(unit) == 3000
    np.testing.assert_allclose(distance(unit), 0, atol=1e-5)
    np.testing.assert_allclose([unit[:, :2].min(), unit[:, :2].max(), unit[:, :2].mean()], [-0.5, 0.5, 0], atol=0.02)
