"""What the networks' tensors mean: the contract between torch, its ONNX export and the stages."""

import numpy as np

from traffic3d_core.arrays import Array

CHANNELS_FROM_BYTES = np.array(
    [
        [1, 0, 0, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 0, 0, 0, 0],
        [0, 0, 1, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 1, 1, -1],
        [0, 0, 0, 1, 0, 0, 0, 0],
    ]
)
"""Stage 1's five channels, times 255, from the eight bytes of a pixel. The row runs from -1 to 3, so it takes four."""

CANNY_SHARPNESS = 20.0
CANNY_WEIGHTS = {0.3: 0.7, 0.1: 0.3}  # by threshold on the gradient; the paper leaves the two thresholds open

CELL_PX = 4
"""Side of a cell of the default network's labels and depth."""
OBJECT_CELL_PX = 8

# Channels of the object map, at each cell.
HEAT = 0  # logit of the overlap between this cell's box and a true one
CLASS = slice(1, 9)  # logits over classes.OBJECTS
SIDES = slice(9, 13)  # log of the pixels from here to the box's left, top, right and bottom
HEADING = slice(13, 17)  # cos a, sin a, cos 2a, sin 2a, where a is the heading less the azimuth of the box's middle
SIZE = slice(17, 20)  # log of the size over the class's typical size
OBJECT_CHANNELS = 20

VISIBILITY = ("ok", "covered", "blurred", "rotated", "near surface")
"""Channels of the visibility map: logits of why a cell cannot be seen."""
VISIBILITY_CELL_PX = 32

# Columns of the graph network's inputs.
GEOMETRY_COLUMNS = 10  # centre, size and quaternion
CUE_COLUMNS = 28  # see perception/lift.py
EDGE_COLUMNS = 5  # distance, adjacency and offset
FEATURE_COLUMNS = 64  # of its embedding

# Columns of its corrections. A second set of the same columns follows, with the log of each one's deviation.
SHIFT = slice(0, 3)  # along the ray, to its left, and up, as shares of the range
RESIZE = slice(3, 6)  # log of the factor
TURN = 6  # radians
TILT = slice(7, 9)  # the true normal's forward and left parts, read at the ground's node
LIFT = 9  # log of the factor on the camera's height, likewise
CORRECTION_COLUMNS = 10


def bytes_from_channels(channels: Array) -> Array:
    """…×5 channels as the …×8 bytes, over 255."""
    return (channels @ CHANNELS_FROM_BYTES - [0, 0, 0, 0, 0, 1, 2, 0]).clip(0, 1)
