"""From pixels to road users and the ground, for one frame."""
