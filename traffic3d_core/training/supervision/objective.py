"""The loss of the image network and the vehicle heads on one batch."""

from __future__ import annotations

from torch import Tensor

from traffic3d_core.inference.torch_model import Model
from traffic3d_core.models.vehicle_head import VehicleHead
from traffic3d_core.training.recipe import Phase, Recipe, Weights
from traffic3d_core.training.supervision import losses
from traffic3d_core.training.supervision.label_sets import class_probabilities, set_overlap_loss
from traffic3d_core.training.supervision.vehicle_losses import vehicle_losses

Tensors = dict[str, Tensor]


def exit_weights(recipe: Recipe, phase: Phase, step: int) -> dict[str, float]:
    """The exits that a step trains, and the weight of each one's loss."""
    weights = {name: getattr(recipe.weights, name) for name in recipe.architecture.points}
    if phase.exits_in_turn and (others := [name for name in weights if name != "balanced"]):
        chosen = others[step % len(others)]
        return {"balanced": weights["balanced"], chosen: len(others) * weights[chosen]}
    return weights


def image_terms(outputs: Tensors, batch: Tensors, weights: Weights, label_weights: Tensor) -> Tensors:
    """Of one exit: labels, and if it has them, depth and objects."""
    labels, edges = batch["labels"], outputs["edges"] * ("boundary" in outputs)
    probabilities = class_probabilities(outputs["logits"])
    loss = losses.edge_weighted_cross_entropy(probabilities, labels, edges, label_weights)
    if "boundary" in outputs:
        cell_px = batch["channels"].shape[-1] // labels.shape[-1]
        boundary = losses.boundary_loss(outputs["boundary"], labels, reach=2 // cell_px)
        loss = losses.combined_segmentation_loss(loss, boundary, weights.boundary)
    terms = {"labels": weights.labels * loss}
    if weights.overlap:
        terms["overlap"] = weights.overlap * set_overlap_loss(probabilities, labels)
    if "objects" in outputs and weights.depth:
        targets = (batch[name] for name in ("measured_depth", "taught_depth", "is_to_scale"))
        terms["depth"] = weights.depth * losses.depth_loss(outputs["log_pixel_m"], *targets)
    if "objects" in outputs and weights.objects:
        parts = losses.object_loss(outputs["objects"], batch["objects"], batch["object_weight"])
        terms |= {name: weights.objects * part for name, part in parts.items()}
    return terms


def vehicle_terms(model: Model, point: str, outputs: Tensors, batch: Tensors, weights: Weights) -> Tensors:
    """Of one exit's vehicle head, if it has one and the batch has vehicles."""
    if point not in model.vehicles or not len(batch["vehicle_image"]):
        return {}
    head = model.vehicles[point]
    assert isinstance(head, VehicleHead)
    return {
        f"vehicle_{name}": weights.vehicles * part
        for name, part in vehicle_losses(head, outputs["features"], batch).items()
    }
