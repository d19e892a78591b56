"""One world around the vehicle, from the scenes of its cameras."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import median

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.arrays import Array
from traffic3d_core.config import check_settings, setting
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.perception.health import FROZEN, OK
from traffic3d_core.scene import Scene
from traffic3d_core.world.evidence import Evidence
from traffic3d_core.world.fusion import Fusion, Tracks
from traffic3d_core.world.graph import WorldScene, world_scene
from traffic3d_core.world.grid import Grid, OccupancyGrid, wedge
from traffic3d_core.world.sightings import Sightings, track_key
from traffic3d_core.world.trajectory import Trajectory
from traffic3d_core.world.voxels import Map, VoxelMap

Mount = Array | Sequence[float]
"""A 4×4 `base_from_camera` of the optical frame; or x, y and yaw in degrees, whose height and tilt are measured."""
SILENT, UNSEEN = "silent", "no frame yet"
_SILENT_S, _SILENT_PERIODS, _LONGEST_SILENCE_S = 0.5, 3, 3.0
_TOGETHER_S = 0.01
_MAX_CELLS = 2000


@dataclass(frozen=True)
class WorldConfig:
    """The sizes of the grid and the map."""

    grid_m: float = setting(60.0, "The side of the grid, which is centred on the vehicle.", (10, 200))
    cell_m: float = setting(0.2, "The side of one of its cells.", (0.05, 1))
    voxel_m: float = setting(0.25, "The side of one of the map's voxels.", (0.05, 2))

    def __post_init__(self) -> None:
        check_settings(self)
        if self.grid_m / self.cell_m > _MAX_CELLS:
            raise Traffic3DError(f"grid_m / cell_m must be {_MAX_CELLS} or less, not {self.grid_m / self.cell_m:.0f}")


@dataclass
class RigCamera:
    """A camera's last frame, and where it was."""

    evidence: Evidence
    base_from_camera: Array
    odom_from_camera: Array
    sightings: Sightings
    times_s: list[float]

    @cached_property
    def patience_s(self) -> float:
        """After so long without a frame it counts as dead."""
        period_s = median([b - a for a, b in pairwise(self.times_s)] or [0.0])
        return min(max(_SILENT_S, _SILENT_PERIODS * period_s), _LONGEST_SILENCE_S)


class World:
    """Takes each camera's scenes as they come. The cameras need not be synchronised, or run at one rate."""

    def __init__(self, mounts: Mapping[str, Mount], config: WorldConfig | None = None, whole_map: bool = False) -> None:
        """The map keeps only what is near the vehicle, unless `whole_map`."""
        self.config = config = config or WorldConfig()
        self.cameras: dict[str, RigCamera] = {}
        """Those that have given a frame."""
        self.trajectory = Trajectory()
        self._mounts: dict[str, Array] = {}
        for name, mount in mounts.items():
            self.mount(name, mount)
        self._whole_map, self._map = whole_map, VoxelMap(config.voxel_m, whole_map)
        self._fusion, self._grid = Fusion(), OccupancyGrid(config.grid_m, config.cell_m)
        self._first_s = self._now_s = self.time_s = -np.inf
        """Of the newest frame."""
        self._pose, self.is_posed = np.eye(4), False
        """Whether the vehicle's pose at that time is known."""
        self._added: list[str] = []
        self._fused: tuple[Tracks, WorldScene] | None = None

    def mount(self, name: str, mount: Mount) -> None:
        """Add a camera, or move it."""
        if np.array_equal(matrix := np.array(mount, np.float64), self._mounts.get(name, np.nan)):
            return
        if matrix.shape not in ((3,), (4, 4)) or not np.isfinite(matrix).all():
            raise Traffic3DError(f"the mount of {name} must be a finite 4×4 base_from_camera, or x, y and yaw")
        if matrix.ndim == 2 and not np.allclose(matrix[:3, :3].T @ matrix[:3, :3], np.eye(3), atol=0.01):
            raise Traffic3DError(f"the mount of {name} is not a rigid transform")
        if matrix.ndim == 2 and matrix[2, 1] > -0.3:
            raise Traffic3DError(f"the mount of {name} is not that of an upright optical frame, whose y points down")
        self._mounts[name] = matrix

    def add(self, name: str, scene: Scene | Evidence) -> None:
        """A camera's next scene, from its own `Stream`."""
        if name not in self._mounts:
            raise Traffic3DError(f"there is no camera {name!r}; there are {', '.join(self._mounts) or 'none'}")
        evidence = scene if isinstance(scene, Evidence) else Evidence.of(scene)
        time_s, mount = evidence.time_s, _base_from_camera(self._mounts[name], evidence.ground)
        self._restart_if_needed(name, evidence, mount)
        pose = self.trajectory.place(name, evidence, mount)
        self._fused, self._added = None, [*self._added[-len(self._mounts) :], name]
        if time_s >= self.time_s:
            if (pose is not None) != self.is_posed:
                self._grid.clear()
            self.time_s, self.is_posed = time_s, pose is not None
            self._pose = self.trajectory.odom_from_base if pose is None else pose
            if time_s != self._now_s:
                self.advance(time_s)
            self._first_s, self._now_s = self._first_s if self.cameras else time_s, time_s
        placed = (self._pose if pose is None else pose) @ mount
        sightings = Sightings.of(list(self._mounts).index(name), evidence, placed, self.is_posed)
        earlier = self.cameras[name].times_s[-8:] if name in self.cameras else []
        self.cameras[name] = RigCamera(evidence, mount, placed, sightings, [*earlier, time_s])
        if not self.is_posed:  # nothing can be remembered, so the grid holds only each camera's last frame
            self._grid.clear()
        for each, camera in self._live().items():
            if not self.is_posed or (each == name and pose is not None):
                self._grid.add(each, camera.evidence, camera.odom_from_camera)
        if pose is not None and evidence.health == OK:
            self._map.add(name, evidence, placed)

    def advance(self, time_s: float) -> None:
        """Let time pass. Call this when no camera gives a frame, so that the grid does not stay free."""
        self._grid.advance(max(0.0, min(time_s - self._now_s, 1e3)), self._pose[:2, 3])
        self._now_s, self._fused = max(time_s, self._now_s), None

    @property
    def is_due(self) -> bool:
        """Whether a round is over since the last `scene`: every live camera has had a frame, or one has had two."""
        absent = (SILENT,) if self.time_s - self._first_s < _SILENT_S else (SILENT, UNSEEN)
        added, live = set(self._added), {name for name, health in self.health.items() if health not in absent}
        # Cameras that fire together get into step by this, wherever in a round we began.
        together = {name for name, each in self.cameras.items() if self.time_s - each.evidence.time_s < _TOGETHER_S}
        return bool(added) and (added >= live or together >= live or len(added) < len(self._added))

    @property
    def health(self) -> dict[str, str]:
        """For each camera, "ok" or why it adds nothing."""
        found = dict.fromkeys(self._mounts, UNSEEN)
        for name, camera in self.cameras.items():
            is_silent = self._now_s - camera.evidence.time_s > camera.patience_s
            found[name] = SILENT if is_silent else camera.evidence.health
        return found

    def scene(self) -> WorldScene:
        """The road users of all cameras, at the time of the newest frame."""
        return self._fuse()[1]

    def id_of(self, name: str, node_id: int) -> int | None:
        """The id in `scene` of a node in a camera's last scene."""
        self._fuse()
        return self._fusion.ids.get(track_key(list(self._mounts).index(name), node_id))

    def grid(self) -> Grid:
        """Free, occupied and unknown ground around the vehicle."""
        (tracks, scene), health = self._fuse(), self.health
        for name in self.cameras.keys() - self._live().keys():
            self._grid.drop(name)
        for name, camera in self.cameras.items():
            if health[name] != OK:
                self._grid.doubt(wedge(camera.evidence, self._pose @ camera.base_from_camera, self.config.grid_m))
        if OK not in health.values():  # nobody would see anything come
            self._grid.doubt(complex(*self._pose[:2, 3]) + 2 * self.config.grid_m * np.array([1, 1j, -1, -1j]))
        return self._grid.state(tracks, self._pose[2, 3] - (scene.ground.height if scene.ground else 0))

    def map(self) -> Map:
        """The static scene."""
        return self._map.state()

    def _live(self) -> dict[str, RigCamera]:
        """Those whose last frame shows the present, however little of it."""
        return {
            name: self.cameras[name] for name, state in self.health.items() if state not in (SILENT, UNSEEN, FROZEN)
        }

    def _restart_if_needed(self, name: str, evidence: Evidence, mount: Array) -> None:
        """A bag has looped, the odometry has jumped, or it has begun and its origin takes the place of ours."""
        is_earlier = name in self.cameras and evidence.time_s < self.cameras[name].evidence.time_s - _SILENT_S
        is_first = is_jump = False
        if evidence.odom_from_camera is not None and not evidence.is_pose_measured:
            is_first = bool(self.cameras) and not self.trajectory.has_had_odometry
            is_jump = self.trajectory.is_jump(evidence.time_s, evidence.odom_from_camera @ np.linalg.inv(mount))
        if is_earlier or is_first or is_jump:
            self.cameras, self.time_s, self._now_s = {}, -np.inf, -np.inf
            self.trajectory.forget()
            self._fusion.forget()
            self._grid.clear()
            if is_first or not self._whole_map:
                self._map = VoxelMap(self.config.voxel_m, self._whole_map)

    def _fuse(self) -> tuple[Tracks, WorldScene]:
        if not self.cameras:
            raise Traffic3DError("the world has had no frame yet")
        if self._fused is None:
            live = list(self._live().values())
            seeing = [camera for camera in live if camera.evidence.health == OK]
            none = next(iter(self.cameras.values())).sightings[:0]
            sightings = Sightings.join([none, *(camera.sightings for camera in live)])
            tracks = self._fusion.update(sightings, self.time_s, self.is_posed, lambda xy: self._is_in_view(xy, seeing))
            heights = [each.evidence.ground.height - each.base_from_camera[2, 3] for each in seeing]
            ground = Ground(np.array([0.0, 0.0, 1.0]), median(heights)) if heights else None
            self._fused = tracks, world_scene(tracks, self.time_s, self._pose, ground, self.is_posed)
            self._added = []
        return self._fused

    def _is_in_view(self, xy: Array, cameras: list[RigCamera]) -> Array:
        """With no pose or no camera, nothing out of view can be followed, so everything counts as in view."""
        is_seen = np.full(len(xy), not self.is_posed or not cameras)
        for camera in cameras if len(xy) else ():
            pose, view = camera.odom_from_camera, camera.evidence.view
            x, _, z = ((np.column_stack([xy.real, xy.imag]) - pose[:2, 3]) @ pose[:2, :3]).T
            is_seen |= (x > view[0] * z) & (x < view[2] * z)
        return is_seen


def _base_from_camera(mount: Array, ground: Ground) -> Array:
    if mount.ndim == 2:
        return mount
    return rigid(Rotation.from_euler("z", mount[2], degrees=True).as_matrix(), (*mount[:2], 0)) @ ground.pose
