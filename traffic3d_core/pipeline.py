"""The five stages, in order."""

from __future__ import annotations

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

_view = lru_cache(maxsize=8)(View)


class Pipeline:
    """From a camera frame to a scene. It keeps no state: the same input gives the same scene."""

    def __init__(self, config: PipelineConfig | None = None) -> None:
        self.config = config = config or PipelineConfig()
        self.networks = Networks(config.model_folder, config.device, config.threads)
        self.is_metric = config.geometry != "paper" and not self.networks.architecture.is_paper

    def __call__(self, rgb: Array, camera: Camera) -> Scene:
        """The scene in an H×W×3 uint8 RGB image."""
        view = _view(_camera_for(rgb, camera), self.networks.architecture.focal_px)
        maps = self._see(view.resample(rgb), view.camera)
        return self._metric_scene(maps, view) if self.is_metric else self._paper_scene(maps, view)

    def _see(self, rgb: Array, camera: Camera) -> Maps:
        architecture = self.networks.architecture
        # 1. Input
        rows = paper_rows(camera) if architecture.is_paper else calibrated_rows(camera)
        channels = five_channels(rgb, rows, architecture.edges)
        # 2. Segment
        outputs = self.networks.image(channels=channels[None])
        maps = Maps.from_network({name: batch[0] for name, batch in outputs.items()}, camera)
        return maps.emptied() if is_blank(rgb) else maps

    def _metric_scene(self, maps: Maps, view: View) -> Scene:
        # 3. Primitives of road users, and the ground
        draft = draft_objects(maps, self.config.min_score)
        # 4. Refine them, and then fit the static scene at the corrected scale
        corrections = self._hear(metric_graph(draft.objects, draft.cues, draft.ground), "corrections")
        objects, ground = refine(draft.objects, draft.ground, corrections)
        maps = push_back(draft.maps.scaled(ground.plane.height / draft.ground.plane.height))
        nodes, support = add_static_scene(objects, maps, ground)
        nodes = replace(nodes, box_2d=view.boxes_to_source(nodes.box_2d))
        relations = relate(nodes, ground.plane, support)
        # 5. Cloud
        plane = ground.plane if ground.is_seen else None
        xyz, owner = sample_cloud(nodes, maps, plane, self.config.points)
        cloud = _cloud(xyz, owner, nodes.label, lambda: self._hear(metric_graph(nodes, draft.cues, ground), "features"))
        return Scene(view.source, plane, nodes, relations, cloud, True, SourcePictures(maps, view))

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
