import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import yaml
from rich.progress import Progress

pytest.importorskip("torch")

import timm
import torch

from traffic3d_core import Pipeline, PipelineConfig, Traffic3DError
from traffic3d_core import classes as c
from traffic3d_core.cli.main import main
from traffic3d_core.datasets.frame import Annotations, Frame
from traffic3d_core.models.model import load_model
from traffic3d_core.runtime import layout
from traffic3d_core.runtime.manifest import SHIPPED_MODEL, read_manifest
from traffic3d_core.training import teacher, trainer
from traffic3d_core.training.crops import make_crop
from traffic3d_core.training.examples import headings_file, load_example, teacher_files
from traffic3d_core.training.heading_teacher import HeadingTeacher
from traffic3d_core.training.recipe import read_recipe

CPU, QUIET = torch.device("cpu"), Progress(disable=True)
CONFIG = Path(__file__).parents[2] / "config"


def tiny_recipe(folder, **changes):
    phases = {name: {"steps": 2, "batch": 2, "rate": "1e-5"} for name in ("segmentation", "edges", "graph", "joint")}
    sources = [{"name": "simulation", "layout": "simulation", "frames": 2, "terms": "ours"}]
    recipe = {"pretrained": False, "crop": [128, 96], "virtual_graphs": 8, "phases": phases, "sources": sources}
    (folder / "tiny.yaml").write_text(yaml.safe_dump(recipe | changes))
    return folder / "tiny.yaml"


@pytest.fixture
def frame(shot, camera):
    points = (camera.pixel_rays() * shot.depth_m[..., None].clip(max=999))[shot.depth_m < 80][::7]
    return Frame("street", lambda: shot.rgb, camera, shot.objects, lambda: shot.labels, lambda: points)


def test_training_from_the_shipped_weights_writes_a_model_that_runs(tmp_path, shot, camera, scene):
    main(["train", str(tiny_recipe(tmp_path)), "--out", str(tmp_path / "model"), "--start-from", str(SHIPPED_MODEL)])
    tuned = Pipeline(PipelineConfig(model=tmp_path / "model"))(shot.rgb, camera)
    assert 0.7 < (tuned.labels == scene.labels).mean() < 1
    assert {"kitti", "simulation"} < {data.name for data in read_manifest(tmp_path / "model").training_data}
    assert list((tmp_path / "model/tensorboard").iterdir())
    assert str(Path(trainer.__file__).parents[1]).encode() not in (tmp_path / "model/graph.onnx").read_bytes()


def test_the_paper_configuration_trains_and_runs(tmp_path, shot, camera):
    recipe = tiny_recipe(
        tmp_path, architecture={"configuration": "paper", "width": 4, "edges": "canny", "graph": "sage"}
    )
    main(["train", str(recipe), "--out", str(tmp_path / "model")])
    scene = Pipeline(PipelineConfig(model=tmp_path / "model"))(shot.rgb, camera)
    assert not scene.is_metric
    assert scene.cloud.features.shape == (512 * len(scene.nodes), 64)


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_CHECKPOINT_EVERY", 1)
    recipe = read_recipe(tiny_recipe(tmp_path, architecture={"graph": "gatv2"}))
    unbroken = trainer.Trainer(recipe, None, tmp_path / "a", CPU)
    before = {name: value.clone() for name, value in unbroken.model.state_dict().items()}
    assert len(list(unbroken.steps(QUIET))) == 8
    assert list(islice(trainer.Trainer(recipe, None, tmp_path / "b", CPU).steps(QUIET), 3))[-1] == (1, 1)
    resumed = trainer.Trainer(recipe, None, tmp_path / "b", CPU)
    assert len(list(resumed.steps(QUIET))) == 5
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=1e-7)
    for name in ("image.body.classifier.weight", "image.boundary_head.1.weight", "graph.head.4.weight"):
        assert not torch.equal(before[name], resumed.model.state_dict()[name])
    with pytest.raises(Traffic3DError, match="another recipe"):
        trainer.Trainer(read_recipe(tiny_recipe(tmp_path, seed=1)), None, tmp_path / "b", CPU)


def flat(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def test_two_processes_end_where_one_does_with_two_batches_a_step(tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # as torchrun does; the order of a sum depends on it
    phase = {"steps": 2, "batch": 2, "batches": 2, "rate": 1e-3}
    # The last phase reads batch-norm statistics, which each process gathers from its own batches.
    phases = {"segmentation": phase, "edges": phase, "graph": phase, "joint": phase | {"rate": 1e-6}}
    recipe = tiny_recipe(tmp_path, architecture={"configuration": "paper", "width": 4}, phases=phases, bf16=False)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = ["-m", "traffic3d_core", "train", recipe, "--out", tmp_path / "two", "--device", "cpu"]
    subprocess.run([*torchrun, *command], check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    one = trainer.Trainer(read_recipe(recipe), None, tmp_path / "one", CPU)
    start = flat(one.model.image)
    list(one.steps(QUIET))
    ours, theirs = (flat(model.image) - start for model in (one.model, load_model(tmp_path / "two")))
    assert torch.cosine_similarity(ours, theirs, dim=0) > 0.999


def test_a_finished_model_is_never_trained_over(tmp_path):
    with pytest.raises(Traffic3DError, match="already holds a model"):
        trainer.Trainer(read_recipe(tiny_recipe(tmp_path)), None, SHIPPED_MODEL, CPU)


def test_recipes_parse_and_a_misspelt_key_is_named(tmp_path):
    recipes = {path.stem: read_recipe(path) for path in CONFIG.glob("train_*.yaml")}
    assert recipes["train_default"].architecture == read_manifest(SHIPPED_MODEL).architecture
    assert {source.split for recipe in recipes.values() for source in recipe.sources} == {"train", "train_labels_only"}
    with pytest.raises(Traffic3DError, match="unknown field `sead`"):
        read_recipe(tiny_recipe(tmp_path, sead=1))


@pytest.mark.parametrize("seed", range(8))
def test_a_crops_targets_follow_its_zoom_shift_and_mirror(tmp_path, frame, seed):
    crop = make_crop(
        load_example(frame, 540, None), read_recipe(tiny_recipe(tmp_path, crop=[640, 384])), np.random.default_rng(seed)
    )
    fx, _, cx, cy = crop["intrinsics"]
    row, column = np.nonzero((crop["labels"] == c.ROAD) & np.isfinite(crop["measured_depth"]))
    assert np.median(np.exp(crop["measured_depth"][row, column]) * (4 * row + 1.5 - cy)) == pytest.approx(1.6, rel=0.04)
    objects = crop["objects"]
    row, column = np.nonzero((objects[..., layout.HEAT] == 1) & (objects[..., layout.CLASS.start] == c.CAR - c.PERSON))
    cos, sin = objects[row, column, layout.HEADING].T[:2]
    yaw = np.arctan2(sin, cos) - np.arctan((8 * column + 3.5 - cx) / fx)
    assert np.abs(np.sin(yaw)).max() < 0.15  # every car points along the street
    assert np.median(crop["labels"][2 * row, 2 * column]) == c.CAR


@pytest.fixture
def small_encoder(monkeypatch):
    """In place of the pretrained one, which would need a download."""
    small = partial(timm.create_model, "vit_tiny_patch16_224", pretrained=False, depth=4, dynamic_img_size=True)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: small())
    torch.manual_seed(0)


def test_the_heading_teacher_gives_back_the_headings_that_it_was_fitted_on(small_encoder, frame, shot, tmp_path):
    flat = Annotations.from_boxes(shot.objects.label, shot.objects.box_2d)
    headings = HeadingTeacher("small", CPU, [frame])(shot.rgb, replace(flat, occlusion=shot.objects.occlusion))
    np.save(headings_file(tmp_path, frame), headings)
    forward = load_example(replace(frame, objects=flat), 540, tmp_path).objects.rotation[:, :, 0]
    known = np.isfinite(headings)
    assert known.sum() >= 3
    assert not known[shot.objects.label == c.PERSON].any()
    assert np.median((forward * shot.objects.rotation[:, :, 0]).sum(axis=1)[known]) > 0.95


def test_the_dense_teacher_learns_labels_and_depth(small_encoder, monkeypatch, frame, shot):
    monkeypatch.setattr(teacher, "_PATCHES", 200)
    dense = teacher.DenseTeacher("small", CPU)
    dense.fit([frame], 100, np.random.default_rng(0), lambda: None)
    labels, log_pixel_m = dense(frame)
    assert (labels == shot.labels[::2, ::2]).mean() > 0.6
    assert np.median(np.abs(log_pixel_m - np.log(shot.depth_m[::2, ::2] / 540))) < 0.25


def test_teachers_fill_an_unlabelled_frame_and_its_cars_give_the_scale(tmp_path, frame, shot):
    bare = replace(frame, camera=None, objects=None, labels=None, points=None)
    dense_file, boxes_file = teacher_files(tmp_path, bare)
    true = np.log(shot.depth_m.clip(max=200) / 540)[::2, ::2]
    np.savez(dense_file, labels=shot.labels[::2, ::2], log_pixel_m=true + 1)
    cars = shot.objects[(shot.objects.label == c.CAR) & (shot.objects.occlusion == 0)]
    in_the_sky = [c.CAR, 0.99, 400, 0, 430, 20]
    np.save(boxes_file, [*([c.CAR, 0.95, *box] for box in cars.box_2d), in_the_sky])
    example = load_example(bare, 700, tmp_path)
    assert example.objects.label.tolist() == [c.UNLABELLED] + [c.CAR] * len(cars)
    assert example.is_to_scale
    assert np.nanmedian(np.abs(example.log_pixel_m - true)) < 0.15


def test_a_riders_box_takes_in_the_bicycle():
    objects = Annotations.from_boxes(
        [c.RIDER, c.BICYCLE, c.BICYCLE], [[10, 0, 20, 30], [5, 15, 30, 40], [50, 15, 75, 40]]
    )
    assert objects.box_2d.tolist() == [[5, 0, 30, 40], [50, 15, 75, 40]]
