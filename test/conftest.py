import numpy as np
import pytest

from traffic3d_core import Camera, Pipeline, PipelineConfig
from traffic3d_core import classes as c
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.images import encode_image
from traffic3d_core.runtime import layout
from traffic3d_core.simulation.render import render
from traffic3d_core.simulation.street import make_street
from traffic3d_core.stages.segment import Maps


@pytest.fixture(scope="session")
def camera():
    return Camera(832, 384, 540.0, 540.0, 410.0, 185.0)


@pytest.fixture(scope="session")
def street():
    return make_street(seed=3)


@pytest.fixture(scope="session")
def shot(street, camera):
    """A simulated street that the shipped weights were not trained on."""
    return render(street, camera, Ground.from_mounting(1.6))


@pytest.fixture(scope="session")
def pipeline():
    return Pipeline(PipelineConfig(device="cpu"))


@pytest.fixture(scope="session")
def scene(pipeline, shot, camera):
    return pipeline(shot.rgb, camera)


@pytest.fixture
def image_file(shot, tmp_path):
    path = tmp_path / "street.png"
    path.write_bytes(encode_image(shot.rgb, ".png"))
    return path


@pytest.fixture(scope="session")
def perfect_maps():
    """Makes the maps of a network that gets labels and depth right, and detects nothing."""

    def make(labels, depth_m, camera):
        labels, depth_m = labels[2::4, 2::4].copy(), np.minimum(depth_m[2::4, 2::4], 200)
        objects = np.zeros((layout.OBJECT_CHANNELS, camera.height // 8, camera.width // 8), np.float32)
        objects[layout.HEAT] = -10
        logits = 10 * np.eye(c.BONNET + 1, dtype=np.float32)[labels].transpose(2, 0, 1)
        logits[c.CAR] += 1  # what a bonnet looks second most like
        outputs = {"labels": labels, "logits": logits, "log_pixel_m": np.log(depth_m / camera.fy), "objects": objects}
        return Maps.from_network(outputs, camera)

    return make
