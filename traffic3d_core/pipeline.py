"""The five stages, in order."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.view import View
from traffic3d_core.runtime.architecture import Exit
from traffic3d_core.runtime.governor import Governor
from traffic3d_core.stages.meshes import vehicle_meshes
from traffic3d_core.runtime.layout import FEATURE_COLUMNS
from traffic3d_core.runtime.networks import Networks
from traffic3d_core.scene import Cloud, Scene
from traffic3d_core.stages.cloud import paper_cloud, sample_cloud
from traffic3d_core.stages.depth_order import push_back
from traffic3d_core.stages.graph import Graph, metric_graph, paper_graph
from traffic3d_core.stages.input import calibrated_rows, five_channels, paper_rows
from traffic3d_core.stages.paper_primitives import paper_depth, paper_primitives
from traffic3d_core.stages.primitives import add_static_scene, draft_objects
from traffic3d_core.stages.refine import refine
from traffic3d_core.stages.relations import paper_relations, relate
from traffic3d_core.stages.segment import Maps, SourcePictures, is_blank

_view = lru_cache(maxsize=24)(View)
FIXED_SETTINGS = ("model", "device", "threads")
"""Those that `Pipeline.configure` cannot change."""


class Pipeline:
    """From a camera frame to a scene. The same input at the same operating point gives the same scene."""

    def __init__(self, config: PipelineConfig | None = None) -> None:
        self.config = config = config or PipelineConfig()
        self.networks = Networks(config.model_folder, config.device, config.threads)
        self._points = self.networks.architecture.points
        self._governor = Governor({name: point.cost for name, point in self._points.items()})
        self.configure(config)

    @property
    def is_metric(self) -> bool:
        """False under the paper's geometry."""
        return self._is_metric(self.config)

    def _is_metric(self, config: PipelineConfig) -> bool:
        return config.geometry != "paper" and not self.networks.architecture.is_paper

    def configure(self, config: PipelineConfig) -> None:
        """Use other settings from the next frame on. Another thread may be running one. If this fails, nothing changes."""
        if fixed := [name for name in FIXED_SETTINGS if getattr(config, name) != getattr(self.config, name)]:
            raise Traffic3DError(f"{fixed[0]} cannot change once the pipeline is made")
        for name in self._points if config.operating_point == "auto" else [config.operating_point]:
            if name not in self._points:
                raise Traffic3DError(f"{config.model_folder} has no operating point {name}, only {', '.join(self._points)}")
            self.networks.image(name)
            if config.meshes and not (self._points[name].vertices and self._is_metric(config)):
                raise Traffic3DError(f"meshes need metric geometry and a model with vehicle heads, which {config.model_folder} at {name} and geometry {config.geometry} do not give")
            if config.meshes:
                self.networks.vehicles(name)
        self.config = config

    def __call__(self, rgb: Array, camera: Camera) -> Scene:
        """The scene in an H×W×3 uint8 RGB image."""
        config, camera = self.config, _camera_for(rgb, camera)
        if config.operating_point != "auto":
            return self._scene(rgb, camera, self._points[config.operating_point], config)
        start_s = time.monotonic()
        scene = self._scene(rgb, camera, self._points[self._governor.point], config)
        now_s = time.monotonic()
        self._governor.record(scene.operating_point, (now_s - start_s) / (config.latency_budget_ms / 1000), now_s)
        return scene

    def _scene(self, rgb: Array, camera: Camera, point: Exit, config: PipelineConfig) -> Scene:
        architecture, view = self.networks.architecture, _view(camera, point.focal_px)
        # 1. Input
        rgb, rows = view.resample(rgb), (paper_rows if architecture.is_paper else calibrated_rows)(view.camera)
        channels = five_channels(rgb, rows, architecture.edges)
        # 2. Segment
        outputs = self.networks.image(point.name)(() if config.meshes else ("features",), channels=channels[None])
        maps = Maps.from_network({name: batch[0] for name, batch in outputs.items()}, view.camera)
        maps = maps.emptied() if is_blank(rgb) else maps
        if not self._is_metric(config):
            return replace(self._paper_scene(maps, view), operating_point=point.name)
        # 3. Primitives of road users, and the ground
        draft = draft_objects(maps, config.min_score)
        # 4. Refine them, give vehicles their shape, and then fit the static scene at the corrected scale
        corrections = self._hear(metric_graph(draft.objects, draft.cues, draft.ground), "corrections")
        objects, ground = refine(draft.objects, draft.ground, corrections)
        meshes = None
        if config.meshes:
            meshes = vehicle_meshes(self.networks.vehicles(point.name), outputs["features"], objects, view, point.vertices)
        maps = push_back(draft.maps.scaled(ground.plane.height / draft.ground.plane.height))
        nodes, support = add_static_scene(objects, maps, ground)
        nodes = replace(nodes, box_2d=view.boxes_to_source(nodes.box_2d))
        relations = relate(nodes, ground.plane, support)
        # 5. Cloud
        plane = ground.plane if ground.is_seen else None
        xyz, owner = sample_cloud(nodes, maps, plane, config.points, meshes)
        cloud = _cloud(xyz, owner, nodes.label, lambda: self._hear(metric_graph(nodes, draft.cues, ground), "features"))
        return Scene(view.source, plane, nodes, relations, cloud, True, SourcePictures(maps, view), point.name, meshes)

    def _paper_scene(self, maps: Maps, view: View) -> Scene:
        size = (view.camera.width, view.camera.height)
        nodes = paper_primitives(cv2.resize(maps.labels, size, interpolation=cv2.INTER_NEAREST_EXACT))
        nodes = replace(nodes, box_2d=view.boxes_to_source(nodes.box_2d))
        cloud = _cloud(*paper_cloud(nodes), nodes.label, lambda: self._hear(paper_graph(nodes), "features"))
        pictures = SourcePictures(replace(maps, depth_m=paper_depth(maps.labels)), view)
        return Scene(view.source, None, nodes, paper_relations(nodes), cloud, False, pictures)

    def _hear(self, graph: Graph, output: str) -> Array:
        if not len(graph.label):  # older ONNX Runtimes cannot run on nothing
            return np.zeros((0, FEATURE_COLUMNS), np.float32)
        return self.networks.graph(**vars(graph))[output]


def _cloud(xyz: Array, owner: Array, node_label: Array, node_features: Callable[[], Array]) -> Cloud:
    return Cloud(xyz, node_label.astype(np.uint8)[owner], owner.astype(np.uint32), node_features)


def _camera_for(rgb: Array, camera: Camera) -> Camera:
    if not isinstance(camera, Camera):
        raise Traffic3DError("metres need a calibration: pass a Camera, or Camera.from_fov(width, height, degrees)")
    if not isinstance(rgb, np.ndarray):
        raise Traffic3DError(f"the image must be an H×W×3 uint8 RGB array, not {type(rgb).__name__}")
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise Traffic3DError(f"the image must be an H×W×3 uint8 RGB array, not {rgb.dtype} of shape {rgb.shape}")
    return camera.for_image(rgb.shape[1], rgb.shape[0], "the camera")
