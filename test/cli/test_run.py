import json
import shutil
from functools import partial

import av
import numpy as np
import pytest
from PIL import Image
from plyfile import PlyData

from traffic3d_core.cli import benchmark
from traffic3d_core.cli.console import console
from traffic3d_core.cli.main import main
from traffic3d_core.io.images import read_image
from traffic3d_core.io.inputs import find_files

CALIBRATION = "image_width: 832\nimage_height: 384\ncamera_matrix: {data: [540, 0, 410, 0, 540, 185, 0, 0, 1]}\n"


@pytest.fixture(autouse=True)
def in_folder(image_file, monkeypatch):
    monkeypatch.chdir(image_file.parent)
    image_file.with_name("front.yaml").write_text(CALIBRATION)


def test_the_files_hold_what_python_gives(tmp_path, scene):
    main(["run", "street.png", "--calib", "front.yaml", "--out", "out", "--features", "--device", "cpu"])
    assert json.loads((tmp_path / "out/street.json").read_text()) == scene.to_dict()
    points, cloud = PlyData.read(tmp_path / "out/street.ply")["vertex"], scene.cloud
    expected = {"z": cloud.xyz[:, 2], "red": cloud.rgb[:, 0], "feature_63": cloud.features[:, 63]}
    for name, column in (expected | {"label": cloud.label, "instance": cloud.instance, "shape": cloud.shape}).items():
        np.testing.assert_array_equal(points[name], column)
    assert read_image(tmp_path / "out/street.overlay.jpg").shape == (480, 832 + 480, 3)


def test_each_frame_of_a_video_gets_its_files(tmp_path, shot):
    with av.open(str(tmp_path / "12:30 [drive].mp4"), "w") as video:
        stream = video.add_stream("mpeg4", rate=10, width=832, height=384)
        for frame in [av.VideoFrame.from_ndarray(shot.rgb, format="rgb24") for _ in range(2)] + [None]:
            video.mux(stream.encode(frame))
    main(["run", "12:30 [drive].mp4", "--fov", "75", "--out", "out", "--no-picture"])
    table, *names = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert table == "12:30 [drive].tracks.csv"
    assert names == [f"12:30 [drive]_00000{index}.{kind}" for index in (0, 1) for kind in ("json", "ply")]


def test_a_folder_is_read_in_order_and_may_be_its_own_output(tmp_path, image_file):
    for name in ("10.PNG", "9.png", "._9.png"):
        shutil.copy(image_file, name)
    original = image_file.read_bytes()
    for _ in range(2):
        main(["run", ".", "--fov", "75", "--out", "."])
    assert [path.name for path in find_files([tmp_path])] == ["9.png", "10.PNG", "street.png"]
    assert image_file.read_bytes() == original
    assert len(list(tmp_path.glob("*.json"))) == 3


def test_a_phones_rotation_and_sixteen_bits_are_read(tmp_path, shot):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(shot.rgb)).save("turned.png", exif=exif)
    Image.fromarray(shot.rgb[..., 2].astype(np.uint16) * 16).save("deep.png")
    np.testing.assert_array_equal(read_image(tmp_path / "turned.png"), shot.rgb)
    np.testing.assert_array_equal(read_image(tmp_path / "deep.png")[..., 0], shot.rgb[..., 2])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("street.png", "metres need a calibration"),
        ("street.png --fov 60 --calib front.yaml", "not both"),
        ("street.png --fov 1.2", "5 to 160 degrees"),
        ("street.png --calib rear.yaml", "rear.yaml does not exist"),
        ("street.png --calib street.png", "cannot read the calibration street.png"),
        ("[red]gone.png --fov 60", "[red]gone.png does not exist"),
        ("front.yaml --fov 60", "front.yaml"),
        ("street.png --fov 60 --model nowhere", "nowhere is not a model folder"),
        ("street.png --fov 60 --points 5", "points must be from 2000"),
    ],
)
def test_bad_input_gets_one_line_and_no_scene(tmp_path, refusal, arguments, cause):
    assert cause in refusal(f"run {arguments} --out out")
    assert not (tmp_path / "out").exists()


def test_one_bad_image_does_not_cost_the_others(tmp_path, image_file, refusal):
    (tmp_path / "cut.png").write_bytes(image_file.read_bytes()[:5000])
    assert "cut.png" in refusal("run . --fov 75 --out out")
    assert [path.name for path in tmp_path.glob("out/*.json")] == ["street.json"]


def test_nothing_of_the_users_is_overwritten(tmp_path, image_file, refusal):
    (tmp_path / "street.json").write_text('{"shapes": []}')
    assert "not a Traffic3D result" in refusal("run street.png --fov 75 --out .")
    assert (tmp_path / "street.json").read_text() == '{"shapes": []}'
    shutil.copy(image_file, "street.jpg")
    assert "would both write street.json" in refusal("run . --fov 75 --out out")


def test_the_benchmark_times_the_stages_and_the_peers_in_one_run(capsys, monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setattr(benchmark, "time_in_turns", partial(benchmark.time_in_turns, turns=1))
    # Exporting the peers at their full depth takes minutes.
    backbone = {"num_hidden_layers": 1, "out_indices": [1], "reshape_hidden_states": False, "hidden_size": 384}
    shallow = partial(
        transformers.DepthAnythingConfig,
        backbone_config=transformers.Dinov2Config(**backbone),
        neck_hidden_sizes=[48],
        reassemble_factors=[1],
    )
    monkeypatch.setattr(transformers, "DepthAnythingConfig", shallow)
    monkeypatch.setattr(transformers, "SegformerConfig", partial(transformers.SegformerConfig, depths=[1, 0, 0, 0]))
    monkeypatch.setattr(console, "width", 200)
    main(["benchmark", "street.png", "--calib", "front.yaml", "--seconds", "0.01"])
    out = capsys.readouterr().out
    assert all(text in out for text in ("832x384", "fast", "accurate", "with meshes", "x faster"))
    assert all(text in out for text in ("UNet alone", "SegFormer-B0", "in float32", "cloud", "outside the networks"))
