import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from traffic3d_core.io.bags.types import new
from traffic3d_core.io.messages.camera import CameraFrame
from traffic3d_core.io.messages.odometry import OdometryReader, odometry_message
from traffic3d_core.io.messages.outputs import Result, ground_frame_message
from traffic3d_core.io.messages.transforms import header_message, look_up, transform_message

OPTICAL = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


@pytest.mark.parametrize("is_optical", [False, True])
@pytest.mark.parametrize("yaw_and_pitch_deg", [(0, 0), (90, 30), (180, -20)])
def test_an_x_forward_frame_gets_an_optical_child(scene, shot, camera, yaw_and_pitch_deg, is_optical):
    body = Rotation.from_euler("ZY", yaw_and_pitch_deg, degrees=True).as_matrix()
    link = transform_message(
        new, header_message(new, 0, "base_link"), "eye", body @ OPTICAL if is_optical else body, np.array([1, 0, 1.5])
    )
    ego, header = OdometryReader("/odom"), header_message(new, 10**9, "eye")
    ego.add_transforms(new("tf2_msgs/TFMessage", transforms=[link]))
    given = CameraFrame(shot.rgb, camera, 1.0, "eye", header=header, position=(0, 0, 0))
    without_odometry = ego.locate(given, None)
    ego.add_odometry(odometry_message(new, header_message(new, 10**9, "odom"), "base_link", np.eye(4)))
    frame = ego.locate(given, None)
    assert frame.header.frame_id == without_odometry.frame_id == ("eye" if is_optical else "eye_as_optical")
    np.testing.assert_allclose(frame.odom_from_camera[:3, :3], body @ OPTICAL, atol=1e-9)
    ours = ground_frame_message(Result(new, frame.header, shot.rgb, scene, frame.position), "").transforms
    np.testing.assert_allclose(look_up([link, *ours], "base_link", frame.frame_id), frame.odom_from_camera, atol=1e-9)
