"""The research proposal's baseline, whose geometry is not in metres."""
