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
from msgspec import structs

from traffic3d_core import Pipeline, PipelineConfig, Traffic3DError
from traffic3d_core import classes as c
from traffic3d_core.cli.main import main
from traffic3d_core.datasets.frame import Annotations, Frame
from traffic3d_core.inference.manifest import SHIPPED_MODEL, read_manifest
from traffic3d_core.inference.torch_model import load_model
from traffic3d_core.models import layout
from traffic3d_core.training import mix, trainer
from traffic3d_core.training.augmentation.cut_outs import Canvas, CutOut, CutOuts, as_arrays
from traffic3d_core.training.crops import make_crop
from traffic3d_core.training.examples import headings_file, load_example, teacher_files
from traffic3d_core.training.recipe import read_recipe
from traffic3d_core.training.teachers import teacher, teaching
from traffic3d_core.training.teachers.heading_teacher import HeadingTeacher

CPU, QUIET = torch.device("cpu"), Progress(disable=True)
CONFIG = Path(__file__).parents[2] / "config"


def tiny_recipe(folder, **changes):
    phases = {name: {"steps": 2, "batch": 2, "rate": "1e-5"} for name in ("segmentation", "edges", "graph", "joint")}
    sources = [{"name": "simulation", "layout": "simulation", "frames": 2, "terms": "ours"}]
    one_exit = {"exits": [{"name": "balanced", "blocks": 3, "focal_px": 576, "vertices": 828}]}
    recipe = {
        "architecture": one_exit,
        "pretrained": False,
        "crop": [128, 96],
        "virtual_graphs": 8,
        "int8_crops": 4,
        "phases": phases,
        "sources": sources,
    }
    (folder / "tiny.yaml").write_text(yaml.safe_dump(recipe | changes))
    return folder / "tiny.yaml"


@pytest.fixture
def frame(shot, camera):
    points = (camera.pixel_rays() * shot.depth_m[..., None].clip(max=999))[shot.depth_m < 80][::7]
    return Frame("street", lambda: shot.rgb, camera, shot.objects, lambda: shot.labels, lambda: points)


def test_training_from_the_shipped_weights_writes_a_model_that_runs(tmp_path, shot, camera, scene):
    main(["train", str(tiny_recipe(tmp_path)), "--out", str(tmp_path / "model"), "--start-from", str(SHIPPED_MODEL)])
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


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_CHECKPOINT_EVERY", 1)
    recipe = read_recipe(tiny_recipe(tmp_path, architecture={"graph": "gatv2"}, crop=[320, 256]))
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
    recipes = {path.stem: read_recipe(path) for path in CONFIG.glob("train_*.yaml") if "wireframes" not in path.stem}
    assert recipes["train_default"].architecture == read_manifest(SHIPPED_MODEL).architecture
    assert {source.split for recipe in recipes.values() for source in recipe.sources} == {"train", "train_labels_only"}
    with pytest.raises(Traffic3DError, match="unknown field `sead`"):
        read_recipe(tiny_recipe(tmp_path, sead=1))


@pytest.mark.parametrize("seed", range(8))
def test_a_crops_targets_follow_its_zoom_shift_and_mirror(tmp_path, frame, seed):
    crop = make_crop(
        load_example(frame, 540, None),
        read_recipe(tiny_recipe(tmp_path, crop=[640, 384])),
        CutOuts(),
        np.random.default_rng(seed),
    )
    fx, fy, cx, cy = crop["intrinsics"]
    box, keypoints, (x, y, z) = crop["vehicle_box"], crop["vehicle_keypoints"], crop["vehicle_center"].T
    middles = (keypoints[:, :, :2].min(axis=1) + keypoints[:, :, :2].max(axis=1)) / 2
    np.testing.assert_allclose(middles[z > 15], np.column_stack([cx + fx * x / z, cy + fy * y / z])[z > 15], atol=25)
    goes_away = np.cos(crop["vehicle_yaw"]) > 0
    assert ((keypoints[:, 25, 0] < keypoints[:, 32, 0]) == goes_away)[z > 8].all()  # its left tail lamp is on our left
    assert not keypoints[goes_away, 58:62, 2].any()
    assert (box[:, 2:] > box[:, :2]).all()
    row, column = np.nonzero((crop["labels"] == c.ROAD) & np.isfinite(crop["measured_depth"]))
    assert np.median(np.exp(crop["measured_depth"][row, column]) * (4 * row + 1.5 - cy)) == pytest.approx(1.6, rel=0.12)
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
    (fitted := HeadingTeacher("small", CPU)).fit([frame])
    headings = fitted(shot.rgb, replace(flat, occlusion=shot.objects.occlusion))
    np.save(headings_file(tmp_path, frame), headings)
    forward = load_example(replace(frame, objects=flat), 540, tmp_path).objects.rotation[:, :, 0]
    known = np.isfinite(headings[:, 0])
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
    assert np.nanmedian(np.abs(example.log_pixel_m - true)) < 0.2  # from 1; these cars are not of average height


def test_a_riders_box_takes_in_the_bicycle():
    objects = Annotations.from_boxes(
        [c.RIDER, c.BICYCLE, c.BICYCLE], [[10, 0, 20, 30], [5, 15, 30, 40], [50, 15, 75, 40]]
    )
    assert objects.box_2d.tolist() == [[5, 0, 30, 40], [50, 15, 75, 40]]


def test_dyprsi_at_its_papers_size_builds_and_trains(tmp_path):
    paper = read_recipe(CONFIG / "train_dyprsi.yaml").architecture
    assert [(e.blocks, e.vertices, e.keypoints) for e in paper.points.values()] == [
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
    phase = {"steps": 1, "batch": 2, "rate": 1e-3, "frozen": ["encoder.blocks.0"], "exits_in_turn": True}
    phases = {name: {"rate": 1e-3} for name in ("segmentation", "graph", "joint")} | {"edges": phase}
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


def test_a_pasted_person_stands_on_the_ground_to_scale_with_its_labels(tmp_path, shot, camera):
    np.savez(
        tmp_path / "a.npz",
        **as_arrays([CutOut(np.full((60, 20, 4), 255, np.uint8), c.PERSON, np.nan, np.full(3, np.nan))]),
    )
    labels, none = (
        np.where(c.IS_GROUND[shot.labels], c.ROAD, c.SKY).astype(np.uint8)[2::4, 2::4],
        Annotations.from_boxes([], []),
    )
    depth = np.log(shot.depth_m[2::4, 2::4] / camera.fy)
    canvas, rng, objects = (
        Canvas(camera, 0 * shot.rgb, labels, depth, np.nan * depth, True),
        np.random.default_rng(1),
        none,
    )
    while not len(objects):
        objects = CutOuts([tmp_path / "a.npz"]).paste(canvas, none, rng)
    _, top, _, foot = objects.box_2d.T
    np.testing.assert_allclose((foot - top) / (foot - camera.cy) * 1.6, 1.75, rtol=0.06)
    assert (canvas.rgb[2::4, 2::4][labels == c.PERSON] > 0).all()
    assert np.isin(labels, (c.PERSON, c.POLE)).tolist() == np.isfinite(canvas.taught).tolist()  # a decoy is a pole


def test_one_command_adapts_the_shipped_model_to_a_bag(tmp_path, drive_bag, monkeypatch):
    """The teachers' encoders would need a download, so stand-ins take what the shipped model keeps of their fitting."""
    small = partial(timm.create_model, "vit_base_patch14_dinov2", pretrained=False, depth=4, dynamic_img_size=True)
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **more: small() if "dinov2" in name else create(name, **more)
    )
    monkeypatch.setattr(teacher, "_PATCHES", 60)
    monkeypatch.setattr(teaching, "BoxTeacher", lambda *_: lambda rgb: np.array([[c.CAR, 0.9, 400, 230, 500, 300]]))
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


def test_ablate_runs_every_study_and_resumes(tmp_path, refusal):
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
    start, model = load_model(SHIPPED_MODEL), load_model(SHIPPED_MODEL)
    for parameter in model.parameters():
        parameter.data += 1
    model.blend(start, 0.25)
    np.testing.assert_allclose((flat(model.image) - flat(start.image)).detach(), 0.75, atol=1e-5)
    np.testing.assert_allclose((flat(model.graph) - flat(start.graph)).detach(), 1, atol=1e-5)


def test_a_truck_that_the_teacher_takes_for_a_van_is_a_car(tmp_path, frame, shot):
    trucks = Annotations.from_boxes([c.TRUCK] * 3, [[x, 150, x + 60, 210] for x in (0, 100, 200)])
    frame = replace(frame, objects=trucks, points=None)
    np.save(headings_file(tmp_path, frame), [[0, 0.05], [0, 0.7], [np.nan, np.nan]])
    assert load_example(frame, 700, tmp_path).objects.label.tolist() == [c.CAR, c.TRUCK, c.TRUCK]


def test_the_headings_that_an_earlier_release_left_are_not_misread(tmp_path, frame):
    trucks = Annotations.from_boxes([c.TRUCK] * 2, [[x, 150, x + 60, 210] for x in (0, 100)])
    np.save(tmp_path / "street.headings.npy", [1.0, 0.1])
    example = load_example(replace(frame, objects=trucks, points=None), 700, tmp_path)
    assert example.objects.label.tolist() == [c.TRUCK, c.TRUCK]


def test_rare_road_users_are_sought_out_among_the_frames(tmp_path, frame, monkeypatch):
    def showing(label):
        return replace(frame, objects=Annotations.from_boxes([label], [[700, 150, 740, 210]]), points=None)

    monkeypatch.setattr(mix, "_frames", lambda *_: [showing(c.TRAIN), *(showing(c.CAR) for _ in range(30))])
    sources = [{"name": "mine", "layout": "kitti", "terms": "ours"}]
    recipe = read_recipe(tiny_recipe(tmp_path, sources=sources, rare_share=0.5))
    classes = mix.Mix(recipe, None, tmp_path).batch(60, np.random.default_rng(0))["objects"][..., layout.CLASS.start]
    assert 20 <= (classes == c.TRAIN - c.OBJECTS[0]).flatten(1).any(dim=1).sum() <= 40
