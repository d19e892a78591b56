"""The tracker, on made-up detections whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from traffic3d_core import Tracker
from traffic3d_core import classes as c
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.messages.transforms import matrix
from traffic3d_core.perception.refine import sight_axes, sight_covariance
from traffic3d_core.scene import Primitives

GROUND = Ground.from_mounting(1.6, 0.05)
SIZE = np.array([4.0, 1.7, 1.5])


@pytest.fixture(scope="module")
def see(pipeline, shot, camera):
    """Makes the sight of cars at these places on the ground, given as x + iy, with 2% of range noise."""
    base, rng = pipeline.look(shot.rgb, camera), np.random.default_rng(0)

    def make(places, yaw=0.0, ground=GROUND, label=c.CAR):
        count, places = len(places), np.array(places, complex)
        center = GROUND.to_camera(np.column_stack([places.real, places.imag, np.full(count, 0.75)]))
        size, rotation = np.tile(SIZE, (count, 1)), GROUND.rotations(np.full(count, yaw))
        box_2d = boxes.clip(boxes.outlines(boxes.corners(center, size, rotation), base.view.camera), base.view.camera)
        covariance = sight_covariance(sight_axes(center, GROUND), np.array([0.04, 0.005, 0.005]))
        center = center * rng.normal(1, 0.02, (count, 1))
        objects = Primitives(np.full(count, label), np.full(count, 0.8), center, size, rotation, covariance, box_2d)
        return replace(base, objects=objects, ground=replace(base.ground, plane=ground))

    return make


def level(vectors):
    return vectors @ GROUND.camera_from_ground[:, :2] @ (1, 1j)


def pose(place, yaw):
    """Of the camera, on a vehicle there."""
    turn = Rotation.from_euler("z", yaw) * Rotation.from_matrix(GROUND.camera_from_ground.T)
    return matrix(turn, [place.real, place.imag, GROUND.height])


def test_relative_velocity_ids_and_a_steadier_position(see):
    tracker, errors = Tracker(), []
    for t in np.arange(0, 3, 0.1):
        places = np.array([40 - 8 * t + 3j, 20 - 3j])[:: 1 if round(10 * t) % 2 else -1]  # rows change places
        seen = tracker.update(raw := see(places), t)
        assert dict(zip(places.imag, seen.motions.id, strict=True)) == {-3: 1000, 3: 1001}
        errors.append(
            [level(sight.objects.center - GROUND.origin)[places.imag < 0][0] - (20 - 3j) for sight in (raw, seen)]
        )
    assert seen.motions.kind == "relative"
    np.testing.assert_allclose(level(seen.motions.velocity), [-8, 0], atol=1.3)
    assert np.linalg.eigvalsh(seen.motions.covariance).min() > 0
    untracked, tracked = np.abs(np.diff(errors[10:], axis=0)).mean(axis=0)
    assert tracked < 0.5 * untracked


def test_with_odometry_a_parked_car_stands_still_while_we_turn(see):
    tracker, origin = Tracker(), 5e5 + 4e6j
    for t in np.arange(0, 2.5, 0.1):
        yaw, ours = 0.15 * t, 40j * (1 - np.exp(0.15j * t))  # 6 m/s on a circle
        seen = tracker.update(
            see((np.array([35 + 4j, 15 + 8 * t]) - ours) * np.exp(-1j * yaw), -yaw), t, pose(origin + ours, yaw)
        )
    assert (seen.motions.kind, seen.motions.id.tolist()) == ("over_ground", [1000, 1001])
    parked, driving = level(seen.motions.velocity) * np.exp(1j * yaw)
    assert abs(parked) < 0.3
    assert abs(driving - 8) < 1
    assert GROUND.azimuths(seen.objects.rotation[:, :, 0]) == pytest.approx([-yaw] * 2, abs=0.01)


@pytest.mark.parametrize(("hidden_s", "is_kept"), [(0.8, True), (1.6, False)])
def test_an_id_outlasts_a_short_occlusion_and_is_predicted_for_a_moment(see, hidden_s, is_kept):
    tracker, ids = Tracker(), []
    for t in np.arange(0, 3.5, 0.1):
        is_hidden = 1.45 < t < 1.45 + hidden_s
        ids.append(tracker.update(see([] if is_hidden else [25 + 1j * (8 - 4 * t)]), t).motions.id.tolist())
        assert len(ids[-1]) == (not is_hidden or t < 1.65)
    assert (ids[0] == ids[-1]) == is_kept


@pytest.mark.parametrize("next_s", [0.0, 0.9, 30.0])
def test_time_that_loops_stops_or_jumps_starts_afresh(see, next_s):
    tracker = Tracker()
    for tenths in range(10):
        tracker.update(see([30 - tenths]), tenths / 10)
    seen = tracker.update(raw := see([20]), next_s)
    assert (seen.motions.id.tolist(), seen.motions.velocity.tolist()) == ([1001], [[0, 0, 0]])
    np.testing.assert_allclose(seen.objects.center, raw.objects.center)


def test_ids_survive_odometry_that_comes_and_goes(see):
    tracker = Tracker()
    for tenths in range(30):
        has_odometry = 10 <= tenths < 20
        seen = tracker.update(
            see([30 - tenths / 2 + 3j]), tenths / 10, pose(100 + 0.5j * tenths, np.pi / 2) if has_odometry else None
        )
        assert (seen.motions.id.tolist(), seen.motions.kind) == ([1000], "over_ground" if has_odometry else "relative")


def test_a_second_box_on_a_car_does_not_take_over_its_id(see):
    tracker = Tracker()
    for tenths in range(12):
        tracker.update(see([20]), tenths / 10)
    assert tracker.update(see([20, 20 + 0.6j]), 1.2).motions.id.tolist() == [1000, 1001]
    assert tracker.update(see([20 + 0.32j]), 1.3).motions.id.tolist() == [1000]


def test_a_box_that_shows_part_of_a_car_grows_toward_the_whole(see):
    whole = (raw := see([20])).objects.box_2d
    part = whole - (whole[0, 2] - whole[0, 0]) * np.array([0, 0, 0.4, 0])
    seen = Tracker().update(replace(raw, objects=replace(raw.objects, box_2d=part)), 0.0)
    assert boxes.ious(seen.objects.box_2d, whole)[0, 0] > 0.7


def test_one_frames_flip_or_jolt_does_not_turn_the_car_or_the_ground(see):
    tracker = Tracker()
    for tenths in range(6):
        tracker.update(see([20]), tenths / 10)
    seen = tracker.update(see([20], np.pi, Ground.from_mounting(2.0, 0.05)), 0.6)
    assert GROUND.azimuths(seen.objects.rotation[0, :, 0]) == pytest.approx(0, abs=1e-6)
    assert 1.6 < seen.ground.plane.height < 1.67


def test_a_tracked_scene_names_its_nodes_by_track_everywhere(pipeline, shot, camera, scene):
    tracked = pipeline.describe(Tracker().update(pipeline.look(shot.rgb, camera), 0.0))
    ids = {row: node.id for row, node in enumerate(tracked.nodes)}
    assert len(set(ids.values())) == len(ids)
    assert [(ids[e.source], ids[e.target]) for e in scene.edges] == [(e.source, e.target) for e in tracked.edges]
    assert tracked.cloud.instance.tolist() == [ids[row] for row in scene.cloud.instance]
    assert [node.get("velocity_kind") for node in tracked.to_dict()["nodes"]] == [
        "relative" if c.IS_OBJECT[k] else None for k in scene.primitives.label
    ]
    np.testing.assert_allclose(tracked.cloud.features, scene.cloud.features, atol=1e-3)


def test_a_missed_track_moves_on_with_a_wider_covariance_and_a_lower_score(see):
    tracker = Tracker()
    for tenths in range(15):
        last = tracker.update(see([20 + 1j * (4 - 0.4 * tenths)]), tenths / 10).objects
    first, second = (tracker.update(see([]), time_s).objects for time_s in (1.5, 1.6))
    assert level(second.center - last.center)[0].imag == pytest.approx(-0.8, abs=0.15)
    assert last.score > first.score > second.score
    assert np.trace(last.covariance[0]) < np.trace(first.covariance[0]) < np.trace(second.covariance[0])


@pytest.mark.parametrize("velocity", [1.1j, 1.1, -1.1])
def test_a_walker_at_ten_metres_reads_their_speed_and_faces_their_way(see, velocity):
    tracker = Tracker()
    for t in np.arange(0, 3, 0.1):
        seen = tracker.update(see([10 + velocity * (t - 2)], np.angle(-velocity), label=c.PERSON), t, pose(0j, 0))
    assert abs(level(seen.motions.velocity)[0] - velocity) < 0.25
    assert level(seen.objects.rotation[:, :, 0])[0] == pytest.approx(velocity / 1.1, abs=0.2)


def test_a_heading_that_flips_says_so_in_its_variance(see):
    steady, flipping = Tracker(), Tracker()
    for tenths in range(8):
        sure = steady.update(see([20]), tenths / 10).objects
        unsure = flipping.update(see([20], np.pi * (tenths % 2)), tenths / 10).objects
    assert sure.heading_variance < 0.3**2
    assert unsure.heading_variance > 2**2
