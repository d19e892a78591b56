import cv2
import numpy as np
import pytest

from traffic3d_core import Camera, Traffic3DError
from traffic3d_core.io.calibration_files import read_calibration

CAMERA = Camera(1280, 720, 1000, 1001, 650, 350, distortion=(-0.25, 0.1, 1e-05, 0, 0))
ROS = """image_width: 1280
image_height: 720
camera_name: front
camera_matrix:
  rows: 3
  cols: 3
  data: [1000., 0, 650, 0, 1001, 350, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.25, 0.1, 1e-05, 0, 0]}
projection_matrix: {rows: 3, cols: 4, data: [900, 0, 660, 0, 0, 950, 355, 0, 0, 0, 1, 0]}
"""
TOPIC_ECHO = """header: {frame_id: front}
height: 720
width: 1280
distortion_model: plumb_bob
d: [-0.25, 0.1, 1.0e-05, 0.0, 0.0]
k: [1000.0, 0.0, 650.0, 0.0, 1001.0, 350.0, 0.0, 0.0, 1.0]
---
"""
KITTI = "P0: 1 0 1 0 0 1 1 0 0 0 1 0\nP2: 7.2e+02 0 6.1e+02 4.4e+01 0 7.2e+02 1.7e+02 0.2 0 0 1 0.003\n"
KITTI_RAW = "calib_time: 09-Jan-2012 13:57:47\nS_rect_02: 1.242e+03 3.75e+02\n" + KITTI.replace("P2", "P_rect_02")


@pytest.fixture
def read(tmp_path):
    def read(text, size=(1280, 720), **options):
        (tmp_path / "front.yaml").write_bytes(text.encode())
        return read_calibration(tmp_path / "front.yaml", **options).camera(*size)

    return read


@pytest.mark.parametrize(
    "save", [str, lambda t: t.replace("\n", "\r\n"), lambda t: "\ufeff" + t, lambda t: f"# mine\n\n{t}\n\n"]
)
def test_each_format_as_people_save_it(read, save):
    assert read(save(ROS)) == read(save(TOPIC_ECHO)) == CAMERA
    assert read(save(KITTI), (1242, 375)) == read(save(KITTI_RAW), (1242, 375)) == Camera(1242, 375, 720, 720, 610, 170)


@pytest.mark.parametrize(
    "names", [("camera_matrix", "distortion_coefficients"), ("cameraMatrix", "distCoeffs"), ("K", "D")]
)
def test_what_opencv_writes(tmp_path, names):
    storage = cv2.FileStorage(str(tmp_path / "camera.yml"), cv2.FILE_STORAGE_WRITE)
    for name, value in zip(names, (CAMERA.matrix, np.array([CAMERA.distortion])), strict=True):
        storage.write(name, value)
    storage.release()
    assert read_calibration(tmp_path / "camera.yml").camera(1280, 720) == CAMERA


def test_opencvs_old_directive_and_fisheye_flag(read):
    text = "%YAML:1.0\n---\nfisheye_model: 1\nK: !!opencv-matrix\n   dt: d\n"
    text += "   data: [ 500., 0., 640., 0., 500., 360., 0., 0., 1. ]\n"
    assert read(text + "D: [0.1, 0, 0, 0]\n").distortion_model == "equidistant"


def test_rectified_images_take_the_projection_matrix(read):
    assert read(ROS, is_rectified=True) == Camera(1280, 720, 900, 950, 660, 355)


@pytest.mark.parametrize(
    ("text", "size", "cause"),
    [
        ("", (1280, 720), "not a ROS or OpenCV"),
        ("a: [", (1280, 720), "cannot read"),
        (ROS.replace("1000.", "0"), (1280, 720), "no valid camera matrix"),
        (ROS.replace("1000.", "wide"), (1280, 720), "wide"),
        (ROS.replace("plumb_bob", "omni"), (1280, 720), "unknown distortion model 'omni'"),
        (ROS, (1280, 960), r"image is 1280x960 but .*front\.yaml is for 1280x720"),
        (ROS.replace("distortion_coeff", "distorsion_coeff"), (1280, 720), "unknown key distorsion_coefficients"),
        (KITTI, (621, 188), "gives no size"),
    ],
)
def test_a_bad_calibration_names_its_file_and_cause(read, text, size, cause):
    with pytest.raises(Traffic3DError, match=cause) as error:
        read(text, size)
    assert "front.yaml" in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("text", [ROS, KITTI_RAW], ids=["ros", "kitti"])
def test_a_damaged_file_gives_a_camera_or_our_own_error(read, text):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(150):
        at = rng.integers(len(text))
        try:
            read(text[:at] + rng.choice(list("[]{}:,.-e \n\0*&")) + text[at + rng.integers(4) :])
        except Traffic3DError:
            refused += 1
    assert refused > 20
