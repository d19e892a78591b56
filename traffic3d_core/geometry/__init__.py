"""Cameras, ground planes, boxes and surfaces."""
