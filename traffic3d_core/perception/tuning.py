"""Constants that are fitted to one set of weights, and so are stored with them, in `model.json`."""

from msgspec import Struct


class Tuning(Struct, frozen=True):
    """The defaults take the networks at their word."""

    score_power: float = 1.0
    """A detection's score is its heat raised to this power, so that the default `min_score` suits any model."""
    human_score_power: float = 1.0
    """The same, for a person or a rider."""
    human_min_aspect: float = 0.0
    """Their 2D box is widened to this share of its height."""
    label_penalty: float = 0.0
    """The share of its score that a detection loses if the labels in its box show no such thing."""
    usual_fill: tuple[float, float] = (0.9, 0.5)
    """How much of its box a vehicle's labels fill, and another road user's, for no penalty."""
    deviation_factor: float = 1.0
    """On the graph network's standard deviations, so that they hold nine errors in ten."""
    vehicle_head_weight: float = 0.0
    """The vehicle head's share in a whole car's range."""
    max_push: tuple[float, float] = (1.0, 1.0)
    """How many times further a facade, and vegetation, may be pushed to lie behind what shows below it."""
    depth_error: float = 0.12
    """The relative standard deviation of depth, beyond any that the network predicts."""
    peaks_only: bool = False
    """Whether the heat is a bell on each road user, so that only its peaks are detections."""
    free_margin: float = 4.0
    """By how much, in the logits, a drivable class must beat every other for a cell to be free."""
    obstacle_margin: float = 0.0
    """Ground that beats OBSTACLE by less than this, in the logits, is taken for an obstacle."""


TUNING_OF_FORMATS_1_TO_3 = Tuning(1.0, 0.8, 0.48, 0.4, (0.9, 0.5), 1.25, 0.25, (2.0, 1.6), peaks_only=True)
