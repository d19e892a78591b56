"""Play a simulated rig through a node for each camera and the world's, and keep the world's last result."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from rclpy.qos import DurabilityPolicy, QoSProfile

from traffic3d_core.cli.console import console, progress_bars
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.io.files import check_replaceable, write_whole
from traffic3d_core.io.images import encode_image
from traffic3d_core.io.messages.camera import image_message, rgb_from_image
from traffic3d_core.io.messages.graph import graph_from_message
from traffic3d_core.io.messages.odometry import odometry_message
from traffic3d_core.io.messages.transforms import header_message, transform_message
from traffic3d_core.io.messages.world import WORLD_OUTPUTS, WORLD_TOPICS, grid_from_message, map_from_message
from traffic3d_core.io.ply import MAP_COMMENT, encode_map_ply
from traffic3d_core.io.world_picture import draw_world
from traffic3d_core.simulation.drives import RigName, make_rig, simulated_drive
from traffic3d_ros.client import NODE_COMMAND, WORLD_COMMAND, frame_header, running_node
from traffic3d_ros.messages import new

_FRAMES = 15
_LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_PICTURE_MARK = b"Traffic3D world"
_MARKS = {"demo.world.jpg": _PICTURE_MARK, "demo.world.json": b'"format_version"', "demo.map.ply": MAP_COMMENT.encode()}


def rig_demo(name: RigName, out: Path) -> None:
    """Leaves a picture, the graph and the map."""
    for file, mark in _MARKS.items():
        check_replaceable(out / file, mark)
    rig, results = make_rig(name), [f"{WORLD_TOPICS}/{each}" for each in ("scene_graph", "grid", "map")]
    cameras = f"cameras:={','.join(each.name for each in rig)}"
    # Rendering is slower than driving, and by the wall clock the cameras would seem to fall silent.
    with (
        running_node([*WORLD_COMMAND, "-p", cameras, "-p", "use_sim_time:=true"]) as client,
        progress_bars() as progress,
    ):
        for each in rig:
            options = ["-p", f"fov_deg:={each.fov_deg}", "-p", "threads:=1", "-r", "odom:={namespace}/odom"]
            client.start([*NODE_COMMAND[:-1], f"__ns:={{namespace}}/{each.name}", *options])
            client.listen(f"{each.name}/traffic3d/overlay", "sensor_msgs/Image")
        for topic in results:
            client.listen(topic, WORLD_OUTPUTS[topic.rpartition("/")[2]].kind)
        mounts = [(each.name, each.base_from_camera[:3, :3], each.base_from_camera[:3, 3]) for each in rig]
        links = [transform_message(new, frame_header(0, "base_link"), *mount) for mount in mounts]
        images = {each.name: client.advertise(f"{each.name}/image", "sensor_msgs/Image") for each in rig}
        client.advertise("/tf_static", "tf2_msgs/TFMessage", _LATCHED).publish(
            new("tf2_msgs/TFMessage", transforms=links)
        )
        odometry = client.advertise("odom", "nav_msgs/Odometry")
        for moment in progress.track(simulated_drive(3, _FRAMES, rig), _FRAMES * len(rig), description="frames"):
            assert moment.motion is not None
            pose = rigid(np.eye(3), moment.motion.position)
            odometry.publish(odometry_message(new, header_message(new, moment.time_ns, "odom"), "base_link", pose))
            image = image_message(new, header_message(new, moment.time_ns, moment.camera), moment.frame.image())
            send = partial(images[moment.camera].publish, image)
            client.exchange(send, image.header, [f"{moment.camera}/traffic3d/overlay"])
        client.wait_for("the world", lambda: set(results) <= set(client.latest))
        client.wait_for("its last result", lambda: client.latest[results[1]].header.stamp == image.header.stamp)
        graph, grid, voxels = (client.latest[topic] for topic in results)
        overlays = [rgb_from_image(client.latest[f"{each.name}/traffic3d/overlay"]) for each in rig]
    scene, points = graph_from_message(graph), map_from_message(voxels)
    picture = draw_world(overlays, scene, grid_from_message(grid), pose)
    contents = encode_image(picture, ".jpg") + _PICTURE_MARK, msgspec.json.encode(scene), encode_map_ply(points)
    out.mkdir(parents=True, exist_ok=True)
    for file, data in zip(_MARKS, contents, strict=True):
        write_whole(out / file, data)
    console.print(f"the world has {len(graph.nodes)} road users and {len(points)} voxels:")
    console.print(*(f"  {(out / file).resolve()}" for file in _MARKS), sep="\n")
