# The vehicles in one camera image. The header is that image's.
std_msgs/Header header

# All of them have these triangles: three vertex indices each, anticlockwise seen from outside.
uint16[] faces
VehicleMesh[] meshes
