"""The pipeline node and, if asked for, RViz."""

import posixpath
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from launch import LaunchContext, LaunchDescription

ARGUMENTS = {
    "image_topic": ("image", "The camera's Image topic. Its /compressed topic is used if that is all there is."),
    "camera_info_topic": ("", "By default, camera_info beside the image topic."),
    "params_file": ("", "A parameter file, such as a copy of config/params.yaml."),
    "namespace": ("", "The node's namespace."),
    "use_sim_time": ("false", "Follow /clock."),
    "rviz": ("false", "Start RViz too."),
}
VIEW_FRAME = "traffic3d_view"  # the fixed frame of config/traffic3d.rviz


def nodes(context: LaunchContext) -> list[Node]:
    """The nodes, once the arguments are known."""
    given = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    sim_time, rviz = (IfCondition(given[name]).evaluate(context) for name in ("use_sim_time", "rviz"))
    files = [Path(given["params_file"]).expanduser()] if given["params_file"] else []
    if files and not files[0].is_file():  # launch_ros would only warn, and go on without it
        raise FileNotFoundError(f"params_file {files[0]} does not exist")
    image_topic = given["image_topic"].removesuffix("/compressed")
    info_topic = given["camera_info_topic"] or posixpath.join(posixpath.dirname(image_topic), "camera_info")
    clock = [{"use_sim_time": True}] if sim_time else []  # unless asked for, the parameter file decides
    pipeline = Node(
        package="traffic3d_ros",
        executable="pipeline_node",
        namespace=given["namespace"],
        parameters=[*files, *clock, *([{"view_frame": VIEW_FRAME}] if rviz else [])],
        remappings=[("image", image_topic), ("camera_info", info_topic)],
        output="screen",
    )
    viewer = Node(
        package="rviz2",
        executable="rviz2",
        namespace=given["namespace"],
        arguments=["-d", str(Path(get_package_share_directory("traffic3d_ros"), "config", "traffic3d.rviz"))],
        parameters=clock,
    )
    return [pipeline, viewer] if rviz else [pipeline]


def generate_launch_description() -> LaunchDescription:
    """What `ros2 launch` calls."""
    declared = [
        DeclareLaunchArgument(name, default_value=value, description=text) for name, (value, text) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=nodes)])
