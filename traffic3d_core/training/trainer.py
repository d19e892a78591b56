"""The four phases: segmentation, edge-weighted fine-tuning, the graph network, and all together."""

from __future__ import annotations

import fnmatch
import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from rich.progress import Progress
from timm.optim import Muon
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.cuda_graphs import GraphedStep
from traffic3d_core.inference.manifest import MANIFEST, Manifest, TrainingData, read_manifest
from traffic3d_core.inference.torch_model import Model, load_model, save_model
from traffic3d_core.training import distributed
from traffic3d_core.training.dataset import TrainingSet
from traffic3d_core.training.graphs import GraphPool, graphs_of_crops
from traffic3d_core.training.precision import mixed_precision, step_optimiser
from traffic3d_core.training.recipe import Phase, Recipe
from traffic3d_core.training.run_folder import keep_recipe, resumed_checkpoint, save_checkpoint
from traffic3d_core.training.supervision.objective import Objective, Tensors, exit_weights, input_channels
from traffic3d_core.training.teachers.teaching import Teaching
from traffic3d_core.training.workers import echoed, in_workers

_CHECKPOINT_S, _LOG_EVERY, _WARM_UP_STEPS = 90.0, 21, 200
_SETTLING_BATCHES = 80
_INT8_CROP = (640, 320)  # in a small crop, the deepest layers see mostly padding
_SEGMENTATION, _EDGES, _GRAPH, _JOINT = range(4)


def _own_batches(phase: Phase) -> range:
    """The numbers of this process's batches in a step. Each process has as many."""
    processes = distributed.processes()
    return range(distributed.rank(), math.ceil(phase.batches / processes) * processes, processes)


def _learning_rate(phase: Phase, step: int, total: int) -> float:
    cosine = (1 + math.cos(math.pi * (step - 1) / total)) / 2
    warm_up = min(1, step / min(_WARM_UP_STEPS, total / 10))
    return phase.lr * (phase.final_lr_share + (1 - phase.final_lr_share) * cosine) * warm_up


class Trainer:
    """One run, in one folder. It goes on from the folder's checkpoint, if there is one."""

    def __init__(
        self,
        recipe: Recipe,
        data: Path | None,
        out: Path,
        device: torch.device,
        start_from: Path | None = None,
        training_set: TrainingSet | None = None,
    ) -> None:
        if start_from and read_manifest(start_from).architecture.heads == "full":  # separable ones cannot hold them
            architecture = msgspec.structs.replace(recipe.architecture, heads="full")
            recipe = msgspec.structs.replace(recipe, architecture=architecture)
        self.recipe, self.out, self.device = recipe, out, device
        self._saved = resumed_checkpoint(out, recipe, ("phases", "tuning"), MANIFEST)
        self._start_from = start_from
        self.training_set = training_set or TrainingSet(recipe, data, out)
        torch.manual_seed(recipe.seed)
        torch.backends.cudnn.benchmark = True  # every batch has one shape
        self.model = Model(recipe.architecture, recipe.pretrained and not (self._saved or start_from))
        self._inherited: tuple[TrainingData, ...] = ()
        if self._saved:
            self.model.load(self._saved["model"])
            self._inherited = msgspec.json.decode(self._saved["inherited"], type=tuple[TrainingData, ...])
        elif start_from:
            manifest = read_manifest(start_from)
            for key in ("configuration", "encoder", "width", "neck"):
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
            self.training_set.clear_cache()

    def export(self, folder: Path) -> None:
        """Write the weights, as they are now, as a model folder."""
        recipe = self.recipe
        used = {s.name: TrainingData(s.name, len(frames), s.terms) for s, frames in self.training_set.frames.items()}
        data = {entry.name: entry for entry in self._inherited} | used
        crops = []
        if recipe.int8_crops and not recipe.architecture.is_paper:
            wide = self.training_set.following(msgspec.structs.replace(recipe, crop=_INT8_CROP, blinded_share=0))
            batch = wide.batch(recipe.int8_crops, np.random.default_rng(recipe.seed), plain=True)
            crops = list(input_channels(batch, recipe.architecture.edges).contiguous().numpy())
        save_model(self.model, Manifest(recipe.architecture, tuple(data.values()), tuning=recipe.tuning), folder, crops)

    def steps(self, progress: Progress) -> Iterator[tuple[int, int]]:
        """Take the steps that remain, and yield the phase and step after each."""
        distributed.wait_for_all()  # until each has looked at the folder
        if is_first := distributed.rank() == 0:
            keep_recipe(self.out, self.recipe)
            if self.recipe.teachers:
                Teaching(self.training_set, self.recipe.teachers, self.out, self.device, progress).run(self._start_from)
        distributed.wait_for_all()
        resumed_phase, resumed_step = self._saved["position"] if self._saved else (0, 0)
        with SummaryWriter(str(self.out / "tensorboard")) if is_first else nullcontext() as board:
            for index, (name, phase) in enumerate(msgspec.structs.asdict(self.recipe.phases).items()):
                crops_a_step = phase.batch * _own_batches(phase).stop
                total = phase.steps + math.ceil(phase.epochs * len(self.training_set.pictured) / crops_a_step)
                done = resumed_step if index == resumed_phase else 0
                if index < resumed_phase or done >= total:
                    continue
                task = progress.add_task(f"{index + 1}/4 {name}", total=total, completed=done)
                for step, terms in self._phase(index, phase, done, total):
                    for term, value in terms.items():
                        if board:
                            board.add_scalar(f"{index + 1}-{name}/{term}", value, step)
                    progress.advance(task)
                    yield index, step

    def _phase(self, index: int, phase: Phase, done: int, total: int) -> Iterator[tuple[int, dict[str, float]]]:
        """Each step after `done`, with the terms of its loss if they are to be logged."""
        optimiser = self._optimiser(index, phase)
        if self._saved and done and "optimiser_state" in self._saved:
            optimiser.load_state_dict(optimiser.state_dict() | {"state": self._saved["optimiser_state"]})
        take_step, saved_s, steps = self._stepper(index, phase, optimiser), time.monotonic(), range(done + 1, total + 1)
        batches = self._batches(index, phase, [(step, number) for step in steps for number in _own_batches(phase)])
        for step in steps:
            for group in optimiser.param_groups:
                group["lr"].fill_(group["share"] * _learning_rate(phase, step, total))
            terms = take_step(list(islice(batches, len(_own_batches(phase)))), step)
            is_due = step == total or time.monotonic() - saved_s > _CHECKPOINT_S
            # Reading a number waits for the GPU, so it is done seldom.
            values = {name: term.item() for name, term in terms.items()} if is_due or step % _LOG_EVERY == 0 else {}
            if not math.isfinite(values.get("total", 0)):
                raise Traffic3DError(
                    f"the loss is not finite at step {step} of phase {index + 1}: lower that phase's lr"
                )
            if step == total and index != _GRAPH:
                self._settle(index, phase, min(_SETTLING_BATCHES, total // 10))
            if is_due:
                self._checkpoint(index, step, optimiser)
                saved_s = time.monotonic()
            yield step, values

    def _batches(self, index: int, phase: Phase, keys: list[tuple[int, int]]) -> Iterator[Tensors]:
        if index == _GRAPH:
            return iter(dict, None)
        self.training_set.warm_up(with_vehicles := index != _SEGMENTATION)
        crops = self.training_set.following(msgspec.structs.replace(self.recipe, crop=phase.crop or self.recipe.crop))

        def batch(key: tuple[int, int]) -> Tensors:
            rng = np.random.default_rng([self.recipe.seed, index, *key])
            return crops.batch(phase.batch, rng, phase.plain, with_vehicles)

        fresh = in_workers(batch, keys[:: phase.echoes], self.device)
        return islice(echoed(fresh, phase.echoes, self.device), len(keys))

    def _stepper(
        self, index: int, phase: Phase, optimiser: torch.optim.Optimizer
    ) -> Callable[[list[Tensors], int], Tensors]:
        """A function that takes one step on some batches."""
        pool, frozen = self._graph_pool if index >= _GRAPH else None, self._frozen(phase)
        balance = (self._label_frequencies + 0.002) ** -(self.recipe.class_balance / (1 + phase.plain))
        label_weights = (balance / (balance * self._label_frequencies).sum()).to(self.device)
        objective = distributed.parallel(Objective(self.model, self.recipe, label_weights, index != _SEGMENTATION))
        trained = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        self.model.train()
        if index == _JOINT:
            frozen += [part for part in self.model.image.body.encoder.modules() if isinstance(part, nn.BatchNorm2d)]
        for part in frozen:
            part.eval()

        def graph_terms(rng: np.random.Generator, outputs: Tensors, batch: Tensors) -> Tensors:
            assert pool is not None
            graphs = graphs_of_crops(outputs, batch, self.model.graph) if batch else pool.extracted(phase.batch, rng)
            return pool.terms(self.model.graph, graphs, rng, self.recipe.weights.relational, self.device)

        def descend(batches: list[Tensors], step: int) -> Tensors:
            optimiser.zero_grad()
            for number, batch in zip(_own_batches(phase), batches, strict=True):
                rng = np.random.default_rng([self.recipe.seed, index, step, number, 1])
                if not is_graphed:
                    torch.manual_seed(int(rng.integers(1 << 62)))
                terms = objective(batch, exit_weights(self.recipe, phase, step), pool and partial(graph_terms, rng))
                if terms["total"].requires_grad:  # with a frozen trunk, a batch with no vehicle trains nothing
                    (terms["total"] / len(batches)).backward()
            nn.utils.clip_grad_norm_(trained, 1.0 if index >= _GRAPH else 10.0)
            step_optimiser(optimiser, self.device)
            return {name: term.detach() for name, term in terms.items()}

        is_graphed = self.device.type == "cuda" and not pool and _own_batches(phase).stop == 1
        if not is_graphed:
            return descend
        graphed, turns = (
            GraphedStep(lambda batch, turn: descend([batch], turn), self.device),
            len(self.recipe.architecture.exits_by_name) - 1,
        )
        return lambda batches, step: graphed(batches[0], step % turns if phase.exits_in_turn and turns else 0)

    @torch.no_grad()
    def _settle(self, index: int, phase: Phase, count: int) -> None:
        """Take batch norm's statistics from many batches. Those of the last few steps cost a point of mIoU."""
        layers = [layer for layer in self.model.image.modules() if isinstance(layer, nn.BatchNorm2d) and layer.training]
        momenta, architecture = [layer.momentum for layer in layers], self.recipe.architecture
        for seen, batch in enumerate(
            self._batches(index, phase, [(0, n) for n in range(count * bool(layers))]), start=1
        ):
            for layer in layers:
                layer.momentum = 1 / seen
            channels = input_channels(batch, architecture.edges)
            with mixed_precision(self.model.image, self.device, self.recipe.bf16):
                self.model.image(channels, architecture.exits_by_name)
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum

    def _checkpoint(self, index: int, step: int, optimiser: torch.optim.Optimizer) -> None:
        if distributed.rank() == 0:
            state = {
                "model": self.model.state_dict(),
                "optimiser_state": optimiser.state_dict()["state"],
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
        """Weight decay is for filters and matrices. Each rate is a tensor, which a replayed step can follow."""
        left_out = (("graph", "vehicles"), ("graph",), ("image", "vehicles"), ())[index]
        for name, part in self.model.named_children():
            part.requires_grad_(name not in left_out)
        for part in self._frozen(phase):
            part.requires_grad_(False)
        encoder = set(self.model.image.body.encoder.parameters())
        groups: dict[tuple[float, float], dict[str, Any]] = {}
        for parameter in filter(lambda parameter: parameter.requires_grad, self.model.parameters()):
            share = self.recipe.encoder_lr_share if parameter in encoder else 1.0
            decay = self.recipe.weight_decay * (parameter.ndim > 1 and index != _GRAPH)
            group = {"params": [], "share": share, "weight_decay": decay, "lr": torch.zeros((), device=self.device)}
            groups.setdefault((share, decay), group)["params"].append(parameter)
        is_cuda = self.device.type == "cuda"
        if self.recipe.optimiser == "muon" and index != _GRAPH:
            muon: torch.optim.Optimizer = Muon(groups.values(), nesterov=True, betas=(0.9, 0.99), capturable=is_cuda)
            return muon
        return torch.optim.AdamW(groups.values(), betas=(0.9, 0.99), fused=is_cuda, foreach=False, capturable=is_cuda)

    @cached_property
    def _label_frequencies(self) -> torch.Tensor:
        return self.training_set.label_frequencies(self.device)

    @cached_property
    def _graph_pool(self) -> GraphPool:
        return GraphPool(self.training_set, self.model, self.device)
