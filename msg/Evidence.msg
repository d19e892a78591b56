# What world_node needs of one camera image. The header is that image's.
# Positions are in the camera's own optical frame. Matrices are row-major, and pixels are the slopes x/z and y/z of their rays.
std_msgs/Header header
string health                  # ok, or why the camera cannot see
float64[3] camera_position     # in the frame that the header names: not zero for the second camera of a stereo pair
float64[] mount_pose           # x, y and yaw in degrees, if the node was given them
float64[] odom_from_camera     # 4x4, or empty if it is unknown
bool pose_is_measured          # from the pictures, with an origin of its own
float64[4] ground              # the plane's normal, and the camera's height over it
float64[4] view                # the picture's own x0, y0, x1, y1

# The road users, as columns.
uint8[] user_label
float64[] user_score
float64[] user_center          # 3 each
float64[] user_size            # 3 each
float64[] user_rotation        # 3x3 each
float64[] user_covariance      # 3x3 each
float64[] user_box_2d          # 4 each
float64[] user_heading_variance
string velocity_kind           # relative or over_ground; empty if they are not tracked
uint32[] track_id
float64[] velocity             # 3 each
float64[] velocity_covariance  # 3x3 each

# For each bearing in the ground frame: its slope y/x, and the x at which free ground begins and ends.
float32[] free
float32[] obstacles            # 3 each
uint8[] obstacle_labels

# The static scene, for the map.
float32[] surfaces             # 3 each
uint8[] surface_labels
float32[] surface_errors       # the standard deviation of each one's depth
