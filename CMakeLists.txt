cmake_minimum_required(VERSION 3.16)
project(traffic3d_ros)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/Evidence.msg
  msg/SceneEdge.msg
  msg/SceneGraph.msg
  msg/SceneNode.msg
  msg/VehicleMesh.msg
  msg/VehicleMeshes.msg
  DEPENDENCIES geometry_msgs std_msgs
)

# The message generator owns the Python package traffic3d_ros and its __init__.py. Our modules go in beside it.
ament_get_python_install_dir(python_dir)
install(DIRECTORY traffic3d_ros/ DESTINATION ${python_dir}/traffic3d_ros
  PATTERN "__init__.py" EXCLUDE PATTERN "*.pyc" EXCLUDE)
install(DIRECTORY traffic3d_core DESTINATION ${python_dir} PATTERN "*.pyc" EXCLUDE)
install(DIRECTORY msg DESTINATION ${python_dir}/traffic3d_core)
install(PROGRAMS scripts/entry_points/pipeline_node scripts/entry_points/player_node scripts/entry_points/world_node
  DESTINATION lib/${PROJECT_NAME})
install(PROGRAMS scripts/entry_points/traffic3d DESTINATION bin)
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN "*.pyc" EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
