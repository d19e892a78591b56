import os
import subprocess
import sys
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import yaml
from rich.progress import Progress

pytest.importorskip("torch")

import timm
import torch
from msgspec import structs

from traffic3d_core import Pipeline, PipelineConfig, Traffic3DError
from traffic3d_core import classes as c
from traffic3d_core.cli.main import main
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.inference.manifest import SHIPPED_MODEL, read_manifest
from traffic3d_core.inference.torch_model import load_model
from traffic3d_core.training import dataset, precision, trainer
from traffic3d_core.training.recipe import read_recipe
from traffic3d_core.training.supervision.object_targets import CLASS
from traffic3d_core.training.teachers import dense_teacher, teaching
from traffic3d_core.training.workers import echoed

CPU, QUIET = torch.device("cpu"), Progress(disable=True)
CONFIG = Path(__file__).parents[2] / "config"


def tiny_recipe(folder, **changes):
    phases = {name: {"steps": 2, "batch": 2, "lr": "1e-5"} for name in ("segmentation", "edges", "graph", "joint")}
    sources = [{"name": "simulation", "layout": "simulation", "frames": 2, "terms": "ours"}]
    one_exit = {"exits": [{"name": "balanced", "blocks": 3, "focal_px": 576, "vertices": 828}]}
    recipe = {
        "architecture": one_exit,
        "pretrained": False,
        "crop": [128, 96],
        "virtual_graphs": 8,
        "int8_crops": 0,
        "phases": phases,
        "sources": sources,
    }
    (folder / "tiny.yaml").write_text(yaml.safe_dump(recipe | changes))
    return folder / "tiny.yaml"


def test_training_from_the_shipped_weights_writes_a_model_that_runs(tmp_path, shot, camera, scene):
    recipe = tiny_recipe(tmp_path, crop=[544, 288], int8_crops=8)  # tiny crops would spoil the batch statistics
    main(["train", str(recipe), "--out", str(tmp_path / "model"), "--start-from", str(SHIPPED_MODEL)])
    tuned = Pipeline(PipelineConfig(model=tmp_path / "model", meshes=True))(shot.rgb, camera)
    assert len(tuned.meshes)
    assert 0.7 < (tuned.labels == scene.labels).mean() < 1
    assert {"kitti", "simulation"} < {data.name for data in read_manifest(tmp_path / "model").training_data}
    assert read_manifest(tmp_path / "model").quantised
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


@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch, optimiser):
    monkeypatch.setattr(trainer, "_CHECKPOINT_S", 0)
    recipe = read_recipe(tiny_recipe(tmp_path, architecture={"graph": "gatv2"}, crop=[320, 256], optimiser=optimiser))
    unbroken = trainer.Trainer(recipe, None, tmp_path / "a", CPU)
    before = {name: value.clone() for name, value in unbroken.model.state_dict().items()}
    assert len(list(unbroken.steps(QUIET))) == 8
    assert list(islice(trainer.Trainer(recipe, None, tmp_path / "b", CPU).steps(QUIET), 3))[-1] == (1, 1)
    resumed = trainer.Trainer(recipe, None, tmp_path / "b", CPU)
    assert len(list(resumed.steps(QUIET))) == 5
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=1e-7)
    for name in (
        "image.body.exits.fast.classifier.weight",
        "image.body.blocks.4.fine.1.weight",
        "vehicles.accurate.pose.weight",
        "image.boundary_head.1.weight",
        "graph.head.4.weight",
    ):
        assert not torch.equal(before[name], resumed.model.state_dict()[name])
    with pytest.raises(Traffic3DError, match="another recipe"):
        trainer.Trainer(read_recipe(tiny_recipe(tmp_path, seed=1)), None, tmp_path / "b", CPU)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_steps_that_a_gpu_replays_go_where_the_cpus_do(tmp_path):
    phase = {"steps": 9, "batch": 4, "echoes": 2, "lr": 1e-4}
    phases = {"segmentation": phase, "edges": phase, "graph": {"lr": 1e-4}, "joint": {"lr": 1e-4}}
    recipe = read_recipe(tiny_recipe(tmp_path, crop=[320, 256], phases=phases, optimiser="muon", bf16=False))
    changes = []
    for name in ("cpu", "cuda"):
        run = trainer.Trainer(recipe, None, tmp_path / name, torch.device(name), SHIPPED_MODEL)
        start = flat(run.model.image)
        list(run.steps(QUIET))
        changes.append((flat(run.model.image) - start).cpu())
    assert torch.cosine_similarity(*changes, dim=0) > 0.9


def test_an_echoed_batch_comes_again_later():
    numbers = [int(batch["n"]) for batch in echoed(({"n": torch.tensor(n)} for n in range(300)), 2, CPU)]
    assert numbers[::2] == list(range(300))
    assert numbers[201::2] == list(range(200))


def flat(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def test_two_processes_end_where_one_does_with_two_batches_a_step(tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # as torchrun does; the order of a sum depends on it
    phase = {"steps": 2, "batch": 2, "batches": 2, "lr": 1e-3}
    # The last phase reads batch-norm statistics, which each process gathers from its own batches.
    phases = {"segmentation": phase, "edges": phase, "graph": phase, "joint": phase | {"lr": 1e-6}}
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
    recipes = {path.stem: read_recipe(path) for path in CONFIG.glob("train_*.yaml") if "wireframes" not in path.stem}
    assert recipes["train_further"].architecture == read_manifest(SHIPPED_MODEL).architecture
    assert {source.split for recipe in recipes.values() for source in recipe.sources} == {
        "train",
        "train_all",
        "train_labels_only",
    }
    with pytest.raises(Traffic3DError, match="unknown field `sead`"):
        read_recipe(tiny_recipe(tmp_path, sead=1))


def test_a_recipe_with_the_keys_of_0_3_0_reads_the_same(tmp_path):
    phases = {name: {"rate": 0.002, "final_rate_share": 0.1} for name in ("segmentation", "edges", "graph", "joint")}
    sources = [{"name": "a", "layout": "simulation", "terms": "ours"}]
    (tmp_path / "old.yaml").write_text(
        yaml.safe_dump({"phases": phases, "encoder_rate_share": 0.3, "sources": sources})
    )
    recipe = read_recipe(tmp_path / "old.yaml")
    assert (recipe.phases.edges.lr, recipe.phases.edges.final_lr_share, recipe.encoder_lr_share) == (0.002, 0.1, 0.3)
    assert recipe.architecture.neck == "separable"


def test_a_riders_box_takes_in_the_bicycle():
    objects = Annotations.from_boxes(
        [c.RIDER, c.BICYCLE, c.BICYCLE], [[10, 0, 20, 30], [5, 15, 30, 40], [50, 15, 75, 40]]
    )
    assert objects.box_2d.tolist() == [[5, 0, 30, 40], [50, 15, 75, 40]]


def test_dyprsi_at_its_papers_size_builds_and_trains(tmp_path):
    paper = read_recipe(CONFIG / "train_dyprsi.yaml").architecture
    assert [(e.blocks, e.vertices, e.keypoints) for e in paper.exits_by_name.values()] == [
        (3, 488, "coordinates"),
        (5, 828, "coordinates"),
        (7, 1352, "heatmaps"),
    ]
    recipe = structs.replace(read_recipe(tiny_recipe(tmp_path, bf16=False, zoom_range=[0.1, 0.15])), architecture=paper)
    run = trainer.Trainer(recipe, None, tmp_path / "run", CPU)
    before = flat(run.model.image.body.blocks[6])
    assert list(islice(run.steps(QUIET), 1)) == [(0, 1)]
    assert not torch.equal(before, flat(run.model.image.body.blocks[6]))


def test_frozen_parts_stay_and_exits_take_turns(tmp_path):
    phase = {"steps": 1, "batch": 2, "lr": 1e-3, "frozen": ["encoder.blocks.0"], "exits_in_turn": True}
    phases = {name: {"lr": 1e-3} for name in ("segmentation", "graph", "joint")} | {"edges": phase}
    run = trainer.Trainer(
        read_recipe(tiny_recipe(tmp_path, architecture={}, phases=phases, weight_decay=0)), None, tmp_path / "run", CPU
    )
    body = run.model.image.body
    parts = [body.encoder.blocks[0], body.encoder.blocks[1], *body.exits.values()]
    before = list(map(flat, parts))
    list(run.steps(QUIET))
    assert [torch.equal(old, flat(part)) for old, part in zip(before, parts, strict=True)] == [
        True,
        False,
        True,
        False,
        False,
    ]


def test_one_command_adapts_the_shipped_model_to_a_bag(tmp_path, drive_bag, monkeypatch):
    """The teachers' encoders would need a download, so stand-ins take what the shipped model keeps of their fitting."""
    small = partial(timm.create_model, "vit_base_patch14_dinov2", pretrained=False, depth=4, dynamic_img_size=True)
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **more: small() if "dinov2" in name else create(name, **more)
    )
    monkeypatch.setattr(dense_teacher, "_FIRST_PATCHES", 60)
    monkeypatch.setattr(teaching, "BoxTeacher", lambda *_: lambda *_: [np.array([[c.CAR, 0.9, 400, 230, 500, 300]])])
    trained = []
    monkeypatch.setattr(trainer, "save_model", lambda model, manifest, *_: trained.append((model, manifest)))
    main(["train", str(drive_bag), "--out", str(tmp_path), "--frames", "2", "--steps", "2", "--device", "cpu"])
    (model, manifest), shipped = trained[0], load_model(SHIPPED_MODEL)
    assert sorted(path.name for path in (tmp_path / "teacher/recording").glob("*.dense.npz")) == [
        "000000.dense.npz",
        "000002.dense.npz",
    ]
    assert ("recording", 2) in {(data.name, data.frames) for data in manifest.training_data}
    assert torch.equal(flat(model.image.body.encoder), flat(shipped.image.body.encoder))
    assert not torch.equal(flat(model.image.body.exits), flat(shipped.image.body.exits))


def test_ablate_runs_every_study_and_resumes(tmp_path, refusal, monkeypatch):
    monkeypatch.setattr(dataset, "simulated_frame", cache(dataset.simulated_frame))
    command = f"ablate {tiny_recipe(tmp_path)} --out {tmp_path} --steps 1 --seeds 1 --device cpu"
    main(command.split())
    tables = (tmp_path / "ablations.md").read_text()
    for row in (
        "Sobel, λ = 0.4",
        "Canny",
        "no edge",
        "UNet",
        "no graph network",
        "per-node MLP",
        "Hybrid",
        "512 on each",
        "fast, heatmaps",
    ):
        assert row in tables
    assert all(
        column in tables
        for column in ("boundary_iou", "car_median_centre_error_m", "cloud_f_score", "keypoint_median_error")
    )
    main(command.split())
    assert (tmp_path / "ablations.md").read_text() == tables
    assert "other steps" in refusal(command.replace("--steps 1", "--steps 2"))


def test_a_blend_lies_between_the_two_models_and_keeps_the_new_graph_network():
    model = deepcopy(start := load_model(SHIPPED_MODEL))
    for parameter in model.parameters():
        parameter.data += 1
    model.blend(start, 0.25)
    np.testing.assert_allclose((flat(model.image) - flat(start.image)).detach(), 0.75, atol=1e-5)
    np.testing.assert_allclose((flat(model.graph) - flat(start.graph)).detach(), 1, atol=1e-5)


def test_rare_road_users_are_sought_out_among_the_frames(tmp_path, frame, monkeypatch):
    def showing(label):
        return replace(frame, objects=Annotations.from_boxes([label], [[700, 150, 740, 210]]), points=None)

    monkeypatch.setattr(dataset, "_frames", lambda *_: [showing(c.TRAIN), *(showing(c.CAR) for _ in range(30))])
    sources = [{"name": "mine", "layout": "kitti", "terms": "ours"}]
    recipe = read_recipe(tiny_recipe(tmp_path, sources=sources, rare_share=0.5, blinded_share=0))
    classes = dataset.TrainingSet(recipe, None, tmp_path).batch(60, np.random.default_rng(0))["objects"][..., CLASS]
    assert 20 <= (classes == c.TRAIN - c.OBJECTS[0]).flatten(1).any(dim=1).sum() <= 40


def test_muon_needs_no_bf16_where_that_is_slow(monkeypatch):
    def moved(dtype):
        monkeypatch.setattr(precision, "fast_dtype", lambda _: dtype)
        weight = torch.zeros(8, 8, requires_grad=True)
        weight.grad = torch.eye(8) + 0.1
        precision.step_optimiser(torch.optim.Muon([weight], lr=1), CPU)
        return weight.detach()

    rounded, exact = moved(torch.bfloat16), moved(torch.float32)
    assert torch.equal(rounded, rounded.bfloat16().float())
    assert not torch.equal(exact, exact.bfloat16().float())
    assert torch.cosine_similarity(rounded.flatten(), exact.flatten(), dim=0) > 0.98
