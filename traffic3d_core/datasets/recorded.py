"""Drives into bags, and bags as data sets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.datasets.drives import Moment, Motion
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.datasets.truth_nodes import annotations_from_graph, truth_nodes
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.camera import BagCamera
from traffic3d_core.io.bags.reader import Bag
from traffic3d_core.io.bags.types import new, serialize
from traffic3d_core.io.bags.writer import BagWriter
from traffic3d_core.io.messages.camera import image_message, info_message
from traffic3d_core.io.messages.graph import graph_from_message, node_message
from traffic3d_core.io.messages.points import xyz_from_message, xyz_message
from traffic3d_core.io.messages.transforms import header_message, look_up, pose, stamp_ns, transform_message, vector

_MAX_SKEW_NS = 50_000_000  # between an image and its truth: half a turn of a 10 Hz LiDAR


def _mounts_message(time_ns: int, mounts: dict[str, Array]) -> Any:
    header = header_message(new, time_ns, "base_link")
    links = [transform_message(new, header, f"{name}_optical", at[:3, :3], at[:3, 3]) for name, at in mounts.items()]
    return new("tf2_msgs/TFMessage", transforms=links)


def _odometry_message(time_ns: int, motion: Motion) -> Any:
    at = pose(new, motion.position.tolist(), motion.orientation_xyzw.tolist())
    twist = new(
        "geometry_msgs/Twist", linear=vector(new, motion.linear.tolist()), angular=vector(new, motion.angular.tolist())
    )
    parts = {
        "pose": new("geometry_msgs/PoseWithCovariance", pose=at),
        "twist": new("geometry_msgs/TwistWithCovariance", twist=twist),
    }
    return new("nav_msgs/Odometry", header=header_message(new, time_ns, "odom"), child_frame_id="base_link", **parts)


def _messages(moments: list[Moment], mounts: dict[str, Array]) -> Iterator[tuple[str, Any]]:
    """Of the frames that were taken at one time. `mounts` has those that are already recorded."""
    time_ns, seen = moments[0].time_ns, {each.camera: each.motion.base_from_camera for each in moments if each.motion}
    if seen.keys() - mounts.keys():
        mounts |= seen
        yield "/tf_static", _mounts_message(time_ns, mounts)
    if motion := moments[0].motion:
        yield "/odom", _odometry_message(time_ns, motion)
    for moment in moments:
        frame, name, header = moment.frame, moment.camera, header_message(new, time_ns, f"{moment.camera}_optical")
        assert frame.camera is not None
        yield f"/{name}/camera_info", info_message(new, header, frame.camera)
        yield f"/{name}/image_raw", image_message(new, header, frame.image())
        folder = "" if name == "camera" else f"/{name}"
        if frame.points:
            yield f"{folder}/lidar", xyz_message(new, header, frame.points())
        if frame.objects is not None:
            nodes = [node_message(new, node) for node in truth_nodes(frame.objects)]
            yield f"{folder}/ground_truth", new("traffic3d_ros/SceneGraph", header=header, nodes=nodes, metric=True)


def record(moments: Iterable[Moment], folder: Path) -> int:
    """Write a bag, and return its number of frames."""
    moments = iter(moments)
    if (first := next(moments, None)) is None:
        raise Traffic3DError("there are no frames to record")
    count = 0
    mounts: dict[str, Array] = {}
    with BagWriter(folder) as writer:
        for time_ns, group in groupby(chain([first], moments), lambda moment: moment.time_ns):
            together = list(group)
            writer.write(time_ns, ((topic, serialize(message)) for topic, message in _messages(together, mounts)))
            count += len(together)
    return count


def _only(bag: Bag, kind: str, given: str | None, option: str) -> list[str]:
    """The topic that holds this kind of truth, if one does. Our own outputs are none."""
    found = [topic for topic in bag.named(kind) if topic == given or (not given and "/traffic3d/" not in topic)]
    if len(found) > 1 or (given and not found):
        raise Traffic3DError(
            f"{bag.path}: choose {option} from {', '.join(bag.named(kind)) or f'a bag that has a {kind}'}"
        )
    return found


def _nearest(bag: Bag, topics: list[str]) -> Callable[[int], Any]:
    """For rising times, the message stamped nearest to each, or None. It holds two messages at a time."""
    messages = map(bag.decode, bag.records(topics))
    held: list[Any] = [next(messages, None), next(messages, None)]

    def at(time_ns: int) -> Any:
        while held[1] and abs(stamp_ns(held[1].header) - time_ns) <= abs(stamp_ns(held[0].header) - time_ns):
            held[:] = held[1], next(messages, None)
        return held[0] if held[0] and abs(stamp_ns(held[0].header) - time_ns) <= _MAX_SKEW_NS else None

    return at


def _scan_points(scan: Any, camera_from_lidar: Array) -> Array:
    xyz = xyz_from_message(scan)
    return xyz[np.isfinite(xyz).all(axis=1)] @ camera_from_lidar[:3, :3].T + camera_from_lidar[:3, 3]


def recorded_frames(
    images: BagCamera, lidar_topic: str | None, truth_topic: str | None, causes: list[str]
) -> Iterator[Frame]:
    """Each image with the truth stamped nearest to it. For one that cannot be read, the cause is added to `causes`."""
    bag = images.bag
    lidar, truth = (
        _only(bag, "PointCloud2", lidar_topic, "--lidar-topic"),
        _only(bag, "SceneGraph", truth_topic, "--truth-topic"),
    )
    if not lidar and not truth:
        raise Traffic3DError(f"{bag.path} has no ground truth: no PointCloud2 from a LiDAR, and no SceneGraph of boxes")
    transforms = [link for record in bag.records(["/tf_static"]) for link in bag.decode(record).transforms]
    scan_at, graph_at = _nearest(bag, lidar), _nearest(bag, truth)
    for image in images:
        try:
            decoded = image.decode()
        except Traffic3DError as error:
            causes.append(str(error))
            continue
        header, rgb, camera = decoded.header, decoded.rgb, decoded.camera
        frame = Frame(f"{images.image_topic} at {stamp_ns(header) / 1e9:.3f} s", rgb.view, camera)
        if scan := scan_at(stamp_ns(header)):
            if (camera_from_lidar := look_up(transforms, header.frame_id, scan.header.frame_id)) is None:
                raise Traffic3DError(
                    f"{bag.path}: /tf_static does not join {scan.header.frame_id} to {header.frame_id}"
                )
            camera_from_lidar[:3, 3] -= decoded.position
            frame = replace(frame, points=partial(_scan_points, scan, camera_from_lidar))
        if graph := graph_at(stamp_ns(header)):
            if graph.header.frame_id != header.frame_id:
                raise Traffic3DError(f"{bag.path}: {truth[0]} is in {graph.header.frame_id}, not in {header.frame_id}")
            objects = annotations_from_graph(graph_from_message(graph), camera)
            frame = replace(frame, objects=replace(objects, center=objects.center - decoded.position))
        yield frame
