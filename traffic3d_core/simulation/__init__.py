"""A plain street simulator with exact ground truth."""
