"""The building points of a drive, gathered in the odometry's frame."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from traffic3d_core import classes
from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.odometry import CAMERA_POSE_TOPIC, BagOdometry
from traffic3d_core.io.bags.reader import Bag, bag_name
from traffic3d_core.io.messages.odometry import MountPose
from traffic3d_core.io.messages.points import cloud_from_message
from traffic3d_core.io.messages.transforms import components
from traffic3d_core.io.messages.world import WORLD_TOPICS, map_from_message
from traffic3d_core.wireframes.cloud import BuildingCloud
from traffic3d_core.wireframes.roof_classes import Origin, Thing
from traffic3d_core.wireframes.surveys.survey import Survey, SurveyOptions

_MAP_TOPIC, _POSE_TOPIC = f"/{WORLD_TOPICS}/map", f"/{WORLD_TOPICS}/pose"
_FARTHEST_M, _LONGEST_M, _SPACING_M = 35.0, 25.0, 0.5


def read_drive(path: Path, options: SurveyOptions, odom_topic: str | None, mount_pose: MountPose | None) -> Survey:
    """A result of `traffic3d run`, or a recording of the node's points with odometry."""
    with Bag(path) as bag:
        if _MAP_TOPIC in bag.topics and _POSE_TOPIC in bag.topics:
            return _read_map(bag, options)
        topics = [topic for topic in bag.named("PointCloud2") if "traffic3d" in topic and topic.endswith("/points")]
        if len(topics) != 1:
            raise Traffic3DError(
                f"{path} has {len(topics)} topics such as /traffic3d/points, and needs one: for a camera's recording, "
                "give the bag that `traffic3d run` makes of it"
            )
        odometry = BagOdometry(bag, odom_topic or (CAMERA_POSE_TOPIC if CAMERA_POSE_TOPIC in bag.topics else None))
        placed, grounds, places, last = [], [], [], np.full(3, np.inf)
        for message, pose in _posed(bag, topics[0], odometry, mount_pose):
            if np.linalg.norm(pose[:3, 3] - last) > _SPACING_M:  # or a wait at the lights would outweigh the street
                cloud, last = cloud_from_message(message), pose[:3, 3]
                xyz, is_near = cloud.xyz @ pose[:3, :3].T + last, cloud.xyz[:, 2] < _FARTHEST_M
                placed.append(xyz[is_near & (cloud.label == classes.BUILDING)])
                grounds.append(xyz[is_near & classes.IS_GROUND[cloud.label]])
                places.append(last)
        if not placed:
            reason = odometry.unchosen or (odometry.ego.missing if odometry.topics else "it has no Odometry")
            raise Traffic3DError(f"the points of {path} cannot be placed: {reason}")
    return _survey(
        path, np.concatenate(placed), np.concatenate(grounds), np.array(places), odometry.ego.frame_id, options
    )


def _read_map(bag: Bag, options: SurveyOptions) -> Survey:
    """The last map: the whole one of `traffic3d run --rig`, or what lay around the end of a live recording."""
    message = bag.decode(deque(bag.records([_MAP_TOPIC]), maxlen=1)[0])
    voxels = map_from_message(message)
    places = np.array([components(bag.decode(record).pose.pose.position) for record in bag.records([_POSE_TOPIC])])
    buildings, ground = voxels.xyz[voxels.label == classes.BUILDING], voxels.xyz[classes.IS_GROUND[voxels.label]]
    return _survey(bag.path, buildings, ground, places, message.header.frame_id, options)


def _survey(path: Path, buildings: Array, ground: Array, route: Array, frame_id: str, options: SurveyOptions) -> Survey:
    survey = Survey.of(bag_name(path), BuildingCloud.of(buildings, Origin.DEPTH, thing=Thing.BUILDING), options)
    ground, route = ground @ survey.levelling.T, route @ survey.levelling.T
    return replace(survey, frame_id=frame_id, longest_m=_LONGEST_M, ground=ground, path=route)


def _posed(bag: Bag, topic: str, odometry: BagOdometry, mount_pose: MountPose | None) -> Iterator[tuple[Any, Array]]:
    for record in bag.records([topic, *odometry.topics]):
        with suppress(Traffic3DError):
            if record.topic != topic:
                odometry.ego.add_odometry(bag.decode(record))
            elif (pose := odometry.ego.odom_from_camera((points := bag.decode(record)).header, mount_pose)) is not None:
                yield points, pose
