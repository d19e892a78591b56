<?xml version="1.0"?>
<package format="3">
  <name>traffic3d_ros</name>
  <version>0.6.0</version>
  <description>One camera to a labelled point cloud and a scene graph of the traffic, in metres and in real time.</description>
  <maintainer email="maintainers@traffic3d.example">Traffic3D maintainers</maintainer>
  <!-- The code. The shipped weights are for non-commercial use: see docs/model-card.md. -->
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>

  <depend>geometry_msgs</depend>
  <depend>std_msgs</depend>

  <!-- The core's Python libraries come from pip: see setup.cfg. -->
  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <!-- For `ros2 bag play` on our bags: Humble does not come with it. -->
  <exec_depend>rosbag2_storage_mcap</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>rosidl_default_runtime</exec_depend>
  <exec_depend>rviz2</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <test_depend>python3-pytest</test_depend>
  <test_depend>ros2launch</test_depend>
  <test_depend>sensor_msgs_py</test_depend>

  <member_of_group>rosidl_interface_packages</member_of_group>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
