"""A pipeline node for each camera and, if asked for, the world, a bag and RViz.

This runs in the interpreter of `ros2 launch`, which is not the virtual environment's: it must not import the core.
"""

import json
import os
import posixpath
import subprocess
from pathlib import Path
from typing import NamedTuple

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction, SetEnvironmentVariable, TimerAction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import Action, LaunchContext, LaunchDescription
from traffic3d_ros.transport import profile_variables

ARGUMENTS = {
    "image_topic": ("", "The camera's Image topic, or failing that its /compressed. By default `image`, or the bag's."),
    "camera_info_topic": ("", "By default, camera_info beside the image topic."),
    "odom_topic": ("", "The vehicle's Odometry, which all cameras share. By default `odom`, or the bag's."),
    "params_file": ("", "A parameter file, such as a copy of config/params.yaml."),
    "namespace": ("", "The node's namespace."),
    "cameras": ("", "Namespaces, with commas between: a node for each, whose topics are relative to it."),
    "world": ("auto", "Fuse the cameras into one world, with a grid and a map. auto is true for several cameras."),
    "use_sim_time": ("false", "Follow /clock."),
    "rviz": ("false", "Start RViz too."),
    "bag": ("", "Play this bag, on simulated time."),
}


class Camera(NamedTuple):
    """The namespace of a pipeline node, and its topics."""

    namespace: str
    image_topic: str
    info_topic: str

    def remappings(self) -> list[tuple[str, str]]:
        """The node finds /compressed itself."""
        image = self.image_topic.removesuffix("/compressed")
        beside = posixpath.join(posixpath.dirname(image), "camera_info")
        return [("image", image), ("camera_info", self.info_topic or beside)]


def absolute(*names: str) -> str:
    """A topic or a namespace, from the root."""
    return posixpath.join("/", *names).rstrip("/") or "/"


def text_parameters(**values: str) -> dict[str, ParameterValue]:
    """launch_ros would read a name such as 2024 as a number."""
    return {name: ParameterValue(text, value_type=str) for name, text in values.items()}


def live_cameras(given: dict[str, str], namespaces: list[str]) -> list[Camera]:
    """One for each namespace."""
    topics = given["image_topic"] or "image", given["camera_info_topic"]
    if len(namespaces) > 1 and (shared := [topic for topic in topics if topic.startswith("/")]):
        raise ValueError(f"with several cameras, topics must be relative to each one's namespace, unlike {shared[0]}")
    return [Camera(namespace, *topics) for namespace in namespaces or [given["namespace"]]]


def bag_cameras(given: dict[str, str], names: list[str], bag: str) -> tuple[list[Camera], str]:
    """The cameras that were asked for, or all in the bag; and its Odometry topic. `python3` is the nodes' own."""
    command = ["python3", "-m", "traffic3d_ros.bag_topics", bag, given["image_topic"], *names]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise RuntimeError(answer.stderr.strip().rpartition("\n")[2])
    found = json.loads(answer.stdout)
    topics = found["cameras"]
    if not names and len(topics) > 1:
        names = [posixpath.dirname(topic.removesuffix("/compressed")).strip("/") for topic in topics]
        if len(set(names)) < len(names):
            raise ValueError(f"{bag} has several image topics: choose image_topic or cameras from {', '.join(topics)}")
    cameras = [
        Camera(
            absolute(given["namespace"], name), absolute(image), given["camera_info_topic"] or (info and absolute(info))
        )
        for name, (image, info) in zip(names or [""], topics.items(), strict=True)
    ]
    return cameras, found["odometry"] and absolute(found["odometry"])


def player(bag: str, cameras: list[Camera]) -> Action:
    """The node that plays a bag, once every camera's node listens."""
    parameters = text_parameters(bag=bag, wait_for=",".join(camera.image_topic for camera in cameras))
    node = Node(package="traffic3d_ros", executable="player_node", parameters=[parameters], output="screen")
    # Two Fast DDS processes that start in the same instant can stay hidden from a third.
    return TimerAction(period=1.5, actions=[node])


def viewer(namespace: str, camera: Camera, has_world: bool) -> Action:
    """RViz. It stays off simulated time, on which it keeps each cloud that came while the clock stood still."""
    config = Path(
        get_package_share_directory("traffic3d_ros"), "config", "world.rviz" if has_world else "traffic3d.rviz"
    )
    return Node(
        package="rviz2",
        executable="rviz2",
        namespace=namespace if has_world else camera.namespace,
        arguments=["-d", str(config)],
        remappings=[("traffic3d/overlay", absolute(camera.namespace, "traffic3d/overlay"))],
    )


def nodes(context: LaunchContext) -> list[Action]:
    """The nodes, once the arguments are known."""
    given = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    sim_time, rviz = (IfCondition(given[name]).evaluate(context) for name in ("use_sim_time", "rviz"))
    files = [Path(given["params_file"]).expanduser()] if given["params_file"] else []
    if files and not files[0].is_file():  # launch_ros would only warn, and go on without it
        raise FileNotFoundError(f"params_file {files[0]} does not exist")
    names = [name.strip() for name in given["cameras"].split(",") if name.strip()]
    if bag := given["bag"] and str(Path(given["bag"]).expanduser()):
        cameras, bag_odometry = bag_cameras(given, names, bag)
    else:
        cameras, bag_odometry = live_cameras(given, [absolute(given["namespace"], name) for name in names]), ""
    clock = [{"use_sim_time": True}] if sim_time or bag else []  # otherwise the parameter file decides
    odometry = ("odom", absolute(given["namespace"], given["odom_topic"] or bag_odometry or "odom"))
    # Each network would otherwise take every core, and they would all be slower for it.
    shares = [{"threads": max(1, min(4, len(os.sched_getaffinity(0)) // len(cameras)))}] if len(cameras) > 1 else []
    pipelines = [
        Node(
            package="traffic3d_ros",
            executable="pipeline_node",
            namespace=camera.namespace,
            parameters=[*shares, *files, *clock, *([{"view_frame": "traffic3d_view"}] if rviz and not index else [])],
            remappings=[*camera.remappings(), odometry],
            output="screen",
        )
        for index, camera in enumerate(cameras)
    ]
    has_world = len(cameras) > 1 if given["world"] == "auto" else IfCondition(given["world"]).evaluate(context)
    base = absolute(given["namespace"])
    names = [posixpath.relpath(absolute(camera.namespace), base) for camera in cameras]
    world = Node(
        package="traffic3d_ros",
        executable="world_node",
        namespace=base,
        parameters=[{"publish_tf": rviz}, *files, *clock, text_parameters(cameras=",".join(names).strip("."))],
        remappings=[odometry],
        output="screen",
    )
    return [
        *(SetEnvironmentVariable(name, value) for name, value in profile_variables().items()),
        *(
            [viewer(base, cameras[0], has_world)] if rviz else []
        ),  # first, so that if it is missing nothing is left running
        *([world] if has_world else []),
        *pipelines,
        *([player(bag, cameras)] if bag else []),
    ]


def generate_launch_description() -> LaunchDescription:
    """What `ros2 launch` calls."""
    declared = [
        DeclareLaunchArgument(name, default_value=value, description=text) for name, (value, text) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=nodes)])
