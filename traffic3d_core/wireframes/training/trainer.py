"""Both stages are trained in each step, the second on what the first has just made of the same scenes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import msgspec
import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.training import distributed
from traffic3d_core.training.precision import fast_dtype, step_optimiser
from traffic3d_core.training.run_folder import keep_recipe, resumed_checkpoint, save_checkpoint
from traffic3d_core.wireframes.encoding import Encoding, encoding
from traffic3d_core.wireframes.manifest import WIREFRAME_MANIFEST, WireframeManifest, read_wireframe_manifest
from traffic3d_core.wireframes.models.model import WireframeModel, load_wireframe_model, save_wireframe_model
from traffic3d_core.wireframes.slots import Slots, cropped, jittered
from traffic3d_core.wireframes.training.losses import WEIGHTS, loss_terms, targets
from traffic3d_core.wireframes.training.recipe import WireframeRecipe
from traffic3d_core.wireframes.training.scenes import Scenes
from traffic3d_core.wireframes.wireframe import Wireframe

_CHECKPOINT_EVERY, _LOG_EVERY = 200, 20
_LAST_TIME = 0.8


class WireframeTrainer:
    """One run, in one folder. It goes on from the folder's checkpoint, if there is one."""

    def __init__(
        self,
        recipe: WireframeRecipe,
        data: Path | None,
        out: Path,
        device: torch.device,
        start_from: Path | None = None,
    ) -> None:
        self.recipe, self.out, self.device = recipe, out, device
        self._saved = resumed_checkpoint(out, recipe, ("schedule",), WIREFRAME_MANIFEST)
        self.scenes = Scenes(recipe, data)
        torch.manual_seed(recipe.seed)
        self.model = load_wireframe_model(start_from) if start_from else WireframeModel(recipe.architecture)
        if self.model.architecture != recipe.architecture:
            raise Traffic3DError(f"{start_from} has another architecture than the recipe")
        inherited = read_wireframe_manifest(start_from).training_data if start_from else ()
        self._data = tuple({entry.name: entry for entry in (*inherited, *self.scenes.training_data)}.values())
        if self._saved:
            self.model.load_state_dict(self._saved["model"])
        self.model.to(device).train()
        self._passes = [self._pass(network) for network in recipe.architecture.stages]

    def run(self, progress: Progress) -> None:
        """Train to the end, and write the model."""
        torch.set_flush_denormal(True)  # attention far outside a window underflows, which is slow on a CPU
        distributed.wait_for_all()  # until each has looked at the folder
        if is_first := distributed.rank() == 0:
            keep_recipe(self.out, self.recipe)
        optimisers, total = self._optimisers(), self.recipe.schedule.steps
        first = self._saved["step"] if self._saved else 0
        for optimiser, state in zip(optimisers, self._saved["optimisers"] if self._saved else (), strict=False):
            optimiser.load_state_dict(state)
        task = progress.add_task("wireframes", total=total, completed=first)
        with SummaryWriter(str(self.out / "tensorboard")) if is_first else nullcontext() as board:
            for step in range(first + 1, total + 1):
                terms = self._step(step, optimisers)
                if board and (step % _LOG_EVERY == 0 or step == total):
                    for name, value in terms.items():
                        board.add_scalar(name, value.item(), step)
                if is_first and (step % _CHECKPOINT_EVERY == 0 or step == total):
                    states = [optimiser.state_dict() for optimiser in optimisers]
                    save_checkpoint(self.out, {"model": self.model.state_dict(), "optimisers": states, "step": step})
                progress.advance(task)
        torch.set_flush_denormal(False)
        if is_first:
            save_wireframe_model(self.model, WireframeManifest(self.recipe.architecture, self._data), self.out)

    def _optimisers(self) -> list[torch.optim.Optimizer]:
        """Muon for the hidden matrices, and AdamW for the rest."""
        width, decay = self.recipe.architecture.width, self.recipe.weight_decay
        linear = [layer.weight for layer in self.model.modules() if isinstance(layer, nn.Linear)]
        hidden = [weight for weight in linear if min(weight.shape) >= min(width, 64)]
        others = [p for p in self.model.parameters() if not any(p is weight for weight in hidden)]
        return [
            torch.optim.Muon(hidden, weight_decay=decay, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, weight_decay=decay, betas=(0.9, 0.98), fused=True),
        ]

    def _step(self, step: int, optimisers: list[torch.optim.Optimizer]) -> dict[str, Tensor]:
        schedule, sizes = self.recipe.schedule, self.recipe.architecture
        budgets = tuple(max(round(count * schedule.point_share), sizes.tokens) for count in sizes.points)
        sizes = msgspec.structs.replace(sizes, points=budgets)
        rng = np.random.default_rng([self.recipe.seed, step, distributed.rank()])
        self.model.zero_grad()
        clouds, truths = zip(*(self.scenes.draw(rng) for _ in range(schedule.batch)), strict=True)
        whole = [encoding(cloud, sizes, rng) for cloud in clouds]
        starts = [scene.scattered(schedule.flow_times, sizes.slots, rng) for scene in whole]
        first, found = self._learn(0, whole, starts, truths, rng)
        crops = [cropped(cloud, slots) for cloud, slots in zip(clouds, found, strict=True)]
        near = [encoding(crop, sizes, rng, edges) for crop, edges in crops]
        starts = [
            jittered(s.frame.inward(own.xyz), schedule.flow_times, rng) for s, own in zip(near, found, strict=True)
        ]
        second, _ = self._learn(1, near, starts, truths, rng)

        distributed.add_gradients(parameters := list(self.model.parameters()))
        if not nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
            raise Traffic3DError(f"the loss is not finite at step {step}: lower the lr")
        left = (schedule.steps - step + 1) / schedule.steps / schedule.falling_share
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = schedule.lr * min(step / schedule.warm_up, 1, left)
            step_optimiser(optimiser, self.device)
        return {f"stage-{n}/{name}": term for n, own in ((1, first), (2, second)) for name, term in own.items()}

    def _learn(
        self,
        stage: int,
        scenes: list[Encoding],
        starts: list[Array],
        truths: tuple[Wireframe, ...],
        rng: np.random.Generator,
    ) -> tuple[dict[str, Tensor], list[Slots]]:
        """Add one stage's gradients. Each scene's first flow time is 0, so that its guess owes nothing to the truth."""
        count = self.recipe.schedule.flow_times
        times = (_LAST_TIME * rng.random((len(scenes), count)) ** 2 * (np.arange(count) > 0)).astype(np.float32)
        each = [targets(*own) for own in zip(scenes, truths, starts, times, strict=True)]
        wanted = {name: self._tensor(np.concatenate([own[name] for own in each])) for name in each[0]}
        inputs = {name: self._tensor(np.stack([own.inputs[name] for own in scenes])) for name in scenes[0].inputs}
        terms, flow = self._passes[stage](inputs, wanted)
        torch.stack([WEIGHTS[name] * term for name, term in terms.items()]).sum().backward()
        ends, validity, edges = (
            value.detach()[::count].cpu().numpy()
            for value in (flow["guesses"][-1], flow["validity"].sigmoid(), flow["edges"].sigmoid())
        )
        return terms, [
            Slots(scene.frame.outward(ends[[row]]), validity[[row]], edges[[row]]) for row, scene in enumerate(scenes)
        ]

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _pass(self, network: int) -> Callable[..., tuple[dict[str, Tensor], dict[str, Tensor]]]:
        encoder, denoiser, schedule = self.model.encoders[network], self.model.denoisers[network], self.recipe.schedule
        in_bf16 = schedule.bf16 and fast_dtype(self.device) == torch.bfloat16

        def forward(
            inputs: dict[str, Tensor], wanted: dict[str, Tensor]
        ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
            with torch.autocast(self.device.type, torch.bfloat16, in_bf16):
                scene = encoder(**inputs)
                tokens = (scene[name].repeat_interleave(schedule.flow_times, 0) for name in ("tokens", "tokens_at"))
                flow = denoiser(wanted["slots"], wanted["time"], *tokens)
            return loss_terms(scene, flow, wanted), flow

        return torch.compile(forward, dynamic=False) if schedule.compiled else forward
