"""The whole loss on one batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from traffic3d_core.inference.torch_model import Model
from traffic3d_core.models import input_stage
from traffic3d_core.models.architecture import EdgeMethod
from traffic3d_core.models.vehicle_head import VehicleHead
from traffic3d_core.training.precision import mixed_precision
from traffic3d_core.training.recipe import Phase, Recipe, Weights
from traffic3d_core.training.supervision import losses
from traffic3d_core.training.supervision.label_sets import class_probabilities, set_overlap_loss
from traffic3d_core.training.supervision.object_losses import object_loss
from traffic3d_core.training.supervision.vehicle_losses import vehicle_losses

Tensors = dict[str, Tensor]
GraphTerms = Callable[[Tensors, Tensors], Tensors]
"""The graph network's terms, from `balanced`'s outputs and the batch. Both are empty in a phase without pictures."""
_DEPTH_ERROR_WEIGHT = 0.03  # it only describes the depth, and must not shape the features


def exit_weights(recipe: Recipe, phase: Phase, step: int) -> dict[str, float]:
    """The exits that a step trains, and the weight of each one's loss."""
    weights = {each.heads: getattr(recipe.weights, each.heads) for each in recipe.architecture.exits_by_name.values()}
    if phase.exits_in_turn and (others := [name for name in weights if name != "balanced"]):
        chosen = others[step % len(others)]
        return {"balanced": weights["balanced"], chosen: len(others) * weights[chosen]}
    return weights


def input_channels(batch: Tensors, edges: EdgeMethod) -> Tensor:
    """The network's B×5×H×W input, made on the batch's device."""
    image = batch["rgb"].permute(0, 3, 1, 2).float()
    return input_stage.five_channels(image, input_stage.greyed(image), batch["rows"], edges)


def image_terms(outputs: Tensors, batch: Tensors, weights: Weights, label_weights: Tensor) -> Tensors:
    """Of one exit: labels, and if it has them, depth, objects and visibility."""
    labels, edges = batch["labels"], outputs["edges"] * ("boundary" in outputs)
    probabilities = class_probabilities(outputs["logits"])
    loss = losses.edge_weighted_cross_entropy(probabilities, labels, edges, label_weights)
    if "boundary" in outputs:
        cell_px = batch["rows"].shape[1] // labels.shape[1]
        boundary = losses.boundary_loss(outputs["boundary"], labels, reach=2 // cell_px)
        loss = losses.combined_segmentation_loss(loss, boundary, weights.boundary)
    terms = {"labels": weights.labels * loss}
    if weights.overlap:
        terms["overlap"] = weights.overlap * set_overlap_loss(probabilities, labels)
    if "objects" not in outputs:
        return terms
    terms["visibility"] = weights.visibility * losses.visibility_loss(outputs["visibility"], batch["visibility"])
    if weights.depth:
        said, measured, taught, is_to_scale = (
            outputs["log_pixel_m"],
            batch["measured_depth"],
            batch["taught_depth"],
            batch["is_to_scale"],
        )
        terms["depth"] = weights.depth * losses.depth_loss(
            said, measured, taught, is_to_scale, weights.taught_depth, weights.depth_gradients
        )
        metric = torch.where(is_to_scale[:, None, None], taught, torch.nan)
        terms["depth_error"] = _DEPTH_ERROR_WEIGHT * losses.depth_error_loss(
            outputs["log_depth_error"], said, measured, metric
        )
    if weights.objects:
        parts = object_loss(outputs["objects"], batch["objects"], batch["background"])
        terms |= {name: weights.objects * part for name, part in parts.items()}
    return terms


class Objective(nn.Module):
    """A module, so that DistributedDataParallel can wrap it. `with_heads` adds the boundary and vehicle heads."""

    def __init__(self, model: Model, recipe: Recipe, label_weights: Tensor, with_heads: bool) -> None:
        super().__init__()
        self.model, self._recipe, self._label_weights, self._with_heads = model, recipe, label_weights, with_heads

    def forward(self, batch: Tensors, exits: Mapping[str, float], graph_terms: GraphTerms | None = None) -> Tensors:
        """The terms, by exit and name, and their `total`. An empty batch trains only the graph network."""
        terms: Tensors = {}
        outputs, recipe = {}, self._recipe
        if batch:
            channels = input_channels(batch, recipe.architecture.edges)
            with mixed_precision(self.model.image, channels.device, recipe.bf16):
                outputs = self.model.image(channels, exits, boundary=self._with_heads)
        for name, own in outputs.items():
            found = image_terms(own, batch, recipe.weights, self._label_weights)
            terms |= {f"{name}/{key}": exits[name] * term for key, term in found.items()}
        for name, head in self.model.vehicles.items() if self._with_heads else ():
            if (trunk := recipe.architecture.exits_by_name[name].heads) in outputs and len(batch["vehicle_image"]):
                assert isinstance(head, VehicleHead)
                weight = recipe.weights.vehicles * exits.get(name, getattr(recipe.weights, name))
                parts = vehicle_losses(head, outputs[trunk]["features"], batch)
                terms |= {f"{name}/vehicle_{key}": weight * part for key, part in parts.items()}
        if graph_terms:
            terms |= graph_terms(outputs.get("balanced", {}), batch)
        return terms | {"total": torch.stack(list(terms.values())).sum()}
