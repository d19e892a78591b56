import pytest

from traffic3d_core.datasets.frame import Frame


@pytest.fixture
def frame(shot, camera):
    points = (camera.pixel_rays() * shot.depth_m[..., None].clip(max=999))[shot.depth_m < 80][::7]
    return Frame("street", lambda: shot.rgb, camera, shot.objects, lambda: shot.labels, lambda: points)
