import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from traffic3d_core import Camera
from traffic3d_core.cli.main import main
from traffic3d_core.datasets import load_frames
from traffic3d_core.evaluation.a3dp import Cars, a3dp_parts, shape_similarities
from traffic3d_core.evaluation.statistics import values
from traffic3d_core.vehicles.bodies import catalogue
from traffic3d_core.vehicles.sphere import faces

SALOON, CAMERA = catalogue()["saloon"][0], Camera(3384, 2710, 2304, 2305, 1686, 1355)


@pytest.fixture
def apollo(tmp_path, write_files):
    """One saloon, 20 m ahead and facing the camera, in ApolloCar3D's conventions."""
    forward, left, up = (SALOON.wrapped(1352) * SALOON.size / 2.73).T
    obj = trimesh.Trimesh(np.column_stack([-left, -up, forward]), faces(1352), process=False).export(file_type="obj")
    pixels = CAMERA.project((SALOON.keypoints * SALOON.size)[:, [1, 2, 0]] * (1, -1, -1) + (-3, 1, 20))
    seen = np.column_stack([pixels, 2 * (np.arange(66) < 24)])
    car = {
        "image_id": 7,
        "category_id": 3,
        "bbox": [1200, 1380, 260, 190],
        "pose": [np.pi, 0, 0, -3, 1, 20],
        "keypoints": seen.ravel().tolist(),
    }
    listing = {"images": [{"id": 7, "file_name": "a.jpg", "width": 3384, "height": 2710}], "annotations": [car]}
    write_files(
        {
            "apollo_val.json": json.dumps(listing),
            "car_deform_result/3.obj": obj,
            "camera_intrinsic/camera_intrinsic.npy": CAMERA.matrix,
        }
    )
    return tmp_path


def test_the_loader_gives_our_axes_and_metres(apollo):
    (frame,) = load_frames("apollocar3d", apollo, "val")
    np.testing.assert_allclose(frame.objects.rotation[0].T, [[0, 0, -1], [1, 0, 0], [0, -1, 0]], atol=1e-9)
    np.testing.assert_allclose(frame.objects.size[0], SALOON.size, atol=0.05)
    np.testing.assert_allclose(
        frame.objects.body[0].wrapped(488).mean(axis=0), SALOON.wrapped(488).mean(axis=0), atol=0.02
    )
    assert frame.objects.keypoints[0, :, 2].sum() == 24


def test_the_command_scores_the_fit_to_labelled_keypoints(apollo):
    main(["eval", "apollocar3d", str(apollo), "--labelled-keypoints", "--out", str(apollo / "out")])
    found = json.loads((apollo / "out/metrics.json").read_text())
    assert found["source"].startswith("the labelled keypoints of")
    assert found["metrics"]["a3dp_abs_official"]["value"] >= 0.9


def test_each_error_fails_the_criteria_that_it_should(apollo):
    truth = load_frames("apollocar3d", apollo, "val")[0].objects
    right = Cars(np.ones(1), truth.center, truth.rotation, [truth.body[0].triangles * truth.size[0]])

    def scores(**changes):
        found = values([a3dp_parts(replace(right, **changes), truth)])
        return [found[f"a3dp_{kind}_{rules}"] for kind in ("abs", "rel") for rules in ("official", "baam")]

    assert scores() == [1, 1, 1, 1]
    assert scores(center=truth.center + (0.66, 0, 0.88)) == pytest.approx([0.6, 0.6, 0.5, 0.3])
    assert scores(rotation=truth.rotation @ Rotation.from_euler("z", 22, degrees=True).as_matrix()) == pytest.approx(
        [0.6, 0.3] * 2
    )
    assert scores(triangles=[right.triangles[0] * 0.6]) == [0, 0, 0, 0]


def test_shape_similarity_is_the_overlap_of_silhouettes():
    box = np.array(trimesh.creation.box((4, 2, 2)).triangles)
    assert shape_similarities([box, box * (1, 1, 0.5)], [box])[:, 0] == pytest.approx([1, 0.5], abs=0.02)
