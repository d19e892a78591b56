"""config/nav2_costmap.yaml, in a model of Nav2's obstacle layer."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from traffic3d_core import Camera
from traffic3d_core import classes as c
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.outputs.free_ground import free_ground
from traffic3d_core.outputs.obstacles import obstacles
from traffic3d_core.outputs.terrain import Terrain
from traffic3d_core.scene import Primitives

FILE = Path(__file__).parents[2] / "config/nav2_costmap.yaml"
DEFAULTS = {"marking": True, "clearing": False, "min_obstacle_height": 0, "max_obstacle_height": 0}
DEFAULTS |= {"obstacle_min_range": 0, "obstacle_max_range": 2.5, "raytrace_min_range": 0, "raytrace_max_range": 3}
CAMERA, GROUND = Camera(416, 128, 240, 240, 207.5, 60), Ground.from_mounting(1.65)  # KITTI's view


class ObstacleLayer:
    """Each update clears along whole-cell lines from the sensor, and then marks. Unnamed cells are unknown."""

    def __init__(self, **changes):
        costmap = yaml.safe_load(FILE.read_text())["local_costmap"]["local_costmap"]["ros__parameters"]
        layer, self.cell_m, self.cells = costmap["camera_layer"], costmap["resolution"], {}
        self.sources = [DEFAULTS | layer[name] | changes for name in layer["observation_sources"].split()]
        self.unseen = "unknown" if costmap.get("track_unknown_space") else "free"

    def cell(self, xyz):
        return np.floor(np.asarray(xyz)[..., :2] / self.cell_m).astype(int)

    def at(self, x, y):
        return self.cells.get(tuple(self.cell((x, y))), self.unseen)

    def trace(self, origin, end, source):
        least, most = (np.ceil(source[f"raytrace_{name}_range"] / self.cell_m) for name in ("min", "max"))
        if (length := np.hypot(*(end - origin))) < max(least, 1):
            return
        start = np.floor(origin + (end - origin) / length * least).astype(int)
        longer = np.abs(end - start).max()
        steps = np.arange(int(min(1, most / length) * longer) + 1)[:, None]
        line = start + np.sign(end - start) * ((steps * np.abs(end - start) + longer // 2) // max(longer, 1))
        self.cells |= dict.fromkeys(map(tuple, line.tolist()), "free")

    def update(self, sensor, clouds):
        for kind in ("clearing", "marking"):
            for source in (source for source in self.sources if source[kind]):
                xyz = clouds[source["topic"]]
                xyz = xyz[(xyz[:, 2] >= source["min_obstacle_height"]) & (xyz[:, 2] <= source["max_obstacle_height"])]
                if kind == "clearing":
                    for end in np.unique(self.cell(xyz), axis=0):
                        self.trace(self.cell(sensor), end, source)
                else:
                    range_m = np.linalg.norm(xyz - sensor, axis=1)
                    near = xyz[(range_m >= source["obstacle_min_range"]) & (range_m <= source["obstacle_max_range"])]
                    self.cells |= dict.fromkeys(map(tuple, self.cell(near).tolist()), "lethal")

    def see(self, maps, x):
        terrain = Terrain(maps, GROUND)
        marks = obstacles(terrain, True, Primitives.none())[0]
        clouds = {"obstacles": marks, "free_ground": free_ground(terrain, [c.ROAD], marks)[0]}
        in_odom = {f"/traffic3d/{name}": GROUND.to_ground(xyz) + (x, 0, 0) for name, xyz in clouds.items()}
        self.update(np.array([x, 0, GROUND.height]), in_odom)

    def is_marked_near(self, x, y):
        lethal = np.array([cell for cell, cost in self.cells.items() if cost == "lethal"]).reshape(-1, 2)
        return bool((np.linalg.norm((lethal + 0.5) * self.cell_m - (x, y), axis=1) < 0.5).any())


@pytest.mark.parametrize("left_m", [0, 1.5])
def test_a_low_crate_stays_marked_as_it_passes_under_the_view(maps_of_a_crate, left_m):
    ours, without_the_limit = ObstacleLayer(), ObstacleLayer(raytrace_min_range=0)
    for x in np.arange(0, 11, 1.5):
        maps = maps_of_a_crate(CAMERA, GROUND, 13 - x, left_m=left_m)
        for layer in (ours, without_the_limit):
            layer.see(maps, x)
    assert not (maps.labels == c.OBSTACLE).any()
    assert ours.is_marked_near(13.1, left_m)
    assert not without_the_limit.is_marked_near(13.1, left_m)


def test_ground_behind_a_crate_is_unknown_and_its_place_is_freed_when_it_goes(maps_of_a_crate):
    layer = ObstacleLayer()
    layer.see(maps_of_a_crate(CAMERA, GROUND, 14), 0)
    assert [layer.at(10.1, 0.1), layer.at(17.1, 0.1), layer.at(17.1, 2.1)] == ["free", "unknown", "free"]
    assert layer.is_marked_near(14.1, 0)
    layer.see(maps_of_a_crate(CAMERA, GROUND, -5), 0)
    assert "lethal" not in layer.cells.values()
