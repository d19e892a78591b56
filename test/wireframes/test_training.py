from pathlib import Path

import numpy as np
import pytest
import yaml

pytest.importorskip("torch")

import torch
from msgspec import structs
from rich.progress import Progress

from traffic3d_core import Traffic3DError
from traffic3d_core.cli.main import main
from traffic3d_core.inference.networks import OnnxNetwork
from traffic3d_core.training.recipe import read_as
from traffic3d_core.wireframes import BuildingCloud, Reconstructor, WireframeConfig
from traffic3d_core.wireframes.encoding import encoding
from traffic3d_core.wireframes.evaluation.hss import score
from traffic3d_core.wireframes.manifest import SHIPPED_WIREFRAME_MODEL, read_wireframe_manifest
from traffic3d_core.wireframes.models.model import WireframeModel, load_wireframe_model
from traffic3d_core.wireframes.training import trainer
from traffic3d_core.wireframes.training.losses import matched
from traffic3d_core.wireframes.training.recipe import RoofSource, Schedule, WireframeRecipe

CONFIG, CPU = Path(__file__).parents[2] / "config", torch.device("cpu")
SOURCES = [RoofSource("procedural", "ours", roofs=9)]


@pytest.fixture
def run(monkeypatch):
    """Trains without the export, and gives the weights."""
    monkeypatch.setattr(trainer, "save_wireframe_model", lambda *_: None)

    def run(recipe, out):
        (own := trainer.WireframeTrainer(recipe, None, out, CPU)).run(Progress(disable=True))
        return own.model.state_dict()

    return run


def test_every_vertex_gets_a_slot_and_far_slots_are_null():
    starts = np.array([[0, 0, 0], [0.1, 0, 0], [0.2, 0, 0], [-30, 0, 0]])
    assert matched(starts, np.array([[0, 0, 0], [9, 0, 0]])).tolist() == [0, 0, 1, -1]


def test_training_goes_on_from_the_shipped_weights_and_writes_a_model(tmp_path, scan, gable):
    recipe = {"model": "wireframes", "schedule": {"steps": 2, "batch": 2}, "sources": [{"name": "mine", "terms": "?"}]}
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    main(
        ["train", str(tmp_path / "r.yaml"), "--out", str(tmp_path / "m"), "--start-from", str(SHIPPED_WIREFRAME_MODEL)]
    )
    assert score(Reconstructor(WireframeConfig(model=tmp_path / "m"))(scan), gable.wireframe).hss > 0.7
    assert {"delfshaven", "mine"} < {data.name for data in read_wireframe_manifest(tmp_path / "m").training_data}


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, run):
    whole = WireframeRecipe("wireframes", SOURCES, Schedule(4, batch=1))
    run(structs.replace(whole, schedule=Schedule(2, batch=1)), tmp_path / "b")
    torch.testing.assert_close(run(whole, tmp_path / "b"), run(whole, tmp_path / "a"), rtol=0, atol=1e-7)
    with pytest.raises(Traffic3DError, match="another recipe"):
        run(structs.replace(whole, seed=1), tmp_path / "b")


def test_the_papers_networks_build_and_both_stages_learn(tmp_path, run):
    paper = read_as(CONFIG / "train_wireframes_paper.yaml", WireframeRecipe).architecture
    assert (paper.width, paper.blocks, paper.points, paper.tokens) == (320, 12, (8192, 16384), 1024)
    few_points = structs.replace(paper, points=(64, 96), tokens=64)
    torch.manual_seed(0)
    before = WireframeModel(few_points).state_dict()
    after = run(WireframeRecipe("wireframes", SOURCES, Schedule(1, batch=1), few_points, weight_decay=0), tmp_path)
    for name in (
        "encoders.0.patch.weight",
        "encoders.1.pool.attention.out.weight",
        "denoisers.1.blocks.11.move.weight",
    ):
        assert not torch.equal(before[name], after[name])


def test_the_shipped_recipe_weights_and_onnx_are_one_model(scan):
    model = load_wireframe_model(SHIPPED_WIREFRAME_MODEL)
    assert read_as(CONFIG / "train_wireframes.yaml", WireframeRecipe).architecture == model.architecture
    inputs = encoding(BuildingCloud.of(scan), model.architecture, np.random.default_rng(0)).inputs
    inputs = {name: value[None] for name, value in inputs.items()}
    tokens = model.encoders[0](**{name: torch.from_numpy(value) for name, value in inputs.items()})["tokens"]
    exported = OnnxNetwork(SHIPPED_WIREFRAME_MODEL / "encoder_1.onnx", 1)(**inputs)["tokens"]
    np.testing.assert_allclose(exported, tokens.detach(), atol=0.01)
