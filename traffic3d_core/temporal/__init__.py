"""All state between frames: the camera's motion and mounting, fused depth, and tracks."""
