# One vehicle's surface.
uint32 id            # of its SceneNode
float32[] vertices   # x, y, z of each, in metres, in the optical frame
float32[] keypoints  # x and y in the image's pixels, and a confidence, for each of ApolloCar3D's 66
