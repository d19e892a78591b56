import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn

from traffic3d_core.inference import quantise
from traffic3d_core.inference.networks import OnnxNetwork
from traffic3d_core.models.export import exported


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.classifier = nn.Conv2d(5, 8, 3, padding=1), nn.Conv2d(8, 6, 1)

    def forward(self, channels):
        logits = self.classifier(features := self.trunk(channels).relu())
        return {"labels": logits.argmax(dim=1).to(torch.uint8), "logits": logits, "features": features}


def test_a_lean_file_gives_the_same_outputs_as_one_of_format_5(monkeypatch):
    torch.manual_seed(0)
    crops = torch.rand(2, 5, 32, 48)
    floats = exported(Small(), {"channels": crops[:1]}, None).SerializeToString()
    lean = quantise.quantised(floats, crops.numpy())
    monkeypatch.setattr(quantise, "with_lean_outputs", lambda model: model)
    pixels = np.random.default_rng(0).integers(0, 256, (1, 32, 48, 8), np.uint8)
    expected = OnnxNetwork(quantise.quantised(floats, crops.numpy()), 1)(pixels=pixels)
    assert b"features.is_wanted" in lean
    for without in ((), ("features",)):
        found = OnnxNetwork(lean, 1)(without, pixels=pixels)
        assert set(found) == set(expected) - set(without)
        assert all(np.array_equal(found[name], expected[name]) for name in found)
        assert found["logits"].transpose(0, 2, 3, 1).flags.c_contiguous
