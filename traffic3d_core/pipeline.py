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
from traffic3d_core.inference.devices import choose_networks
from traffic3d_core.inference.governor import Governor
from traffic3d_core.inference.networks import Networks
from traffic3d_core.models.layout import FEATURE_COLUMNS
from traffic3d_core.outputs.cloud import paper_cloud, sample_cloud
from traffic3d_core.outputs.dense import SourcePictures
from traffic3d_core.outputs.relations import paper_relations, relate
from traffic3d_core.paper.primitives import paper_depth, paper_primitives
from traffic3d_core.perception.depth_order import push_back
from traffic3d_core.perception.graph import Graph, metric_graph, paper_graph
from traffic3d_core.perception.maps import Maps, is_blank_thumbnail
from traffic3d_core.perception.meshes import vehicle_meshes
from traffic3d_core.perception.observation import RoadUsers, Sight
from traffic3d_core.perception.preprocess import network_inputs
from traffic3d_core.perception.primitives import add_static_scene, draft_objects
from traffic3d_core.perception.refine import refine
from traffic3d_core.scene import Cloud, Primitives, Scene, node_ids

_view = lru_cache(maxsize=12)(View)
FIXED_SETTINGS = ("model", "device", "threads")
"""Those that `Pipeline.configure` cannot change."""


class Pipeline:
    """From a camera frame to a scene. The same input at the same operating point gives the same scene."""

    def __init__(self, config: PipelineConfig | None = None, networks: Networks | None = None) -> None:
        self.config = config = config or PipelineConfig()
        self.networks = networks or choose_networks(config)
        self.after_stage: Callable[[str], None] = lambda _: None
        """Called with each stage's name as it ends, for timing."""
        self._points = self.networks.architecture.points
        self._governor = Governor({name: point.cost for name, point in self._points.items()})
        self.configure(config)

    @property
    def is_metric(self) -> bool:
        """False under the paper's geometry."""
        return self._is_metric(self.config)

    def _is_metric(self, config: PipelineConfig) -> bool:
        return config.geometry != "paper" and not self.networks.architecture.is_paper

    def preload(self) -> None:
        """Load every operating point now, so that a change of it costs no frame."""
        for name in self._points:
            self.networks.image(name)

    def configure(self, config: PipelineConfig) -> None:
        """Use other settings from the next frame on, even while one is running. If this fails, nothing changes."""
        if fixed := [name for name in FIXED_SETTINGS if getattr(config, name) != getattr(self.config, name)]:
            raise Traffic3DError(f"{fixed[0]} cannot change once the pipeline is made")
        if config.meshes and config.geometry == "paper":
            raise Traffic3DError("meshes need metric geometry, and geometry is paper")
        for name in self._points if config.operating_point == "auto" else [config.operating_point]:
            if name not in self._points:
                raise Traffic3DError(
                    f"{config.model_folder} has no operating point {name}, only {', '.join(self._points)}"
                )
            self.networks.image(name)
            if config.meshes and not self._points[name].vertices:
                raise Traffic3DError(f"{config.model_folder} gives no meshes: it has no vehicle head at {name}")
            if config.meshes:
                self.networks.vehicles(name)
        self.config = config

    def __call__(self, rgb: Array, camera: Camera) -> Scene:
        """The scene in an H×W×3 uint8 RGB image."""
        return self.describe(self.look(rgb, camera))

    def look(self, rgb: Array, camera: Camera) -> Sight:
        """The first half: as far as the road users and the ground, which a `Tracker` may then steady."""
        config, done, start_s = self.config, self.after_stage, time.monotonic()
        point = self._points[self._governor.point if config.operating_point == "auto" else config.operating_point]
        view = _view(_camera_for(rgb, camera), point.focal_px)
        inputs = network_inputs(rgb, view, self.networks)
        done("1 input")
        outputs = self.networks.image(point.name)(() if config.meshes else ("features",), **inputs)
        done("2 image network")
        maps = Maps.from_network({name: batch[0] for name, batch in outputs.items()}, view.camera)
        blank = is_blank_thumbnail((inputs | outputs)["thumbnail"][0])
        maps, users, meshes = maps.emptied() if blank else maps, None, None
        if self._is_metric(config):
            draft = draft_objects(maps, config.min_score)
            graph = metric_graph(draft.objects, draft.cues, draft.ground)
            done("3 road users and ground")
            objects, ground = refine(draft.objects, draft.ground, self._hear(graph, "corrections"))
            done("4 graph network")
            if config.meshes:
                head = self.networks.vehicles(point.name)
                meshes, objects = vehicle_meshes(head, outputs["features"], objects, view, point.vertices)
                done("vehicle network")
            users = RoadUsers(objects, ground, draft)
        return Sight(config, point, view, maps, blank, meshes, users, time.monotonic() - start_s)

    def describe(self, sight: Sight) -> Scene:
        """The second half."""
        start_s = time.monotonic()
        scene = self._paper_scene(sight) if sight.users is None else self._metric_scene(sight, sight.users)
        if sight.config.operating_point == "auto":
            seconds = sight.seconds + (now_s := time.monotonic()) - start_s
            self._governor.record(sight.point.name, 1000 * seconds / sight.config.latency_budget_ms, now_s)
        return scene

    def _metric_scene(self, sight: Sight, users: RoadUsers) -> Scene:
        view, point, ground, meshes = sight.view, sight.point, users.ground, sight.meshes
        # The static scene waits for stage 4, which corrects the scale.
        maps = push_back(users.draft.maps.scaled(ground.plane.height / users.draft.ground.plane.height))
        nodes, support = add_static_scene(users.objects, maps, ground)
        nodes = replace(nodes, box_2d=view.boxes_to_source(nodes.box_2d))
        relations = relate(nodes, ground.plane, support)
        self.after_stage("3 static scene and relations")
        plane = ground.plane if ground.is_seen else None
        xyz, owner = sample_cloud(nodes, maps, plane, sight.config.points, meshes)
        cloud = self._cloud(xyz, owner, nodes, sight, lambda: metric_graph(nodes, users.draft.cues, ground))
        self.after_stage("5 cloud")
        pictures = SourcePictures(maps, view, plane, users.objects)
        return Scene(view.source, plane, nodes, relations, cloud, True, pictures, point.name, meshes, sight.motions)

    def _paper_scene(self, sight: Sight) -> Scene:
        view, maps = sight.view, sight.maps
        size = (view.camera.width, view.camera.height)
        nodes = paper_primitives(cv2.resize(maps.labels, size, interpolation=cv2.INTER_NEAREST_EXACT))
        nodes = replace(nodes, box_2d=view.boxes_to_source(nodes.box_2d))
        cloud = self._cloud(*paper_cloud(nodes), nodes, sight, lambda: paper_graph(nodes))
        pictures = SourcePictures(replace(maps, depth_m=paper_depth(maps.labels)), view)
        return Scene(view.source, None, nodes, paper_relations(nodes), cloud, False, pictures, sight.point.name)

    def _hear(self, graph: Graph, output: str) -> Array:
        if not len(graph.label):  # older ONNX Runtimes cannot run on nothing
            return np.zeros((0, FEATURE_COLUMNS), np.float32)
        return self.networks.graph(**vars(graph))[output]

    def _cloud(self, xyz: Array, owner: Array, nodes: Primitives, sight: Sight, graph: Callable[[], Graph]) -> Cloud:
        label, instance = nodes.label.astype(np.uint8)[owner], node_ids(len(nodes), sight.motions)[owner]
        return Cloud(xyz, label, instance, lambda: self._hear(graph(), "features")[owner])


def _camera_for(rgb: Array, camera: Camera) -> Camera:
    if not isinstance(camera, Camera):
        raise Traffic3DError("metres need a calibration: pass a Camera, or Camera.from_fov(width, height, degrees)")
    if not isinstance(rgb, np.ndarray):
        raise Traffic3DError(f"the image must be an H×W×3 uint8 RGB array, not {type(rgb).__name__}")
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise Traffic3DError(f"the image must be an H×W×3 uint8 RGB array, not {rgb.dtype} of shape {rgb.shape}")
    return camera.for_image(rgb.shape[1], rgb.shape[0], "the camera")
