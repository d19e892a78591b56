import re
import shlex
import shutil
from functools import wraps
from pathlib import Path

import av
import numpy as np
import pytest
import tyro
import yaml

from traffic3d_core.cli.main import main
from traffic3d_core.wireframes.simulation.capture import Conditions, capture
from traffic3d_core.wireframes.simulation.roofs import random_roof

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need a data set, a cluster, a download, or minutes. They are parsed here, and run small in their own tests.
ONLY_PARSED = re.compile(
    r"DATA|ROOT|runs/|--workers|--ray|kitti|simulation|mounts|^traffic3d (train|benchmark|calibrate|export|eval-roofs)"
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = (line.partition(" #")[0] for block in blocks(page, "bash") for line in block.splitlines())
    return [found for line in lines for found in re.findall(r"^(?:torchrun .* -m )?traffic3d(?:_core)? (.*)", line)]


@pytest.fixture
def users_folder(image_file, shot, camera, drive_bag, monkeypatch):
    """The files that the examples name."""
    monkeypatch.chdir(image_file.parent)
    Path("frames").mkdir()
    shutil.copy(image_file, "frames")
    shutil.copy(image_file, "photo.jpg")
    Path("my_bag").symlink_to(drive_bag)
    with av.open("drive.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 10, width=camera.width, height=camera.height, bit_rate=10**7)
        for frame in (av.VideoFrame.from_ndarray(shot.rgb, "rgb24"), None):
            video.mux(stream.encode(frame))
    size = {"image_width": camera.width, "image_height": camera.height}
    Path("front.yaml").write_text(yaml.safe_dump(size | {"camera_matrix": {"data": camera.matrix.ravel().tolist()}}))
    rng = np.random.default_rng(5)
    np.savetxt("house.xyz", capture(random_roof(rng), Conditions("air", holes=0, clutter=0), rng).xyz)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_example_runs(users_folder, page):
    (example,) = blocks(page, "python")
    exec(example, names := {})
    if "world" in names:
        assert 5 < abs(names["cars"][0].center[0]) < 60
        return
    assert len(names["roof"].edges) > 3 if "roof" in names else 5 < names["cars"][0].center[2] < 60


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_run(users_folder, page, monkeypatch):
    for line in commands(page):
        arguments, parsed = shlex.split(line), []
        with monkeypatch.context() as patch:
            if ONLY_PARSED.search(f"traffic3d {line}"):
                patch.setattr("traffic3d_core.cli.main.tyro", _Parser(parsed))
            main(arguments)
        assert parsed or any(Path(arguments[arguments.index("--out") + 1]).iterdir())
        shutil.rmtree("drive", ignore_errors=True)


class _Parser:
    """Stands in for tyro, and stops short of the command itself."""

    def __init__(self, parsed):
        self._parsed = parsed

    def cli(self, command, **options):
        tyro.cli(wraps(command)(lambda *given, **named: self._parsed.append((given, named))), **options)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_nodes_tables_are_those_that_the_code_gives():
    pytest.importorskip("rclpy")
    from traffic3d_ros.reference import tables, world_tables

    for page, found in (("docs/node.md", tables()), ("docs/world.md", world_tables())):
        for rows in found:
            assert rows in (ROOT / page).read_text(), f"{page} should have:\n{rows}"
