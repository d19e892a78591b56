"""Segmented views as our classes. The colours are those of the HoHo data set's Gestalt and ADE20K pictures."""

from __future__ import annotations

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.wireframes.roof_classes import Part, Thing

SKY = len(Thing)
"""A general class of pixels only: it has no points."""

GESTALT_COLOURS: dict[int, tuple[int, ...]] = {
    Part.APEX: (0xEB5830,),
    Part.EAVE_END_POINT: (0xF882E4,),
    Part.FLASHING_END_POINT: (0x470BA1,),
    Part.RIDGE: (0xD6FBF8,),
    Part.RAKE: (0x0D5E2F,),
    Part.EAVE: (0x36F33F,),
    Part.HIP: (0x085934,),
    Part.VALLEY: (0x551B41,),
    Part.FLASHING: (0xA2A220,),
    Part.STEP_FLASHING: (0xA9FFDB,),
    Part.ROOF: (0xD7E8B3,),
    # Siding, masonry, openings, trim, posts, fascia, soffit and the ground line.
    Part.WALL: (
        *(0x83583B, 0x6EBBC6, 0xABFC07, 0x202FF6, 0x703DF0, 0x6E3417, 0x32E9AB),
        *(0xE6F928, 0x7A04E9, 0x97CE3A, 0xBB7BEC, 0x5FE6F0, 0x0266C5, 0x88CE0E),
    ),
    Part.OTHER: (0xD73E8A,),
}
ADE_COLOURS: dict[int, tuple[int, ...]] = {
    Thing.BUILDING: (0xB47878, 0xFF09E0, 0x787878, 0xE6E6E6, 0x08FF33, 0xFF0829, 0xFF00FF, 0xFFB8B8, 0x00FF3D),
    Thing.VEGETATION: (0x04C803, 0xCCFF04, 0xFF0000, 0x0052FF),
    Thing.GROUND: (0x8C8C8C, 0x04FA07, 0xEBFF07, 0x787846, 0x503232, 0x7009FF, 0xFF1F00, 0x000AFF, 0x00C2FF),
    SKY: (0x06E6E6,),
}
THING_OF_LABEL = np.select(
    [c.any_of(c.BUILDING), c.any_of(c.VEGETATION), c.IS_GROUND, c.any_of(c.SKY), c.any_of(c.UNLABELLED)],
    [Thing.BUILDING, Thing.VEGETATION, Thing.GROUND, SKY, Thing.UNLABELLED],
    Thing.OTHER,
).astype(np.uint8)


def _by_colour(rgb: Array, colours: dict[int, tuple[int, ...]], otherwise: int, what: str) -> Array:
    table = np.full(1 << 24, otherwise, np.uint8)
    for value, own in colours.items():
        table[list(own)] = value
    found = table[(rgb[..., 0].astype(np.int32) << 16) | (rgb[..., 1].astype(np.int32) << 8) | rgb[..., 2]]
    if (found == otherwise).all() and len(np.unique(rgb[::8, ::8].reshape(-1, 3), axis=0)) > 200:
        raise Traffic3DError(f"it is not in the {what} colours")
    return found


def roof_classes(pixels: Array) -> Array:
    """From Gestalt colours, or from a grey picture of our own numbers."""
    if pixels.ndim == 3:
        return _by_colour(pixels, GESTALT_COLOURS, Part.UNLABELLED, "Gestalt")
    if pixels.max() > max(Part):
        raise Traffic3DError(f"it is grey, and has values other than the roof classes 0 to {max(Part):d}")
    return pixels


def general_classes(pixels: Array) -> Array:
    """From ADE20K colours, or from a grey picture of Cityscapes train ids such as our own labels."""
    return _by_colour(pixels, ADE_COLOURS, Thing.OTHER, "ADE20K") if pixels.ndim == 3 else THING_OF_LABEL[pixels]
