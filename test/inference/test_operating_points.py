import json
import shutil
from dataclasses import replace
from itertools import count, pairwise

import numpy as np
import pytest

from traffic3d_core import Pipeline, PipelineConfig, Traffic3DError
from traffic3d_core import pipeline as pipeline_module
from traffic3d_core.cli.main import main
from traffic3d_core.evaluation.objects import GROUPS, Matching
from traffic3d_core.inference.governor import Governor
from traffic3d_core.inference.manifest import SHIPPED_MODEL, read_manifest

COSTS = {"fast": 1.0, "balanced": 2.0, "accurate": 4.0}


def drive(load, seconds, costs=COSTS):
    """The operating point of each frame at 20 Hz, where `load(t)` is the share of the budget that `fast` needs."""
    governor, points = Governor(COSTS), []
    for now_s in np.arange(0, seconds, 0.05):
        points.append(governor.operating_point)
        governor.record(governor.operating_point, load(now_s) * costs[governor.operating_point], now_s)
    return points


def switches(points):
    return [after for before, after in pairwise(points) if before != after]


def test_auto_follows_the_load_down_at_once_and_up_after_a_wait():
    points = drive(lambda t: 0.8 if 10 < t < 40 else 0.15, 60)
    assert switches(points) == ["accurate", "balanced", "fast", "balanced", "accurate"]
    assert (points[20 * 11], points[20 * 41]) == ("fast", "fast")


def test_auto_passes_over_hiccups_and_noise():
    rng = np.random.default_rng(0)
    assert switches(drive(lambda t: 5.0 if rng.random() < 0.03 else 0.35 * rng.uniform(0.8, 1.2), 300)) == []


def test_auto_does_not_flap_when_the_next_exit_costs_more_than_expected():
    points = drive(lambda t: 0.2, 600, COSTS | {"accurate": 6.0})
    assert switches(points).count("accurate") <= 8
    assert points.count("accurate") < 0.01 * len(points)


def test_the_pipeline_obeys_its_budget_by_the_clock(monkeypatch, shot, camera):
    ticks = count(0, 0.02)  # each reading is 20 ms after the last
    monkeypatch.setattr(pipeline_module, "time", type("Scripted", (), {"monotonic": lambda: next(ticks)}))
    pipeline = Pipeline(PipelineConfig("auto", latency_budget_ms=30, device="cpu"))
    assert [pipeline(shot.rgb, camera).operating_point for _ in range(8)] == ["balanced"] * 7 + ["fast"]


def test_each_operating_point_gives_the_whole_scene_and_can_be_changed_to(shot, camera, scene):
    pipeline = Pipeline(PipelineConfig(device="cpu"))
    for point in ("fast", "accurate", "balanced"):
        pipeline.configure(replace(pipeline.config, operating_point=point))
        found = pipeline(shot.rgb, camera)
        cars = Matching(found.primitives, shot.objects, GROUPS["car"])
        assert found.operating_point == point
        assert cars.found >= 0.6 * cars.wanted
        assert np.median(cars.heading_errors_deg) < 20
        assert (found.labels == shot.labels).mean() > 0.85
        assert min(len(found.cloud), found.ground.height, len(found.edges)) > 0
    assert found.to_dict() == scene.to_dict()
    with pytest.raises(Traffic3DError, match="threads cannot change"):
        pipeline.configure(replace(pipeline.config, threads=7))


@pytest.fixture(scope="module")
def format_1_model(tmp_path_factory):
    """The shipped `balanced`, in floats, and laid out as format 1 had its one exit."""
    pytest.importorskip("torch")
    main(["export", "--out", str(folder := tmp_path_factory.mktemp("old"))])
    shutil.copy(folder / "balanced.onnx", folder / "image.onnx")
    manifest = json.loads((SHIPPED_MODEL / "model.json").read_text())
    del manifest["quantised"]
    (folder / "2.json").write_text(json.dumps(manifest | {"format_version": 2}))
    balanced = next(each for each in manifest["architecture"].pop("exits") if each["name"] == "balanced")
    manifest["architecture"] |= {"blocks": balanced["blocks"], "focal_px": balanced["focal_px"]}
    (folder / "model.json").write_text(json.dumps(manifest | {"format_version": 1}))
    return folder


def test_formats_1_and_2_run_and_say_what_they_lack(format_1_model, shot, camera, scene, tmp_path):
    format_2_model = shutil.copytree(format_1_model, tmp_path / "2")
    (format_2_model / "2.json").replace(format_2_model / "model.json")
    second = Pipeline(PipelineConfig(model=format_2_model, device="cpu"))(shot.rgb, camera)
    assert (second.labels == scene.labels).mean() > 0.98
    config = PipelineConfig(model=format_1_model, device="cpu")
    for point in ("balanced", "auto"):
        assert Pipeline(replace(config, operating_point=point))(shot.rgb, camera).to_dict() == second.to_dict()
    for changes, cause in (({"operating_point": "fast"}, "only balanced"), ({"meshes": True}, "no vehicle head")):
        with pytest.raises(Traffic3DError, match=cause):
            Pipeline(replace(config, **changes))


def test_format_1_weights_and_recipes_load_in_torch(format_1_model):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    from traffic3d_core.inference.torch_model import Model, load_model
    from traffic3d_core.training.recipe import read_recipe

    architecture, shipped = read_manifest(format_1_model).architecture, load_file(SHIPPED_MODEL / "weights.safetensors")
    names = [name for name in Model(architecture).state_dict() if "visibility" not in name]
    old = {name.replace("exits.balanced.", ""): shipped[name] for name in names}
    for layer, outputs in (("classifier", 20), ("depth_head.fine.1", 1)):  # it had no obstacles, and no depth error
        old |= {name: old[name][:outputs] for name in (f"image.body.{layer}.weight", f"image.body.{layer}.bias")}
    assert "image.body.classifier.weight" in old
    save_file(old, format_1_model / "weights.safetensors")
    body = load_model(format_1_model).image.body
    assert torch.equal(body.exits["balanced"].classifier.weight[:20], old["image.body.classifier.weight"].float())
    outputs = body(torch.rand(1, 5, 64, 64), ["balanced"])["balanced"]
    assert (outputs["logits"].argmax(dim=1) < 20).all()
    assert (outputs["visibility"].argmax(dim=1) == 0).all()
    text = (SHIPPED_MODEL.parents[1] / "config/train_simulated.yaml").read_text()
    (format_1_model / "old.yaml").write_text(text + "architecture: {blocks: 2, focal_px: 500}\n")
    (point,) = read_recipe(format_1_model / "old.yaml").architecture.exits
    assert (point.name, point.blocks, point.focal_px) == ("balanced", 2, 500)
