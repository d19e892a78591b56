"""The CUDA path. All of it but the GPU itself runs here on the CPU."""

import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from traffic3d_core import Camera, Pipeline, PipelineConfig, Traffic3DError
from traffic3d_core.cli.main import main
from traffic3d_core.geometry.view import View
from traffic3d_core.inference import devices, torch_network
from traffic3d_core.inference.manifest import SHIPPED_MODEL
from traffic3d_core.inference.networks import OnnxNetwork, onnx_networks
from traffic3d_core.inference.torch_model import load_model
from traffic3d_core.models import input_stage
from traffic3d_core.perception.preprocess import calibrated_rows, five_channels

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def assert_same_scene(ours, theirs):
    """Within the tolerance that docs/speed.md states."""
    for center in theirs.primitives.center[:3]:
        assert np.linalg.norm(ours.primitives.center - center, axis=1).min() < 0.05 * np.linalg.norm(center)
    assert (ours.labels == theirs.labels).mean() > 0.98
    assert ours.ground.height == pytest.approx(theirs.ground.height, rel=0.07)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("lens", "edges"),
    [
        (Camera.from_fov(832, 384, 75), "sobel"),
        (Camera.from_fov(2561, 1183, 75), "canny"),
        (Camera(1664, 768, 1200, 1200, 820, 380, (-0.2, 0.05, 0, 0, 0)), "sobel"),
        (Camera(832, 384, 400, 400, 410, 190, (0.02, 0, 0, 0), "equidistant"), "none"),
    ],
)
def test_stage_1_is_the_same_in_torch(shot, lens, edges, device):
    rgb, view = cv2.resize(shot.rgb, (lens.width, lens.height)), View(lens, 576)
    rows, grid = calibrated_rows(view.camera), input_stage.sampling_grid(view)
    image = input_stage.resampled(torch.tensor(rgb, device=device), view, None if grid is None else grid.to(device))
    ours = input_stage.five_channels(image, input_stage.greyed(image), torch.tensor(rows, device=device).float(), edges)
    error = np.abs(ours[0].cpu().numpy() - five_channels(view.resample(rgb), rows, edges))
    assert error.mean(axis=(1, 2)).max() < 1 / 255
    assert error.max() < 0.1


@pytest.mark.parametrize("device", DEVICES)
def test_half_precision_passes_the_check_and_gives_the_cpus_scenes(shot, camera, device):
    networks = devices.accelerated(onnx_networks(SHIPPED_MODEL, 0), SHIPPED_MODEL, device)
    reversed_in_memory = shot.rgb[..., ::-1].copy()[..., ::-1]
    for point in ("fast", "balanced", "accurate"):
        config = PipelineConfig(point, device="cpu", meshes=True)
        ours, theirs = Pipeline(config, networks)(reversed_in_memory, camera), Pipeline(config)(shot.rgb, camera)
        assert_same_scene(ours, theirs)
        np.testing.assert_allclose(ours.meshes.shape.mean(axis=0), theirs.meshes.shape.mean(axis=0), atol=0.07)
    assert not Pipeline(PipelineConfig("fast"), networks)(np.zeros_like(shot.rgb), camera).nodes


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_is_the_default():
    assert "CUDA" in Pipeline().networks.backend


@pytest.mark.parametrize("fault", ["install the `gpu` extra", "out of memory", "disagrees with"])
def test_a_gpu_that_fails_or_disagrees_is_passed_over_with_the_reason(monkeypatch, caplog, fault):
    def faulty(model, device, dtype, real=torch_network.torch_networks):
        if fault == "out of memory":
            raise RuntimeError("CUDA out of memory")
        model.image.body.exits["balanced"].classifier.weight.data *= -1
        return real(model, "cpu")

    monkeypatch.setattr(devices, "has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(torch_network, "torch_networks", faulty)
    if "extra" in fault:
        monkeypatch.setitem(sys.modules, "traffic3d_core.inference.torch_network", None)
    assert "CPU" in Pipeline().networks.backend
    assert fault in caplog.text
    with pytest.raises(Traffic3DError, match=fault):
        Pipeline(PipelineConfig(device="cuda"))


@pytest.mark.parametrize(("point", "size"), [("fast", "--size 640 288"), ("accurate", "")])
def test_the_export_is_standard_float_onnx_of_the_same_network(tmp_path, shot, camera, refusal, point, size):
    onnx = pytest.importorskip("onnx")
    main(["export", "--out", str(tmp_path), "--operating-point", point, *size.split()])
    assert {path.name for path in tmp_path.iterdir()} == {f"{point}.onnx", f"{point}_vehicles.onnx", "graph.onnx"}
    assert {node.domain for path in tmp_path.iterdir() for node in onnx.load(path).graph.node} == {""}
    network, config = OnnxNetwork(tmp_path / f"{point}.onnx", 0), PipelineConfig(point, device="cpu", meshes=True)
    exported = replace(onnx_networks(SHIPPED_MODEL, 0), image=lambda _: network, takes="channels")
    in_torch = replace(torch_network.torch_networks(load_model(SHIPPED_MODEL), "cpu"), tuning=exported.tuning)
    ours, theirs = (Pipeline(config, networks)(shot.rgb, camera) for networks in (exported, in_torch))
    assert (
        np.linalg.norm(ours.primitives.center[:, None] - theirs.primitives.center[:3], axis=2).min(axis=0).max() < 0.1
    )
    assert (ours.labels == theirs.labels).mean() > 0.995
    np.testing.assert_allclose(ours.meshes.shape.mean(axis=0), theirs.meshes.shape.mean(axis=0), atol=0.02)
    assert "--overwrite" in refusal(f"export --out {tmp_path}")
    assert "model folder" in refusal(f"export --out {SHIPPED_MODEL} --overwrite")
    assert "multiple of 32" in refusal(f"export --out {tmp_path} --size 100 100")
