"""One camera in; a labelled point cloud and a scene graph, in metres, out."""

from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.pipeline import Pipeline
from traffic3d_core.scene import Scene
from traffic3d_core.stream import Stream
from traffic3d_core.temporal.tracker import Tracker
from traffic3d_core.world.world import World, WorldConfig

__all__ = [
    "Camera",
    "Pipeline",
    "PipelineConfig",
    "Scene",
    "Stream",
    "Tracker",
    "Traffic3DError",
    "World",
    "WorldConfig",
]
