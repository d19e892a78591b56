"""One frame, from pixels to a scene. `observe` and `describe` read in the order that they run."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.frame import StampedFrame
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.view import View
from traffic3d_core.inference.devices import choose_networks
from traffic3d_core.inference.governor import Governor
from traffic3d_core.inference.networks import Networks
from traffic3d_core.outputs.cloud import sample_cloud
from traffic3d_core.outputs.dense import SourcePictures
from traffic3d_core.outputs.relations import relate
from traffic3d_core.outputs.static_scene import add_static_scene
from traffic3d_core.paper.pipeline import paper_scene
from traffic3d_core.perception.graph import metric_graph
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.perception.health import check_health
from traffic3d_core.perception.maps import Maps
from traffic3d_core.perception.meshes import vehicle_meshes
from traffic3d_core.perception.observation import Observation
from traffic3d_core.perception.preprocess import network_inputs
from traffic3d_core.perception.road_users import locate_road_users
from traffic3d_core.perception.user_mask import UserMask
from traffic3d_core.scene import Cloud, Primitives, Scene

_view = lru_cache(maxsize=24)(View)
_NOT_LOCATED = GroundEstimate(Ground.from_mounting(0), is_seen=False, is_measured=False), Primitives.none(), np.zeros(0)
FIXED_SETTINGS = ("model", "device", "threads")
"""Those that `Pipeline.configure` cannot change."""


class Pipeline:
    """From a camera frame to a scene. The same input at the same operating point gives the same scene."""

    def __init__(self, config: PipelineConfig | None = None, networks: Networks | None = None) -> None:
        self.config = config = config or PipelineConfig()
        self.networks = networks or choose_networks(config)
        self.after_stage: Callable[[str], None] = lambda _: None
        """Called with each stage's name as it ends, for timing."""
        self._exits = self.networks.architecture.exits_by_name
        self._governor = Governor({name: each.cost for name, each in self._exits.items()})
        self.configure(config)

    def __call__(self, rgb: Array, camera: Camera) -> Scene:
        """The scene in an H×W×3 uint8 RGB image."""
        return self.describe(self.look(rgb, camera))

    def look(self, rgb: Array, camera: Camera) -> Observation:
        """`observe`, for an image that has no stamp."""
        return self.observe(StampedFrame(rgb, camera))

    def observe(self, frame: StampedFrame) -> Observation:
        """Perception: labels, depth, the ground and the road users. Several frames may be in it at once."""
        config, networks, done, start_s = self.config, self.networks, self.after_stage, time.monotonic()
        name = self._governor.operating_point if config.operating_point == "auto" else config.operating_point
        view = _view(_camera_for(frame.rgb, frame.camera), self._exits[name].focal_px)
        inputs = network_inputs(frame.rgb, view, networks.architecture, networks.takes)
        done("input")
        outputs = networks.image(name)(() if config.meshes else ("features",), **inputs)
        done("image network")
        own = {key: batch[0] for key, batch in (inputs | outputs).items() if key == "thumbnail" or key in outputs}
        maps = Maps.from_network(own, view.camera, networks.tuning)
        maps = mask.apply(maps, view) if (mask := self._mask) else maps
        health, maps = check_health(maps, own["thumbnail"], own.get("visibility"))
        if config.geometry == "paper" or networks.architecture.is_paper:
            return Observation(frame, config, name, view, health, maps, *_NOT_LOCATED, is_metric=False)
        maps, ground, objects, cues = locate_road_users(maps, networks.graph, config.min_score, networks.tuning)
        done("road users and ground")
        meshes = None
        if config.meshes:
            head, vertices = networks.vehicles(name), self._exits[name].vertices
            meshes, objects = vehicle_meshes(head, outputs["features"], objects, view, vertices, networks.tuning)
            done("vehicle network")
        seconds = time.monotonic() - start_s
        return Observation(frame, config, name, view, health, maps, ground, objects, cues, meshes, seconds=seconds)

    def describe(self, seen: Observation) -> Scene:
        """The outputs: the static scene, the relations and the cloud. Per-pixel ones are made on first use."""
        if not seen.is_metric:
            return paper_scene(seen, self.networks.graph)
        start_s, ground = time.monotonic(), seen.ground
        nodes, support = add_static_scene(seen.objects, seen.maps, ground)
        nodes = replace(nodes, box_2d=seen.view.boxes_to_source(nodes.box_2d))
        relations = relate(nodes, ground.plane, support)
        self.after_stage("static scene and relations")
        xyz, owner = sample_cloud(nodes, seen.maps, ground.seen_plane, seen.config.points, seen.meshes)
        embed = partial(self._embeddings, nodes, seen)
        scene = seen.scene(nodes, relations, Cloud.on(nodes, xyz, owner, seen.motions, embed), SourcePictures(seen))
        self.after_stage("cloud")
        if seen.config.operating_point == "auto":
            seconds = seen.seconds + (now_s := time.monotonic()) - start_s
            self._governor.record(seen.operating_point, 1000 * seconds / seen.config.latency_budget_ms, now_s)
        return scene

    def _embeddings(self, nodes: Primitives, seen: Observation) -> Array:
        return self.networks.graph(**vars(metric_graph(nodes, seen.cues, seen.ground)))["features"]

    def preload(self) -> None:
        """Load every operating point now, so that a change of it costs no frame."""
        for name in self._exits:
            self.networks.image(name)

    def configure(self, config: PipelineConfig) -> None:
        """Use other settings from the next frame on, even while one is running. If this fails, nothing changes."""
        if fixed := [name for name in FIXED_SETTINGS if getattr(config, name) != getattr(self.config, name)]:
            raise Traffic3DError(f"{fixed[0]} cannot change once the pipeline is made")
        if config.meshes and config.geometry == "paper":
            raise Traffic3DError("meshes need metric geometry, and geometry is paper")
        folder = config.model_folder
        for name in self._exits if config.operating_point == "auto" else [config.operating_point]:
            if name not in self._exits:
                raise Traffic3DError(f"{folder} has no operating point {name}, only {', '.join(self._exits)}")
            self.networks.image(name)
            if config.meshes and not self._exits[name].vertices:
                raise Traffic3DError(f"{folder} gives no meshes: it has no vehicle head at {name}")
            if config.meshes:
                self.networks.vehicles(name)
        self.config, self._mask = config, UserMask(config.ego_mask) if config.ego_mask else None


def _camera_for(rgb: Array, camera: Camera) -> Camera:
    if not isinstance(camera, Camera):
        raise Traffic3DError("metres need a calibration: pass a Camera, or Camera.from_fov(width, height, degrees)")
    if not isinstance(rgb, np.ndarray):
        raise Traffic3DError(f"the image must be an H×W×3 uint8 RGB array, not {type(rgb).__name__}")
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise Traffic3DError(f"the image must be an H×W×3 uint8 RGB array, not {rgb.dtype} of shape {rgb.shape}")
    return camera.for_image(rgb.shape[1], rgb.shape[0], "the camera")
