"""Vehicles as surfaces: our own designs, their keypoints, and the sphere that is deformed onto them."""
