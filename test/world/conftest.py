import numpy as np
import pytest

from traffic3d_core import Camera
from traffic3d_core import classes as c
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.scene import Motions, Primitives
from traffic3d_core.world.evidence import Evidence, Surfaces

SLOPES = Camera(1, 1, 1, 1, 0, 0)
CAR = (4.2, 1.8, 1.5)


@pytest.fixture(scope="session")
def look():
    """Makes what a rig's camera would report of boxes and points that are given in the odometry's frame.

    A box is a label, x, y, and a size; it points along x. Its range is wrong by the factor `stretch`.
    """

    def make(mount, time_s, x_m=0.0, users=(), obstacles=(), free_m=0.0, stretch=1.0, surfaces=(), **more):
        pose, half = rigid(np.eye(3), (x_m, 0, 0)) @ mount.base_from_camera, np.tan(np.radians(mount.fov_deg / 2))
        view = np.array([-half, -half / 2, half, half / 2])

        def optical(xyz):
            return (np.reshape(xyz, (-1, 3)) - pose[:3, 3]) @ pose[:3, :3]

        label = np.array([user[0] for user in users], np.int64)
        size = np.reshape([user[3] if len(user) > 3 else CAR for user in users], (-1, 3))
        center = optical([(user[1], user[2], tall / 2) for user, tall in zip(users, size[:, 2], strict=True)])
        rotation = np.tile(pose[:3, :3].T, (len(users), 1, 1))
        box = np.clip(
            boxes.outlines(boxes.corners(center, size, rotation), SLOPES), np.tile(view[:2], 2), np.tile(view[2:], 2)
        )
        covariance = 0.1**2 * center[:, :, None] * center[:, None] + 0.01 * np.eye(3)
        shown = np.flatnonzero((box[:, 2] - box[:, 0] > 0.05) & (center[:, 2] > 0))
        found = Primitives(label, np.full(len(users), 0.9), center * stretch, size, rotation, covariance, box)[shown]
        motions = Motions(
            1000 + shown, np.zeros((len(shown), 3)), np.tile(36 * np.eye(3), (len(shown), 1, 1)), "over_ground"
        )
        points = optical([(x, y, 0.5) for x, y, *_ in obstacles])
        is_in = (np.abs(points[:, 0]) < half * points[:, 2]) & (points[:, 1] < half / 2 * points[:, 2])
        labels = np.array([each[2] if len(each) > 2 else c.OBSTACLE for each in obstacles], np.uint8)
        free = np.array([(slope, 2 * mount.height_m / half, free_m) for slope in np.linspace(-half, half, 100)])
        for x, _, z in points[is_in]:
            ended = np.abs(free[:, 0] + x / z) < 0.04
            free[ended, 2] = np.minimum(free[ended, 2], 0.97 * z)
        seen = Surfaces(optical(surfaces), np.full(len(surfaces), c.BUILDING, np.uint8), np.full(len(surfaces), 0.3))
        fields = {"health": "ok", "odom_from_camera": pose, "is_pose_measured": False} | more
        return Evidence(
            time_s=time_s,
            ground=mount.ground,
            view=view,
            users=found,
            motions=motions,
            free=free if free_m else free[:0],
            obstacles=points[is_in],
            obstacle_labels=labels[is_in],
            surfaces=lambda: seen,
            **fields,
        )

    return make
