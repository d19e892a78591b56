from collections import defaultdict

import numpy as np
import pytest
from PIL import Image
from rosbags.highlevel import AnyReader

from traffic3d_core import Camera, Pipeline, PipelineConfig
from traffic3d_core import classes as c
from traffic3d_core.cli.main import main
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.images import encode_image
from traffic3d_core.models import layout
from traffic3d_core.perception.maps import Maps
from traffic3d_core.perception.tuning import Tuning
from traffic3d_core.simulation.render import render
from traffic3d_core.simulation.street import make_street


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
def drive_bag(tmp_path_factory):
    """Four simulated frames, with odometry and ground truth."""
    folder = tmp_path_factory.mktemp("bags") / "drive"
    main(["bag", "simulation", "--out", str(folder), "--frames", "4", "--seed", "3"])
    return folder


@pytest.fixture(scope="session")
def read_bag():
    """Decodes a bag by the definitions inside it alone: the messages of each topic."""

    def read(path):
        found = defaultdict(list)
        with AnyReader([path]) as reader:
            for connection, _, data in reader.messages():
                found[connection.topic].append(reader.deserialize(data, connection.msgtype))
        return found

    return read


@pytest.fixture
def write_files(tmp_path):
    """Writes text, pictures, scans and arrays under `tmp_path`, by name."""

    def write(files):
        for name, contents in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(contents, str):
                (tmp_path / name).write_text(contents)
            elif name.endswith(".bin"):
                contents.astype("<f4").tofile(tmp_path / name)
            elif name.endswith(".npy"):
                np.save(tmp_path / name, contents)
            else:
                Image.fromarray(contents).save(tmp_path / name)

    return write


@pytest.fixture
def refusal(capfd):
    """Runs a command that must fail, and gives its one line."""

    def refuse(command):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        assert stop.value.code == 1
        (line,) = capfd.readouterr().err.splitlines()
        return line

    return refuse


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
        return Maps.from_network(outputs, camera, Tuning())

    return make
