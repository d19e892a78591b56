import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from traffic3d_core.cli.main import main
from traffic3d_core.wireframes import BuildingCloud, Wireframe
from traffic3d_core.wireframes.evaluation.hss import score
from traffic3d_core.wireframes.roof_classes import Part
from traffic3d_core.wireframes.simulation.relief import Relief
from traffic3d_core.wireframes.surveys.segmentations import GESTALT_COLOURS

pytest.importorskip("pycolmap")
WIDTH, HEIGHT, FOCAL = 320, 240, 330
MODEL_FROM_LEVEL = Rotation.from_euler("xyz", [100, 20, -50], degrees=True).as_matrix()


@pytest.fixture(scope="module")
def survey(gable, tmp_path_factory):
    """Six views of the gable, in a tilted frame, each with a depth map at a scale of its own."""
    root, rng, relief = tmp_path_factory.mktemp("surveys") / "house", np.random.default_rng(0), Relief(gable)
    for name in ("sparse/0", "gestalt", "depth"):
        (root / name).mkdir(parents=True)
    dense = BuildingCloud.join(
        [relief.on_roof(60_000, rng), relief.on_walls(120_000, 0, rng), relief.on_lines(20_000, rng)]
    )
    palette = np.array([GESTALT_COLOURS.get(part, [0x7F7F7F])[0] for part in Part])[:, None] >> [16, 8, 0] & 255
    sparse, images, tracks = dense.xyz[::200], [], {}
    for number in range(1, 7):
        eye = np.array([6 + 20 * np.cos(number), 4 + 20 * np.sin(number), 1.6])
        ahead = ([6, 4, 4] - eye) / np.linalg.norm([6, 4, 4] - eye)
        right = np.cross(ahead, [0, 0, 1]) / np.hypot(*ahead[:2])
        rotation = np.array([right, np.cross(ahead, right), ahead])
        local = (dense.xyz - eye) @ rotation.T
        pixels = local[:, :2] / local[:, 2:] * FOCAL + (WIDTH / 2, HEIGHT / 2)
        order = np.argsort(0.2 * (dense.parts[:, 0] < Part.ROOF) - local[:, 2])
        x, y = pixels[order].astype(int).T
        depth, parts = np.zeros((HEIGHT, WIDTH)), np.full((HEIGHT, WIDTH), Part.UNLABELLED)
        depth[y, x], parts[y, x] = local[order, 2], dense.parts[order, 0]
        Image.fromarray(palette[parts].astype(np.uint8)).save(root / f"gestalt/view{number}.png")
        Image.fromarray((depth * 1000 * rng.uniform(0.7, 1.4)).astype(np.uint16)).save(root / f"depth/view{number}.png")
        seen = np.flatnonzero(relief.visible(sparse, eye[None]))
        for place, point in enumerate(seen):
            tracks.setdefault(point, []).append(f"{number} {place}")
        x, y, z, w = Rotation.from_matrix(rotation @ MODEL_FROM_LEVEL.T).as_quat()
        images += [" ".join(map(str, [number, w, x, y, z, *(-rotation @ eye), 1, f"view{number}.jpg"]))]
        images += [" ".join(f"{u} {v} {point + 1}" for point, (u, v) in zip(seen, pixels[::200][seen], strict=True))]
    points = [" ".join(map(str, [n + 1, *MODEL_FROM_LEVEL @ sparse[n], 0, 0, 0, 0.5, *t])) for n, t in tracks.items()]
    cameras = [f"1 PINHOLE {WIDTH} {HEIGHT} {FOCAL} {FOCAL} {WIDTH / 2} {HEIGHT / 2}"]
    for name, lines in (("cameras", cameras), ("images", images), ("points3D", points)):
        (root / f"sparse/0/{name}.txt").write_text("\n".join(lines) + "\n")
    return root


def level(path):
    (record,) = json.loads(path.read_text())["buildings"]
    return Wireframe.certain(np.array(record["vertices"]) @ MODEL_FROM_LEVEL, np.array(record["edges"]))


def test_a_colmap_folder_and_its_hoho_row_give_the_roof_in_the_models_frame(survey, gable, tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        for path in (survey / "sparse/0").iterdir():
            archive.write(path, path.name)
    ids = [f"view{number}" for number in range(6, 0, -1)]
    row = {"order_id": "../a1", "image_ids": ids, "colmap": zipped.getvalue()}
    row |= {
        kind: [{"bytes": (survey / kind / f"{name}.png").read_bytes()} for name in ids] for kind in ("gestalt", "depth")
    }
    parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "hoho.parquet")
    main(["wireframe", str(survey), str(tmp_path / "hoho.parquet"), "--out", str(tmp_path)])
    assert score(level(tmp_path / "house.json"), gable.wireframe).hss > 0.8
    np.testing.assert_array_equal(level(tmp_path / "___a1.json").vertices, level(tmp_path / "house.json").vertices)


def test_pictures_that_match_no_image_and_a_broken_model_are_refused(survey, tmp_path, write_files, refusal):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/sparse").symlink_to(survey / "sparse")
    write_files({"a/gestalt/other.png": np.zeros((4, 4), np.uint8), "b/cameras.txt": "?"})
    assert "named after an image" in refusal(f"wireframe {tmp_path}/a --out {tmp_path}/out")
    assert "not a readable COLMAP model" in refusal(f"wireframe {tmp_path}/b --out {tmp_path}/out")
