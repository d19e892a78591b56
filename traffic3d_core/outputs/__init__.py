"""What is built from an observation: the static scene, relations, the cloud, obstacles and free ground."""
