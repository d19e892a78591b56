"""What `traffic3d wireframe` reads and writes."""
