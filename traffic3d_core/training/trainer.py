"""The four phases: segmentation, edge-weighted fine-tuning, the graph network, and all together."""

from __future__ import annotations

import fnmatch
import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.manifest import MANIFEST, Manifest, TrainingData, read_manifest
from traffic3d_core.inference.torch_model import Model, load_model, save_model
from traffic3d_core.io.files import write_whole
from traffic3d_core.training import distributed
from traffic3d_core.training.graphs import GraphPool, graphs_of_crops
from traffic3d_core.training.mix import Mix
from traffic3d_core.training.precision import mixed_precision
from traffic3d_core.training.recipe import Phase, Recipe
from traffic3d_core.training.run_folder import RECIPE, resumed_checkpoint, save_checkpoint
from traffic3d_core.training.supervision.objective import exit_weights, image_terms, vehicle_terms
from traffic3d_core.training.teachers.teaching import Teaching

_CHECKPOINT_EVERY, _LOG_EVERY, _WARM_UP_STEPS = 200, 21, 100
_SETTLING_BATCHES = 80
_INT8_CROP = (640, 320)  # in a training crop, the deepest layers see mostly padding
_SEGMENTATION, _EDGES, _GRAPH, _JOINT = range(4)


def _batches(phase: Phase) -> int:
    """How many a step averages: a whole number for each process."""
    return math.ceil(phase.batches / distributed.processes()) * distributed.processes()


class Trainer:
    """One run, in one folder. It goes on from the folder's checkpoint, if there is one."""

    def __init__(
        self,
        recipe: Recipe,
        data: Path | None,
        out: Path,
        device: torch.device,
        start_from: Path | None = None,
        mix: Mix | None = None,
    ) -> None:
        self.recipe, self.out, self.device = recipe, out, device
        self._saved = resumed_checkpoint(out, recipe, "phases", MANIFEST)
        self._start_from = start_from
        self.mix = mix or Mix(recipe, data, out / "teacher")
        torch.manual_seed(recipe.seed)
        self.model = Model(recipe.architecture, recipe.pretrained and not (self._saved or start_from))
        self._inherited: tuple[TrainingData, ...] = ()
        if self._saved:
            self.model.load(self._saved["model"])
            self._inherited = msgspec.json.decode(self._saved["inherited"], type=tuple[TrainingData, ...])
        elif start_from:
            manifest = read_manifest(start_from)
            for key in ("configuration", "encoder", "width"):
                if (theirs := getattr(manifest.architecture, key)) != (ours := getattr(recipe.architecture, key)):
                    raise Traffic3DError(f"{start_from} has the {key} {theirs}, but the recipe has {ours}")
            self.model.inherit(load_model(start_from))
            self._inherited = manifest.training_data
        self.model.to(device).image.to(memory_format=torch.channels_last)

    def run(self, progress: Progress) -> None:
        """Train to the end, and write the model."""
        for _ in self.steps(progress):
            pass
        if distributed.rank() == 0:
            if self._start_from and self.recipe.kept_share:
                self.model.blend(load_model(self._start_from), self.recipe.kept_share)
            self.export(self.out)

    def export(self, folder: Path) -> None:
        """Write the weights, as they are now, as a model folder."""
        used = {s.name: TrainingData(s.name, len(frames), s.terms) for s, frames in self.mix.frames.items()}
        data = {entry.name: entry for entry in self._inherited} | used
        count = 0 if self.recipe.architecture.is_paper else self.recipe.int8_crops
        wide = self.mix.following(msgspec.structs.replace(self.recipe, crop=_INT8_CROP, rare_share=0))
        crops = wide.batch(count, np.random.default_rng(self.recipe.seed), True)["channels"].numpy() if count else ()
        save_model(self.model, Manifest(self.recipe.architecture, tuple(data.values())), folder, list(crops))

    def steps(self, progress: Progress) -> Iterator[tuple[int, int]]:
        """Take the steps that remain, and yield the phase and step after each."""
        distributed.wait_for_all()  # until each has looked at the folder
        if is_first := distributed.rank() == 0:
            self.out.mkdir(parents=True, exist_ok=True)
            write_whole(self.out / RECIPE, msgspec.yaml.encode(self.recipe))
            if self.recipe.teachers:
                Teaching(self.mix, self.recipe.teachers, self.out, self.device, progress).run(self._start_from)
        distributed.wait_for_all()
        resumed_phase, resumed_step = self._saved["position"] if self._saved else (0, 0)
        with SummaryWriter(str(self.out / "tensorboard")) if is_first else nullcontext() as board:
            for index, (name, phase) in enumerate(msgspec.structs.asdict(self.recipe.phases).items()):
                total = phase.steps + math.ceil(phase.epochs * len(self.mix.pictured) / (phase.batch * _batches(phase)))
                first = resumed_step if index == resumed_phase else 0
                if index < resumed_phase or first >= total:
                    continue
                optimiser = self._optimiser(index, phase)
                if self._saved and first:
                    optimiser.load_state_dict(self._saved["optimiser"])
                task = progress.add_task(f"{index + 1}/4 {name}", total=total, completed=first)
                for step in range(first + 1, total + 1):
                    terms = self._step(index, phase, optimiser, step, total)
                    if board and (step % _LOG_EVERY == 0 or step == total):
                        for term, value in terms.items():
                            board.add_scalar(f"{index + 1}-{name}/{term}", value.item(), step)
                    if step == total and index != _GRAPH:
                        self._settle(phase, min(_SETTLING_BATCHES, total // 10))
                    if step % _CHECKPOINT_EVERY == 0 or step == total:
                        self._checkpoint(index, step, optimiser)
                    progress.advance(task)
                    yield index, step

    @torch.no_grad()
    def _settle(self, phase: Phase, batches: int) -> None:
        """Take batch norm's statistics from many batches. Those of the last few steps cost a point of mIoU."""
        layers = [layer for layer in self.model.image.modules() if isinstance(layer, nn.BatchNorm2d) and layer.training]
        rng, momenta = np.random.default_rng(self.recipe.seed), [layer.momentum for layer in layers]
        for count in range(1, batches + 1):
            for layer in layers:
                layer.momentum = 1 / count
            channels = self.mix.batch(phase.batch, rng, phase.plain)["channels"].to(self.device)
            with mixed_precision(self.model.image, self.device, self.recipe.bf16):
                self.model.image(channels, self.recipe.architecture.points)
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum

    def _checkpoint(self, index: int, step: int, optimiser: torch.optim.Optimizer) -> None:
        distributed.share_statistics(self.model)
        if distributed.rank():
            return
        state = {
            "model": self.model.state_dict(),
            "optimiser": optimiser.state_dict(),
            "position": (index, step),
            "inherited": msgspec.json.encode(self._inherited).decode(),
        }
        save_checkpoint(self.out, state)

    def _frozen(self, phase: Phase) -> list[nn.Module]:
        parts = dict(self.model.image.body.named_modules())
        found = {pattern: fnmatch.filter(parts, pattern) for pattern in phase.frozen}
        if unknown := [pattern for pattern, names in found.items() if not names]:
            raise Traffic3DError(f"the recipe freezes {unknown[0]}, and the network has no such part")
        return [parts[name] for names in found.values() for name in names]

    def _optimiser(self, index: int, phase: Phase) -> torch.optim.Optimizer:
        self.model.requires_grad_(True)
        for part in self._frozen(phase):
            part.requires_grad_(False)
        if index == _GRAPH:
            return torch.optim.Adam([{"params": self.model.graph.parameters(), "share": 1.0}], fused=True)
        left_out = {_SEGMENTATION: ("graph", "vehicles"), _EDGES: ("graph",), _JOINT: ()}[index]
        trained = [p for name, p in self.model.named_parameters() if p.requires_grad and not name.startswith(left_out)]
        encoder = set(self.model.image.body.encoder.parameters())
        groups = [
            {"params": [p for p in trained if (p in encoder) == is_encoder], "share": share}
            for is_encoder, share in ((True, self.recipe.encoder_rate_share), (False, 1.0))
        ]
        return torch.optim.AdamW(groups, weight_decay=self.recipe.weight_decay, foreach=True)

    def _step(
        self, index: int, phase: Phase, optimiser: torch.optim.Optimizer, step: int, total: int
    ) -> dict[str, Tensor]:
        cosine = (1 + math.cos(math.pi * (step - 1) / total)) / 2
        rate = phase.rate * (phase.final_rate_share + (1 - phase.final_rate_share) * cosine)
        for group in optimiser.param_groups:
            group["lr"] = rate * group["share"] * min(1, step / min(_WARM_UP_STEPS, total / 10))
        optimiser.zero_grad()
        for number in range(distributed.rank(), _batches(phase), distributed.processes()):
            terms = self._terms(index, phase, step, np.random.default_rng([self.recipe.seed, index, step, number]))
            if not terms["total"].isfinite():
                raise Traffic3DError(
                    f"the loss is not finite at step {step} of phase {index + 1}: lower that phase's rate"
                )
            if terms["total"].requires_grad:  # with a frozen trunk, a batch with no vehicle trains nothing
                (terms["total"] / _batches(phase)).backward()
        distributed.add_gradients(trained := [p for group in optimiser.param_groups for p in group["params"]])
        nn.utils.clip_grad_norm_(trained, 1.0 if index >= _GRAPH else 10.0)
        optimiser.step()
        return terms

    def _terms(self, index: int, phase: Phase, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """The loss on one batch, and its parts."""
        pool = self._graph_pool if index >= _GRAPH else None
        torch.manual_seed(int(rng.integers(1 << 62)))
        self.model.train()
        if index == _JOINT:
            for module in self.model.image.body.encoder.modules():
                module.training = not isinstance(module, nn.BatchNorm2d)
        for part in self._frozen(phase):
            part.eval()

        terms: dict[str, Tensor] = {}
        if index != _GRAPH:
            batch = {
                name: value.to(self.device) for name, value in self.mix.batch(phase.batch, rng, phase.plain).items()
            }
            weights = exit_weights(self.recipe, phase, step)
            with mixed_precision(self.model.image, self.device, self.recipe.bf16):
                exits = self.model.image(batch["channels"], weights, boundary=index != _SEGMENTATION)
            for point, outputs in exits.items():
                own = image_terms(
                    outputs, batch, self.recipe.weights, self.mix.label_weights(phase.plain).to(self.device)
                )
                own |= (
                    {}
                    if index == _SEGMENTATION
                    else vehicle_terms(self.model, point, outputs, batch, self.recipe.weights)
                )
                terms |= {f"{point}/{name}": weights[point] * term for name, term in own.items()}
        if pool is not None:
            extracted = (
                graphs_of_crops(exits["balanced"], batch, self.model.graph)
                if index == _JOINT
                else pool.extracted(phase.batch, rng)
            )
            terms |= pool.terms(self.model.graph, extracted, rng, self.recipe.weights.relational, self.device)
        return terms | {"total": torch.stack(list(terms.values())).sum()}

    @cached_property
    def _graph_pool(self) -> GraphPool:
        return GraphPool(self.mix, self.model, self.device)
