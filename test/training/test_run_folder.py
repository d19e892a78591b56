from pathlib import Path

import pytest
from msgspec.structs import replace

from traffic3d_core import Traffic3DError
from traffic3d_core.training.recipe import read_as, read_recipe
from traffic3d_core.training.run_folder import keep_recipe, resumed_checkpoint
from traffic3d_core.wireframes.training.recipe import WireframeRecipe

CONFIG = Path(__file__).parents[2] / "config"


def test_a_run_replaces_its_own_recipe_and_never_the_users(tmp_path):
    mine = "# mine\n" + (CONFIG / "train_simulated.yaml").read_text()
    (tmp_path / "recipe.yaml").write_text(mine)
    keep_recipe(tmp_path, recipe := read_recipe(tmp_path / "recipe.yaml"))
    with pytest.raises(Traffic3DError, match="not a Traffic3D result"):
        keep_recipe(tmp_path, replace(recipe, seed=77))
    assert (tmp_path / "recipe.yaml").read_text() == mine
    for name, own in (("a", recipe), ("b", read_as(CONFIG / "train_wireframes.yaml", WireframeRecipe))):
        for seed in (1, 2):
            keep_recipe(tmp_path / name, replace(own, seed=seed))
        assert read_as(tmp_path / name / "recipe.yaml", type(own)).seed == 2


def test_a_new_run_does_not_replace_exported_networks(tmp_path):
    (tmp_path / "graph.onnx").touch()
    with pytest.raises(Traffic3DError, match=r"graph\.onnx exists"):
        resumed_checkpoint(tmp_path, read_recipe(CONFIG / "train_simulated.yaml"), ("phases",), "model.json")
