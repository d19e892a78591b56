"""Motion on simulated drives, with a stand-in for the network whose errors are known."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from traffic3d_core import Camera, Stream, Traffic3DError
from traffic3d_core import classes as c
from traffic3d_core.frame import StampedFrame
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import pose_of, rigid
from traffic3d_core.geometry.solids import block
from traffic3d_core.geometry.view import View
from traffic3d_core.perception.ground import estimate_ground
from traffic3d_core.scene import Primitives
from traffic3d_core.simulation.render import render
from traffic3d_core.simulation.street import LANE_M, Thing, make_street
from traffic3d_core.temporal.flow import reproject
from traffic3d_core.temporal.mounting import Mounting
from traffic3d_core.temporal.object_flow import expected_movers

CAMERA = Camera(512, 256, 400, 400, 255.5, 110)
GROUND = Ground.from_mounting(1.3, 0.03)
STEP_M, FRAMES = 0.4, 12
CRATE = Thing(c.VEGETATION, [block((-0.4, 0.4), (0, 0.7), 0.9, (110, 110, 110), c.VEGETATION)], np.array([13, -0.6, 0]))


@pytest.fixture(scope="module")
def shots():
    """Down an empty street, toward a crate on the road."""
    street = make_street(3, length_m=40)
    street = replace(street, things=[*(t for t in street.things if t.label in (c.BUILDING, c.POLE)), CRATE])
    return [render(street, CAMERA, GROUND, offset_m=(STEP_M * index, 0)) for index in range(FRAMES)]


@pytest.fixture
def feed(pipeline, perfect_maps, shots):
    """Gives a stream the next picture. The "network" puts the ground 15% too far, and all else 20% too near."""
    stream, base = Stream(pipeline.config, pipeline.networks), pipeline.look(shots[0].rgb, CAMERA)

    def update(
        index, time_s, pose=None, rgb=None, camera=CAMERA, is_fooled=False, biases=(0.8, 1.15), road=None, **more
    ):
        labels, depth_m = shots[index].labels, shots[index].depth_m
        if road:
            depth_m = np.where(c.IS_GROUND[labels], depth_of(road), depth_m)
        if is_fooled:
            depth_m = np.where(labels == c.VEGETATION, depth_of(GROUND), depth_m)
            labels = np.where(labels == c.VEGETATION, c.ROAD, labels).astype(np.uint8)
        ground, maps = estimate_ground(
            perfect_maps(labels, depth_m * np.float32(biases)[1 * c.IS_GROUND[labels]], camera)
        )
        frame = StampedFrame(shots[index].rgb if rgb is None else rgb, camera, time_s, "front", pose, **more)
        nobody = {"objects": Primitives.none(), "cues": base.cues[:0]}
        raw = replace(base, frame=frame, view=View(camera, 400), maps=maps, ground=ground, **nobody)
        return raw, stream.update(raw)

    return update


def depth_of(ground):
    return np.float32(ground.height / np.maximum(-CAMERA.pixel_rays() @ ground.normal, 1e-3))


def pose(index):
    return rigid(np.eye(3), (STEP_M * index, -LANE_M / 2, 0)) @ GROUND.pose


def depth_error(seen, shot):
    true = shot.depth_m[2::4, 2::4]
    return np.abs(seen.maps.depth_m / true - 1)[true < 40].mean()


def test_odometry_gives_the_true_height_and_parallax_the_true_depth(feed, shots):
    raw, seen = [feed(index, index / 10, pose(index)) for index in range(FRAMES)][-1]
    assert raw.ground.plane.height == pytest.approx(1.15 * 1.3, rel=0.02)
    assert seen.ground.plane.height == pytest.approx(1.3, rel=0.03)
    assert seen.ground.plane.pitch_and_roll == pytest.approx((0.03, 0), abs=0.006)
    assert depth_error(seen, shots[-1]) < 0.055 < 0.15 < depth_error(raw, shots[-1])
    assert np.median((seen.maps.depth_error / raw.maps.depth_error)[-10:]) < 0.8
    assert not (seen.maps.labels == c.OBSTACLE).any()
    assert not (seen.maps.labels == c.UNLABELLED).any()


def test_a_known_height_gives_the_speed_and_the_pose_without_odometry(feed):
    camera = replace(CAMERA, mount_height_m=1.3)
    first, *_, last = (feed(index, index / 10, camera=camera)[1] for index in range(FRAMES))
    assert (first.frame.odom_from_camera, first.motions.kind) == (None, "relative")
    assert (last.is_pose_measured, last.motions.kind, last.frame.odom_frame_id) == (True, "over_ground", "front_odom")
    np.testing.assert_allclose(last.frame.odom_from_camera[:3, 3], (STEP_M * (FRAMES - 1), 0, 1.3), atol=0.15)
    np.testing.assert_allclose(last.camera_velocity[:3] @ GROUND.camera_from_ground, (4, 0, 0), atol=0.15)


@pytest.mark.parametrize(
    "biases", [[(1.2, 1.0), (1.2, 1.005)], [(1.0, 1.3), (1.0, 1.45)]], ids=["steady ground", "unsteady ground"]
)
def test_with_no_scale_given_it_comes_from_the_ground_only_if_that_is_steady(feed, shots, biases):
    raw, seen = [feed(index, index / 10, biases=biases[index % 2]) for index in range(FRAMES)][-1]
    assert seen.ground.plane.height == pytest.approx(1.3, rel=0.05)
    assert np.linalg.norm(seen.camera_velocity[:3]) == pytest.approx(4, rel=0.06)
    assert depth_error(seen, shots[-1]) < 0.7 * depth_error(raw, shots[-1])


def test_a_passing_shadow_is_not_our_motion_while_we_turn_on_the_spot(feed, shots):
    for index in range(5):
        shadow = np.ones((256, 512, 1), np.float32)
        for x in range(20, 260, 40):
            shadow[170 + 3 * index : 220 + 3 * index, x + 6 * index : x + 20 + 6 * index] = 0.4
        homography = CAMERA.matrix @ cv2.Rodrigues(np.array([0, -0.03 * index, 0]))[0] @ np.linalg.inv(CAMERA.matrix)
        rgb = cv2.warpPerspective(
            np.uint8(shots[0].rgb * shadow), homography, (512, 256), borderMode=cv2.BORDER_REFLECT
        )
        _, seen = feed(0, index / 10, rgb=rgb)
    np.testing.assert_allclose(seen.camera_velocity, (0, 0, 0, 0, 0.3, 0), atol=0.02)


def test_the_way_that_we_drive_corrects_a_ground_that_the_network_tilts(feed):
    for index in range(FRAMES):
        _, seen = feed(index, index / 10, pose(index), road=Ground.from_mounting(1.5, 0.07))
    assert seen.ground.plane.pitch_and_roll[0] == pytest.approx(0.03, abs=0.006)
    assert seen.ground.plane.height == pytest.approx(1.3, rel=0.03)


def test_a_car_at_our_own_speed_is_expected_to_keep_its_place_in_the_picture(feed):
    seen, _ = feed(0, 0.0)
    box_2d, center = np.array([[280.0, 100, 340, 150], [320, 100, 420, 180]]), np.array([[3.0, 1, 20], [4, 1, 12]])
    labels = seen.maps.labels.copy()
    labels[25:45, 70:105] = c.CAR
    matrices = np.tile(np.eye(3), (2, 1, 1))
    cars = Primitives(np.full(2, c.CAR), np.ones(2), center, np.ones((2, 3)), matrices, matrices, box_2d)
    seen = replace(seen, objects=cars, maps=replace(seen.maps, labels=labels))
    movers = expected_movers(seen, box_2d + 2, np.array([[0, 0, 8.0], [0, 0, 0]]), 0.1)
    cells, inverse_depth = seen.maps.cells, np.full(labels.shape, 1 / 20, np.float32)
    x, _ = reproject(cells, inverse_depth, rigid(np.eye(3), (0, 0, 0.8)), movers)
    shrinking = x[30] / cells.pixel_rays()[30, :, 0]
    np.testing.assert_allclose(shrinking[70:80], 1, rtol=1e-5)
    np.testing.assert_allclose(shrinking[80:], 20 / 20.8, rtol=1e-5)  # the parked one, which hides the rest of it


def test_a_crate_that_the_network_takes_for_road_is_an_obstacle(feed, shots):
    raw, seen = [feed(index, index / 10, pose(index), is_fooled=True) for index in range(FRAMES)][-1]
    crate, marked = shots[-1].labels[2::4, 2::4] == c.VEGETATION, seen.maps.labels == c.OBSTACLE
    assert (raw.maps.labels[crate] == c.ROAD).all()
    assert marked[crate].mean() > 0.3
    assert not marked[cv2.dilate(crate.view(np.uint8), np.ones((9, 9))) == 0].any()
    assert np.percentile(seen.maps.depth_m[marked & crate], 25) == pytest.approx(12.6 - STEP_M * (FRAMES - 1), rel=0.08)


def test_what_stays_in_the_picture_while_the_road_moves_is_our_own(feed, shots):
    rim = 216 + 8 * np.sin(np.arange(512) / 9)
    is_bonnet = np.arange(256)[:, None, None] > rim[:, None]
    for index, shot in enumerate(shots):
        raw, seen = feed(index, 0.3 * index, pose(index), np.where(is_bonnet, np.uint8(230), shot.rgb))
    assert (raw.maps.labels[58:, 30:100] == c.ROAD).all()
    assert (seen.maps.labels[58:, 30:100] == c.UNLABELLED).all()
    assert not (seen.maps.labels[:48] == c.UNLABELLED).any()


@pytest.mark.parametrize("turn", [0.0, 0.03], ids=["standing", "turning on the spot"])
def test_a_camera_that_goes_nowhere_keeps_the_single_frames_depth(feed, shots, turn):
    for index in range(3):
        homography = CAMERA.matrix @ cv2.Rodrigues(np.array([0, -turn * index, 0]))[0] @ np.linalg.inv(CAMERA.matrix)
        rgb = cv2.warpPerspective(shots[0].rgb, homography, (512, 256), borderMode=cv2.BORDER_REPLICATE)
        raw, seen = feed(
            0, index / 10, rgb=cv2.add(rgb, np.random.default_rng(index).integers(0, 4, rgb.shape, np.uint8))
        )
    np.testing.assert_allclose(seen.camera_velocity, (0, 0, 0, 0, 10 * turn, 0), atol=0.01)
    np.testing.assert_allclose(seen.maps.depth_m, raw.maps.depth_m, rtol=1e-2 if turn else 1e-3)  # the ground turns too


def test_with_nothing_to_follow_it_coasts_and_then_has_no_pose(feed, shots):
    for index in range(3):
        feed(index, index / 10)
    fog = np.full_like(shots[0].rgb, 128)
    scenes = [feed(index, index / 10, rgb=fog + np.uint8(index))[1] for index in range(3, 11)]
    assert np.linalg.norm(scenes[0].camera_velocity) == pytest.approx(4, rel=0.25)
    assert (scenes[-1].frame.odom_from_camera, scenes[-1].motions.kind) == (None, "relative")


def test_a_picture_that_moves_against_the_odometry_is_not_triangulated(feed):
    raw, seen = [feed(4 - index, index / 10, pose(index)) for index in range(5)][-1]
    np.testing.assert_allclose(seen.camera_velocity[:3] @ GROUND.camera_from_ground, (4, 0, 0), atol=1e-6)
    np.testing.assert_allclose(seen.maps.depth_m, raw.maps.depth_m, rtol=0.02)


def test_a_jump_in_the_odometry_is_no_motion(feed):
    jump = pose_of(np.array([3, -2, 0, 0, 0, 0.5]))
    velocities = [feed(i, i / 10, (jump if i > 3 else np.eye(4)) @ pose(i))[1].camera_velocity for i in range(7)]
    np.testing.assert_allclose(np.linalg.norm(velocities[1:], axis=1), 4, rtol=0.1)


@pytest.mark.parametrize(
    ("told", "cause"),
    [
        ({}, None),
        ({"mount": rigid(np.eye(3), (0, 0, -0.35)) @ GROUND.pose}, None),  # base_link is at the axle
        ({"height_m": 1.6}, "1.30 m above the road, and not the 1.60 m given"),
        ({"mount": Ground.from_mounting(1.8, 0.03).pose}, "/tf_static has it 1.80 m"),
        ({"mount": Ground.from_mounting(1.3, 0.2).pose}, "tilted by 10°"),
        ({"odometry": (1, 0, 0, 0, 0.02, 0)}, "90° away"),
        ({"odometry": (0, 0, 1, 0, 0.025, 0)}, "focal length"),
        ({"scales": (3.3, 3.0)}, "3.0 times as large"),
        ({"scales": (0.3, 1.1)}, None),  # the network misjudges a low mount
    ],
)
def test_what_disagrees_with_the_measured_mounting_is_named(feed, told, cause):
    mounting, (seen, _) = Mounting(), feed(0, 0.0, camera=replace(CAMERA, mount_height_m=told.get("height_m", 1.3)))
    step = (0, 0, 1, 0, 0.02, 0)
    for _ in range(40):
        mounting.measure(GROUND, 0.03, 1.0)
        mounting.compare(pose_of(np.array(step)), pose_of(np.array(told.get("odometry", step))))
        mounting.compare_scale(*told.get("scales", (1, 1)))
    warnings = mounting.warnings(
        replace(seen, frame=replace(seen.frame, base_from_camera=told.get("mount", GROUND.pose)))
    )
    assert [cause in warning for warning in warnings] == [True] * bool(cause)


def test_a_bad_stamp_or_pose_is_refused(pipeline, shots):
    stream = Stream(pipeline.config, pipeline.networks)
    for time_s, given, cause in [(np.nan, None, "time_s"), (0, np.eye(3), "4×4"), (0, 2 * np.eye(4), "rotation")]:
        with pytest.raises(Traffic3DError, match=cause):
            stream(shots[0].rgb, CAMERA, time_s, given)


def test_a_pose_on_the_ground_serves_as_well_and_gets_the_measured_height(feed):
    for index in range(6):
        _, seen = feed(index, index / 10, odom_from_ground=rigid(np.eye(3), (STEP_M * index, 0, 0)))
    np.testing.assert_allclose(seen.frame.odom_from_camera[:3, 3], (5 * STEP_M, 0, 1.3), atol=0.05)
    assert not seen.is_pose_measured


def test_until_a_road_is_seen_the_ground_is_where_tf_has_it(pipeline, shots):
    mount = Ground.from_mounting(0.5, 0.2)
    frame = StampedFrame(0 * shots[0].rgb, CAMERA, 0.0, "", mount.pose, base_from_camera=mount.pose)
    scene = Stream(pipeline.config, pipeline.networks).process(frame)
    assert scene.ground is None
    np.testing.assert_allclose(scene.ground_frame.pose, mount.pose, atol=1e-9)


def test_streaks_that_stay_in_the_picture_do_not_slow_the_measured_speed(feed, shots):
    camera, is_road = replace(CAMERA, mount_height_m=1.3), (shots[0].labels == c.ROAD)[..., None]
    is_smooth = is_road & (np.abs(np.arange(512) - 256) < 130)[:, None]
    for index in range(6):
        _, seen = feed(index, index / 10, rgb=np.where(is_smooth, shots[0].rgb, shots[index].rgb), camera=camera)
    assert np.linalg.norm(seen.camera_velocity[:3]) == pytest.approx(4, rel=0.15)
    assert not (seen.maps.labels == c.OBSTACLE).any()
