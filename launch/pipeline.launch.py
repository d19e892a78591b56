"""The pipeline node and, if asked for, a bag and RViz."""

import os
import posixpath
from pathlib import Path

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
    "odom_topic": ("", "The vehicle's Odometry. By default `odom` in the namespace, which all cameras share."),
    "params_file": ("", "A parameter file, such as a copy of config/params.yaml."),
    "namespace": ("", "The node's namespace."),
    "cameras": ("", "Namespaces, with commas between: a node for each, whose topics are relative to it."),
    "use_sim_time": ("false", "Follow /clock."),
    "rviz": ("false", "Start RViz too."),
    "bag": ("", "Play this bag, on simulated time."),
}


def player(path: Path, image_topic: str) -> tuple[Action, str]:
    """The node that plays a bag, and the bag's image topic."""
    from traffic3d_core.io.bags.camera import find_image_topic  # most of a second, which a live camera need not wait
    from traffic3d_core.io.bags.reader import Bag

    with Bag(path) as bag:
        topic = find_image_topic(bag, image_topic)
    parameters = {
        name: ParameterValue(text, value_type=str) for name, text in (("bag", str(path)), ("wait_for", topic))
    }
    node = Node(package="traffic3d_ros", executable="player_node", parameters=[parameters], output="screen")
    # Two Fast DDS processes that start in the same instant can stay hidden from a third.
    return TimerAction(period=1.5, actions=[node]), "/" + topic.lstrip("/")


def nodes(context: LaunchContext) -> list[Action]:
    """The nodes, once the arguments are known."""
    given = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    sim_time, rviz = (IfCondition(given[name]).evaluate(context) for name in ("use_sim_time", "rviz"))
    files = [Path(given["params_file"]).expanduser()] if given["params_file"] else []
    if files and not files[0].is_file():  # launch_ros would only warn, and go on without it
        raise FileNotFoundError(f"params_file {files[0]} does not exist")
    others, image_topic = [], given["image_topic"]
    if given["bag"]:
        *others, image_topic = player(Path(given["bag"]).expanduser(), image_topic)
    image_topic = image_topic.removesuffix("/compressed") or "image"
    info_topic = given["camera_info_topic"] or posixpath.join(posixpath.dirname(image_topic), "camera_info")
    clock = [{"use_sim_time": True}] if sim_time or given["bag"] else []  # otherwise the parameter file decides
    cameras = [name.strip() for name in given["cameras"].split(",") if name.strip()]
    namespaces = [posixpath.join(given["namespace"], name) for name in cameras] or [given["namespace"]]
    if len(namespaces) > 1 and (image_topic.startswith("/") or info_topic.startswith("/")):
        raise ValueError(f"with several cameras, topics must be relative to each one's namespace, unlike {image_topic}")
    odom_topic = posixpath.join("/", given["namespace"], given["odom_topic"] or "odom")
    # Each network would otherwise take every core, and they would all be slower for it.
    shares = [{"threads": max(1, min(4, len(os.sched_getaffinity(0)) // len(cameras)))}] if len(cameras) > 1 else []
    pipelines = [
        Node(
            package="traffic3d_ros",
            executable="pipeline_node",
            namespace=namespace,
            parameters=[*shares, *files, *clock, *([{"view_frame": "traffic3d_view"}] if rviz and not index else [])],
            remappings=[("image", image_topic), ("camera_info", info_topic), ("odom", odom_topic)],
            output="screen",
        )
        for index, namespace in enumerate(namespaces)
    ]
    viewer = Node(
        package="rviz2",
        executable="rviz2",
        namespace=namespaces[0],
        arguments=["-d", str(Path(get_package_share_directory("traffic3d_ros"), "config", "traffic3d.rviz"))],
        parameters=clock,
    )
    profile = [SetEnvironmentVariable(name, value) for name, value in profile_variables().items()]
    return [*profile, *([viewer] if rviz else []), *pipelines, *others]  # if RViz is missing, nothing is left running


def generate_launch_description() -> LaunchDescription:
    """What `ros2 launch` calls."""
    declared = [
        DeclareLaunchArgument(name, default_value=value, description=text) for name, (value, text) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=nodes)])
