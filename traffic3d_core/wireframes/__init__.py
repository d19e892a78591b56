"""Roof wireframes from the point clouds of buildings. Everything here has z up, and is in metres."""

from traffic3d_core.wireframes.cloud import BuildingCloud
from traffic3d_core.wireframes.reconstructor import NoWireframe, Reconstructor, WireframeConfig
from traffic3d_core.wireframes.wireframe import Wireframe

__all__ = ["BuildingCloud", "NoWireframe", "Reconstructor", "Wireframe", "WireframeConfig"]
