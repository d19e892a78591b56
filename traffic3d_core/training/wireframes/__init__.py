"""Training the wireframe model."""
