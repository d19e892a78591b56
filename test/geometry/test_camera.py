import numpy as np
import pytest

from traffic3d_core import Camera, Traffic3DError
from traffic3d_core.geometry.view import View

LENSES = {
    "pinhole": {},
    "barrel": {"distortion": (-0.27, 0.1, -0.001, 0.001, -0.02)},
    "rational": {"distortion": (0.4, 0.05, 0, 0, 0, 0.7, 0.1, 0), "distortion_model": "rational_polynomial"},
    "fisheye": {"distortion": (0.02, -0.01, 0, 0), "distortion_model": "equidistant"},
}


@pytest.fixture(params=LENSES)
def lens_camera(request):
    return Camera(1280, 720, 900, 905, 650, 350, **LENSES[request.param])


def test_a_point_to_the_right_and_below_lands_right_and_below():
    assert Camera(640, 480, 500, 400, 320, 240).project(np.array([1.0, 0.5, 10.0])).tolist() == [370, 260]


def test_the_field_of_view_is_horizontal():
    assert Camera.from_fov(1000, 200, 90).fx == pytest.approx(500)


def test_rays_invert_projection(lens_camera):
    pixels = np.random.default_rng(0).uniform((0, 0), (1279, 719), (200, 2))
    np.testing.assert_allclose(lens_camera.project(7 * lens_camera.rays(pixels)), pixels, atol=0.01)


def test_a_scaled_image_keeps_its_rays_and_another_shape_is_refused():
    camera = Camera(1920, 1200, 1000, 1000, 959.5, 599.5)
    assert camera.for_image(960, 600) == Camera(960, 600, 500, 500, 479.5, 299.5)
    with pytest.raises(Traffic3DError, match=r"image is 1280x720 but front\.yaml is for 1920x1200"):
        camera.for_image(1280, 720, "front.yaml")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fx": 0}, "positive focal"),
        ({"fy": float("nan")}, "positive focal"),
        ({"fx": 4.2, "fy": 4.2}, "in pixels"),
        ({"cx": float("inf")}, "finite"),
        ({"width": 0}, "size"),
        ({"distortion": (0.1, 0.1)}, "coefficients"),
        ({"distortion": (0.1, 0, 0, 0), "distortion_model": "double_sphere"}, "double_sphere"),
        ({"mount_height_m": 165}, "metres"),
    ],
)
def test_an_impossible_camera_is_refused(change, cause):
    with pytest.raises(Traffic3DError, match=cause):
        Camera(**{"width": 640, "height": 480, "fx": 500, "fy": 500, "cx": 320, "cy": 240} | change)


@pytest.mark.parametrize("scale", [1, 3])
def test_a_spot_is_where_the_view_projects_it_and_comes_back(lens_camera, scale):
    source = lens_camera.resized(1280 * scale, 720 * scale)
    view, point = View(source, 540), np.array([0.4, -0.2, 1.0])
    spot = source.project(point)
    y, x = np.ogrid[: source.height, : source.width]
    image = (255 * (np.hypot(x - spot[0], y - spot[1]) < 8 * scale)).astype(np.uint8)

    def centroid(picture):
        return np.average(np.argwhere(picture)[:, ::-1], axis=0, weights=picture[picture > 0])

    resampled = view.resample(image)
    np.testing.assert_allclose(centroid(resampled), view.camera.project(point), atol=0.25)
    np.testing.assert_allclose(centroid(view.to_source(resampled, 0)), spot, atol=0.5 * scale)
    box = view.boxes_to_source(np.tile(view.camera.project(point), (1, 2)))
    np.testing.assert_allclose(box[0], np.tile(spot, 2), atol=0.01)


@pytest.mark.parametrize("size", [(64, 48), (320, 240), (1242, 375), (3840, 2160), (720, 1280)])
@pytest.mark.parametrize("fov", [20, 60, 150])
def test_the_view_of_any_camera_suits_the_network(size, fov):
    seen = View(Camera.from_fov(*size, fov), 540).camera
    assert seen.width % 32 == seen.height % 32 == 0
    assert seen.width * seen.height < 400_000
