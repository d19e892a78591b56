import pytest

from traffic3d_core.datasets.frame import Frame


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)


@pytest.fixture
def frame(shot, camera):
    points = (camera.pixel_rays() * shot.depth_m[..., None].clip(max=999))[shot.depth_m < 80][::7]
    return Frame("street", lambda: shot.rgb, camera, shot.objects, lambda: shot.labels, lambda: points)
