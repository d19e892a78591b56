from dataclasses import replace

import numpy as np
import pytest

from traffic3d_core import classes as c
from traffic3d_core.evaluation.harms import harmed
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.solids import block
from traffic3d_core.models import layout
from traffic3d_core.perception.health import check_health, is_blank
from traffic3d_core.simulation.render import render
from traffic3d_core.simulation.street import LANE_M, Thing, make_street


@pytest.mark.parametrize("seed", range(3))
def test_a_covered_or_dazzled_lens_is_blank_and_a_dim_street_is_not(shot, seed):
    noise = np.random.default_rng(seed).normal(0, 6, shot.rgb.shape)
    glow = np.linspace(150, 280, shot.rgb.shape[1])[:, None]
    found = [is_blank(np.clip(rgb + noise, 0, 255).astype(np.uint8)) for rgb in (12, glow, shot.rgb / 8)]
    assert found == [True, True, False]


@pytest.mark.parametrize(
    ("cause", "columns", "health", "keeps_cars"),
    [
        ("covered", 8, "ok", True),
        ("covered", 16, "covered", True),
        ("covered", 21, "covered", False),
        ("near surface", 20, "near surface", True),
    ],
)
def test_ground_that_is_not_seen_is_unknown(shot, camera, perfect_maps, cause, columns, health, keeps_cars):
    maps, visibility = perfect_maps(shot.labels, shot.depth_m, camera), np.zeros((5, 12, 26), np.float32)
    visibility[0], visibility[layout.VISIBILITY.index(cause), :, :columns] = 8, 16
    found, after = check_health(maps, shot.rgb[::8, ::8, 1], visibility)
    hidden, seen = np.s_[:, : 8 * columns - 4], np.s_[:, 8 * columns + 4 :]
    assert found == health
    assert c.IS_GROUND[maps.labels[hidden]].any()
    assert not c.IS_GROUND[after.labels[hidden]].any()
    assert (after.labels[hidden] == c.CAR).any() == keeps_cars
    assert (after.labels[seen] == maps.labels[seen]).all()


def test_the_shipped_model_names_each_harm_and_clears_nothing(pipeline, shot, camera, scene):
    assert scene.health == "ok"
    assert len(scene.free_ground) > 500
    found = {name: pipeline(rgb, lens) for name, rgb, lens in harmed(shot.rgb, camera, shot.labels, seed=0)}
    assert len(found) >= 6
    assert not any(len(each.free_ground) or each.to_dict()["health"] == "ok" for each in found.values())
    causes = {"blurred": "blurred", "upside_down": "rotated", "sideways": "rotated", "mostly_covered": "covered"}
    assert {name: found[name].health for name in causes} == causes


def test_the_shipped_model_marks_a_box_in_the_lane_and_clears_only_up_to_it(pipeline, camera):
    street = make_street(seed=3)
    crate = Thing(
        c.WALL, [block((-0.3, 0.3), (0, 0.5), 0.7, (190, 140, 80), c.WALL)], np.array([9.0, -LANE_M / 2, 0]), 0.4
    )
    beside = [thing for thing in street.things if abs(thing.position[1] + LANE_M / 2) > 1]
    scene = pipeline(
        render(replace(street, things=[*beside, crate]), camera, Ground.from_mounting(1.6)).rgb,
        replace(camera, mount_height_m=1.6),
    )
    (node,) = [node for node in scene.nodes if node.label == "obstacle" and abs(node.center[0]) < 1]
    assert node.center[2] == pytest.approx(9, rel=0.15)
    ahead = scene.free_ground[np.abs(scene.free_ground[:, 0]) < 0.2, 2]
    assert 6 < ahead.max() < node.center[2]
