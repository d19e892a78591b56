# The scene in one camera image. The header is that image's, and positions are in its optical frame.
std_msgs/Header header
SceneNode[] nodes
SceneEdge[] edges

# False under the paper's geometry, whose positions are not in metres.
bool metric

# The plane ground_normal . p + ground_height = 0. The normal points up. Both are zero when no road was seen.
bool has_ground
geometry_msgs/Vector3 ground_normal
float32 ground_height
