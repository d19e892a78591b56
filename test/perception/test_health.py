import numpy as np
import pytest

from traffic3d_core import classes as c
from traffic3d_core.models import layout
from traffic3d_core.perception.health import check_health, is_blank


@pytest.mark.parametrize("seed", range(3))
def test_a_covered_or_dazzled_lens_is_blank_and_a_dim_street_is_not(shot, seed):
    noise = np.random.default_rng(seed).normal(0, 6, shot.rgb.shape)
    glow = np.linspace(150, 280, shot.rgb.shape[1])[:, None]
    found = [is_blank(np.clip(rgb + noise, 0, 255).astype(np.uint8)) for rgb in (12, glow, shot.rgb / 8)]
    assert found == [True, True, False]


@pytest.mark.parametrize(
    ("cause", "columns", "health", "keeps_cars"),
    [("covered", 8, "ok", True), ("covered", 20, "covered", False), ("near surface", 20, "near surface", True)],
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
