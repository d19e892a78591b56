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
K = "K: [1000, 0, 650, 0, 1001, 350, 0, 0, 1]\n"
KALIBR = """cam0:
  T_cam_imu: [[0, 1, 0, 0.1], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
  camera_model: pinhole
  intrinsics: [1000, 1001, 650, 350]
  distortion_model: radtan
  distortion_coeffs: [-0.25, 0.1, 1e-05, 0, 0]
  resolution: [1280, 720]
  rostopic: /front/image_raw
"""
NAMED = {"fx": 1000, "fy": 1001, "cx": 650, "cy": 350, "k1": -0.25, "k2": 0.1, "p1": 1e-05, "p2": 0, "k3": 0}
ORB_SLAM = '%YAML:1.0\nCamera.type: "PinHole"\nCamera.width: 1280\nCamera.height: 720\nViewer.PointSize:2\n' + "".join(
    f"Camera1.{name}: {value}\n" for name, value in NAMED.items()
)
AUTOWARE = """%YAML:1.0
---
CameraMat: !!opencv-matrix
   rows: 3
   cols: 3
   data:[1000, 0, 650, 0, 1001, 350, 0, 0, 1]
DistCoeff: !!opencv-matrix {rows: 1, cols: 5, dt: d, data: [-0.25, 0.1, 1e-05, 0, 0]}
ImageSize: [1280, 720]
ReprojectionError: 0.3
DistModel: plumb_bob
project_matrix: [1, 0, 0, 0, 1, 0, 0, 0, 1]
"""
OST = """# oST version 5.0 parameters
[image]
width
1280
height
720
[narrow_stereo]
camera matrix
1000 0 650
0 1001 350
0 0 1
distortion
-0.25 0.1 0.00001 0 0
"""
BY_COLUMNS = """{\n\t"width":1280, "height":720, "board": {"width": 9, "height": 6}, "camera_height": 1.5,
\t"intrinsic_matrix": [[1000, 0, 0], [0, 1001, 0], [650, 350, 1]], "dist": [[-0.25, 0.1, 1e-05, 0, 0]]}"""
ALIASES = "a0: &a0 [[], []]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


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
    for text in (ROS, TOPIC_ECHO, KALIBR, ORB_SLAM, AUTOWARE, OST, BY_COLUMNS):
        assert read(save(text)) == CAMERA
    assert read(save(KITTI), (1242, 375)) == read(save(KITTI_RAW), (1242, 375)) == Camera(1242, 375, 720, 720, 610, 170)


@pytest.mark.parametrize(
    "names", [("camera_matrix", "distortion_coefficients"), ("cameraMatrix", "distCoeffs"), ("K", "D")]
)
@pytest.mark.parametrize("file", ["camera.yml", "camera.xml", "camera.json"])
def test_what_opencv_writes(tmp_path, names, file):
    storage = cv2.FileStorage(str(tmp_path / file), cv2.FILE_STORAGE_WRITE)
    for name, value in zip(names, (CAMERA.matrix, np.array([CAMERA.distortion])), strict=True):
        storage.write(name, value)
    storage.writeComment("flags: +fix_aspectRatio")
    storage.write("image_size", np.array([1280, 720], np.int32))
    storage.release()
    assert read_calibration(tmp_path / file).size == (1280, 720)
    assert read_calibration(tmp_path / file).camera(1280, 720) == CAMERA


def test_opencvs_old_directive_and_fisheye_flag(read):
    text = "%YAML:1.0\n---\nfisheye_model: 1\nK: !!opencv-matrix\n   dt: d\n"
    text += "   data: [ 500., 0., 640., 0., 500., 360., 0., 0., 1. ]\n"
    assert read(text + "D: [0.1, 0, 0, 0]\n").distortion_model == "equidistant"


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"{K}D: [0.1, 0.2, 0.3, 0.4{more}]\n{model}"
            for more in ("", ", 0")
            for model in ("camera_model: fisheye", "distortion_model: equi", "fisheye: true", "kind: Kannala-Brandt")
        ),
        K + 'Camera.type: "KannalaBrandt8"\nCamera.k1: 0.1\nCamera.k2: 0.2\nCamera.k3: 0.3\nCamera.k4: 0.4',
        "model_type: KANNALA_BRANDT\nprojection_parameters: "
        "{k2: 0.1, k3: 0.2, k4: 0.3, k5: 0.4, mu: 1000, mv: 1001, u0: 650, v0: 350}",
        K + "distortion: {type: fisheye, rows: 4, data: [0.1, 0.2, 0.3, 0.4]}",
        OST.replace("-0.25 0.1 0.00001 0 0", "0.1 0.2 0.3 0.4"),
    ],
)
def test_the_spellings_of_a_fisheye(read, text):
    assert read(text) == Camera(1280, 720, 1000, 1001, 650, 350, (0.1, 0.2, 0.3, 0.4), "equidistant")


def test_one_of_several_cameras_is_chosen_by_name_or_topic(tmp_path):
    rear = KALIBR.replace("cam0", "cam1").replace("1000", "900").replace("front", "rear")
    (path := tmp_path / "chain.yaml").write_text(KALIBR + rear)
    assert read_calibration(tmp_path / "chain.yaml#cam0").camera(1280, 720) == CAMERA
    assert read_calibration(path, topic="/rear/image_raw").camera(1280, 720).fx == 900
    with pytest.raises(Traffic3DError, match="holds the cameras cam0, cam1"):
        read_calibration(path)
    path.write_text(f"{K.replace('K', 'M1')}D1: [0, 0, 0, 0]\n{K.replace('K', 'M2')}D2: [-0.25, 0.1, 1e-05, 0, 0]")
    assert read_calibration(tmp_path / "chain.yaml#2").camera(1280, 720) == CAMERA


def test_an_echoed_camera_info_keeps_its_roi(read):
    text = TOPIC_ECHO.replace("---", "roi: {x_offset: 100, y_offset: 50, width: 800, height: 400}")
    assert (read(text, (800, 400)).cx, read(text, (800, 400)).cy) == (550, 300)


def test_rectified_images_take_the_projection_matrix(read):
    assert read(ROS, is_rectified=True) == Camera(1280, 720, 900, 950, 660, 355)


@pytest.mark.parametrize(
    ("text", "size", "cause"),
    [
        ("", (1280, 720), "has no camera_matrix"),
        ("a: [", (1280, 720), "cannot read"),
        (ROS.replace("1000.", "0"), (1280, 720), "no valid camera matrix"),
        (ROS.replace("1000.", "wide"), (1280, 720), "wide"),
        (ROS.replace("plumb_bob", "omni"), (1280, 720), "unknown distortion model 'omni'"),
        (ROS, (1280, 960), r"image is 1280x960 but .*front\.yaml is for 1280x720"),
        (ROS.replace("distortion_coeff", "distorsion_coeff"), (1280, 720), "unknown key distorsion_coefficients"),
        (KITTI, (621, 188), "gives no size"),
        (K + "radial_distortion: [-0.2, 0.1]", (1280, 720), "unknown key radial_distortion"),
        (K + "verzeichnung: [-0.2, 0.1, 0, 0, 0]", (1280, 720), "unknown key verzeichnung"),
        (K + "left_lens: {k1: -0.2}", (1280, 720), "unknown key left_lens.k1"),
        (K + "capture_resolution: 1920x1080", (1280, 720), "unknown key capture_resolution"),
        (K + "image_width: 1920", (1280, 720), "has width but no height"),
        (K + "D: [-0.02, 0.05, -0.04, 0.01]", (1280, 720), "look like a fisheye's"),
        (K + "D: [-0.02, 0.05, -0.004, 0.001]\nmade_with: cv2.fisheye", (1280, 720), "look like a fisheye's"),
        (K + "D: [0, 0, 0, 0, 0]\nlens_distortion: [-0.3, 0.1]", (1280, 720), "unknown key lens_distortion"),
        (K + "xi: 0.9", (1280, 720), "unknown distortion model"),
        (KALIBR.replace("pinhole", "ds"), (1280, 720), "unknown distortion model 'ds'"),
        (ROS + "camera_model: fisheye", (1280, 720), "names two lenses"),
        (ROS + "dist: [0, 0, 0, 0, 0]", (1280, 720), "gives D twice"),
        (ROS.replace("650, 0, 1001, 350", "960, 0, 1001, 540"), (1280, 720), "about 1920x1080, not of 1280x720"),
        (ALIASES, (1280, 720), "aliases expand"),
        ("a: &a [*a]", (1280, 720), "nested without end"),
        ("<opencv_storage><K>", (1280, 720), "no element found"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_calibration_names_its_file_and_cause(read, text, size, cause):
    with pytest.raises(Traffic3DError, match=cause) as error:
        read(text, size)
    assert "front.yaml" in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("text", [ROS, KITTI_RAW, KALIBR, OST], ids=["ros", "kitti", "kalibr", "ost"])
def test_a_damaged_file_gives_a_camera_or_our_own_error(read, text):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(150):
        at = rng.integers(len(text))
        try:
            read(text[:at] + rng.choice(list("[]{}:,.-e \n\0*&")) + text[at + rng.integers(4) :])
        except Traffic3DError:
            refused += 1
    assert refused > 20
