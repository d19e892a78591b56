import numpy as np
import pytest

from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.bags.types import new
from traffic3d_core.io.messages.odometry import OdometryReader
from traffic3d_core.io.messages.transforms import header_message, pose, transform_message

FORWARD = Ground.from_mounting(0).camera_from_ground.T


def odometry(seconds, x, yaw=0.0):
    at = new("geometry_msgs/PoseWithCovariance", pose=pose(new, [x, 0, 0], [0, 0, np.sin(yaw / 2), np.cos(yaw / 2)]))
    return new(
        "nav_msgs/Odometry",
        header=header_message(new, round(seconds * 1e9), "odom"),
        child_frame_id="base_link",
        pose=at,
    )


def ask(ego, seconds, mount_pose=(0, 0, 0)):
    return ego.odom_from_camera(header_message(new, round(seconds * 1e9), "optical"), mount_pose)


@pytest.fixture
def ego():
    ego = OdometryReader("/odom")
    for message in (odometry(10.0, 0), odometry(10.1, np.nan), odometry(10.2, 2, 0.2)):
        ego.add_odometry(message)
    return ego


@pytest.mark.parametrize(("seconds", "x", "yaw"), [(10.05, 0.5, 0.05), (10.3, 3, 0.3)])
def test_the_pose_is_interpolated_or_carried_on_a_little(ego, seconds, x, yaw):
    np.testing.assert_allclose(ask(ego, seconds)[:2, 2:], [[np.cos(yaw), x], [np.sin(yaw), 0]], atol=1e-6)


def test_the_mounting_comes_from_tf_static_or_the_parameter(ego):
    assert ask(ego, 10, None) is None
    assert "/tf_static does not join base_link to 'optical'" in ego.missing
    links = [("base_link", "camera", np.diag([-1, -1, 1]), [-1.5, 0.2, 0]), ("camera", "optical", FORWARD, [0, 0, 0])]
    for parent, child, rotation, at in links:
        link = transform_message(new, header_message(new, 0, parent), child, rotation, np.array(at))
        ego.add_transforms(new("tf2_msgs/TFMessage", transforms=[link]))
    np.testing.assert_allclose(ask(ego, 10, None), ask(ego, 10, (-1.5, 0.2, 180)), atol=1e-9)
    assert ego.missing == ""


def test_stale_odometry_is_not_used_and_a_loop_forgets_it(ego):
    assert ask(ego, 12) is None
    assert "-1.8 s" in ego.missing
    ego.add_odometry(odometry(1.0, 50))
    assert ask(ego, 1.0)[0, 3] == 50
    assert ask(ego, 10.1) is None
