"""Play a drive through the real node, and keep what it publishes for the last frame."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import tyro

from traffic3d_core import Camera, Traffic3DError
from traffic3d_core.arrays import Array
from traffic3d_core.cli.console import console, plain_errors, progress_bars
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.inputs import find_files, read_frames
from traffic3d_core.io.messages.camera import image_message, info_message, rgb_from_image
from traffic3d_core.io.messages.graph import graph_from_message
from traffic3d_core.io.messages.points import cloud_from_message
from traffic3d_core.io.pictures import beside_birds_eye
from traffic3d_core.io.results import write_results
from traffic3d_core.simulation.drives import RigName, simulated_drive
from traffic3d_ros.client import frame_header, running_node
from traffic3d_ros.messages import new
from traffic3d_ros.rig_demo import rig_demo

_SIMULATED_FRAMES = 15
_RESULTS = {
    "traffic3d/scene_graph": "traffic3d_ros/SceneGraph",
    "traffic3d/points": "sensor_msgs/PointCloud2",
    "traffic3d/overlay": "sensor_msgs/Image",
}


def _frames(file: Path | None, calib: Path | None, fov: float | None) -> Iterator[tuple[Array, Camera]]:
    if file is None:
        if calib or fov:
            raise Traffic3DError("--calib and --fov describe a file to play, and none was given")
        for moment in simulated_drive(seed=3, count=_SIMULATED_FRAMES):
            assert moment.frame.camera is not None
            yield moment.frame.image(), moment.frame.camera
        return
    for path in find_files([file]):
        yield from ((frame.rgb, frame.camera) for frame in read_frames(path, CameraOptions(calib, fov)))


def _send(*publishers_and_messages: tuple[Any, Any]) -> None:
    for publisher, message in publishers_and_messages:
        publisher.publish(message)


def demo(
    file: Path | None = None,
    /,
    calib: Path | None = None,
    fov: float | None = None,
    out: Path = Path("out"),
    rig: RigName | None = None,
) -> None:
    """Play a drive through the real node, and leave a picture, a cloud and a graph of its last frame.

    Args:
        file: A video, an image or a folder. By default, a simulated drive.
        calib: Its calibration: ROS or OpenCV YAML, or a KITTI file.
        fov: Or its horizontal field of view, in degrees.
        out: The folder to write to.
        rig: Simulate so many cameras around the vehicle, and show the world that they make.
    """
    if rig:
        if file or calib or fov:
            raise Traffic3DError("--rig is simulated, and takes no file: for your own, use `traffic3d run BAG --rig`")
        rig_demo(rig, out)
        return
    frames = _frames(file, calib, fov)
    first = next(frames)  # bad input is refused before a node starts
    with running_node() as client, progress_bars() as progress:
        for topic, kind in _RESULTS.items():
            client.listen(topic, kind)
        infos, images = (
            client.advertise("camera_info", "sensor_msgs/CameraInfo"),
            client.advertise("image", "sensor_msgs/Image"),
        )
        for index, (rgb, camera) in enumerate(progress.track(chain([first], frames), description="frames")):
            header = frame_header(index)
            send = partial(_send, (infos, info_message(new, header, camera)), (images, image_message(new, header, rgb)))
            client.exchange(send, header, list(_RESULTS))
        graph, points, overlay = (client.latest[topic] for topic in _RESULTS)
    scene, cloud = graph_from_message(graph), cloud_from_message(points)
    paths = write_results(out, "demo", scene, cloud, beside_birds_eye(rgb_from_image(overlay), scene, cloud))
    console.print(
        f"frame {index + 1} has {len(graph.nodes)} nodes, {len(graph.edges)} edges and {points.width} points:"
    )
    console.print(*(f"  {path.resolve()}" for path in paths), sep="\n")


if __name__ == "__main__":
    os.environ.setdefault("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")  # the demo is no business of a robot nearby
    with plain_errors("demo"):
        tyro.cli(demo, prog="scripts/demo")
