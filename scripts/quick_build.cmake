# For the wheels of ROS 2, which serve only Python nodes. A sourced ROS 2 gets the whole build.

# Leave out the messages' C++ libraries. Each generator adds itself to this list when its package is found.
macro(leave_out_cpp generators)
  list(FILTER ${generators} EXCLUDE REGEX "_cpp:")
endmacro()
variable_watch(AMENT_EXTENSIONS_rosidl_generate_idl_interfaces leave_out_cpp)

# Compile each library as one file, since most of the time goes on reading the same headers. In one, names would clash.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
cmake_language(DEFER CALL set_target_properties ${PROJECT_NAME}__rosidl_generator_c PROPERTIES UNITY_BUILD OFF)
