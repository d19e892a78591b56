import numpy as np
import pytest

from traffic3d_core import Camera
from traffic3d_core.perception.preprocess import calibrated_rows, five_channels, paper_rows


@pytest.mark.parametrize("method", ["sobel", "canny"])
def test_five_channels_are_colour_row_and_edges(method):
    rgb = np.zeros((32, 32, 3), np.uint8)
    rgb[:, 16:] = 255, 204, 51
    channels = five_channels(rgb, paper_rows(Camera.from_fov(32, 32, 60)), method)
    np.testing.assert_allclose(channels[:4, 8, 20], [1, 0.8, 0.2, 0.25], rtol=1e-6)
    np.testing.assert_allclose(channels[4, :, 15:17], 1, atol=0.01)
    assert channels[4, :, :10].max() < 0.05


def test_the_row_of_a_ray_does_not_depend_on_the_framing():
    tall, short = Camera(640, 480, 540, 540, 320, 240), Camera(640, 200, 540, 540, 320, 40)
    assert calibrated_rows(tall)[240] == 0.5
    assert calibrated_rows(tall)[300] == calibrated_rows(short)[100]
