# A road user, or a piece of the static scene.
uint32 id                              # unique in its graph; the cloud's `instance` field
string label                           # one of the 19 Cityscapes names
string shape                           # cuboid, cylinder, cone or plane
float32 score                          # 0 to 1
geometry_msgs/PoseWithCovariance pose  # the centre; own axes are x forward, y left, z up; only position has covariance
geometry_msgs/Vector3 size             # whole lengths along those axes, in metres
float32[4] box_2d                      # x0, y0, x1, y1 in the image's pixels

uint8 VELOCITY_NONE=0
uint8 VELOCITY_RELATIVE=1
uint8 VELOCITY_OVER_GROUND=2
uint8 velocity_kind
geometry_msgs/Vector3 velocity         # metres a second, along the optical frame's axes
float64[9] velocity_covariance
