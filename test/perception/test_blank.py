import numpy as np
import pytest

from traffic3d_core.perception.health import is_blank


@pytest.mark.parametrize("seed", range(3))
def test_a_covered_or_dazzled_lens_is_blank_and_a_dim_street_is_not(shot, seed):
    noise = np.random.default_rng(seed).normal(0, 6, shot.rgb.shape)
    glow = np.linspace(150, 280, shot.rgb.shape[1])[:, None]
    assert [is_blank(np.clip(rgb + noise, 0, 255).astype(np.uint8)) for rgb in (12, glow, shot.rgb / 8)] == [
        True,
        True,
        False,
    ]
