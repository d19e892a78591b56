"""How a model's networks are built. A recipe chooses this, and the model folder records it."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

Count = Annotated[int, Meta(gt=0)]
EdgeMethod = Literal["sobel", "canny", "none"]
GraphKind = Literal["sage", "gatv2", "hybrid", "mlp"]
OperatingPoint = Literal["fast", "balanced", "accurate"]


class Exit(Struct, frozen=True, forbid_unknown_fields=True):
    """An operating point: where it leaves the trunk, what it is given, and its heads."""

    name: OperatingPoint
    blocks: Count
    """How many BiFPN blocks come before it."""
    focal_px: Annotated[float, Meta(gt=0)] = 540.0
    """Images are resampled to about this focal length."""
    mirrored: bool = False
    """Average its answer with that of `balanced` on the mirror image."""
    vertices: Literal[0, 488, 828, 1352] = 0
    """Of its vehicle meshes. At 0 it has no vehicle head."""
    keypoints: Literal["coordinates", "heatmaps"] = "coordinates"
    shared: bool = False
    """It has no label, object or depth head of its own, and runs `balanced`'s at its own focal length."""

    @property
    def heads(self) -> str:
        """The exit whose heads it runs."""
        return "balanced" if self.shared else self.name

    @property
    def cost(self) -> float:
        """Proportional to the pixels that it looks at."""
        return self.focal_px**2 * (1 + self.mirrored)


class Architecture(Struct, frozen=True, forbid_unknown_fields=True):
    """The image network and the graph network."""

    configuration: Literal["default", "paper"] = "default"
    """`paper` is the UNet, which gives labels only, and a graph network that gives embeddings only."""
    edges: EdgeMethod = "sobel"
    encoder: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    """A timm model. The UNet has its own."""
    width: Count = 64
    """Channels of the BiFPN, or the UNet's f."""
    graph: GraphKind = "hybrid"
    neck: Literal["separable", "residual"] = "separable"
    """`separable` is EfficientDet's BiFPN. `residual` has full convolutions, and is wider at the coarser levels."""
    heads: Literal["separable", "full"] = "separable"
    """The heads' convolutions at stride 8."""
    exits: tuple[Exit, ...] = (
        Exit("fast", 2, 410.0, vertices=488),
        Exit("balanced", 3, 576.0, vertices=828),
        Exit("accurate", 5, 576.0, mirrored=True, vertices=1352, keypoints="heatmaps"),
    )

    def __post_init__(self) -> None:
        names = [each.name for each in self.exits]
        if "balanced" not in names or len(set(names)) < len(names):
            raise ValueError("exits must have different names, and one must be balanced")
        if any(each.shared and each.blocks != self.exits[names.index("balanced")].blocks for each in self.exits):
            raise ValueError("a shared exit must have as many blocks as balanced")

    @property
    def is_paper(self) -> bool:
        """Whether this is the proposal as written."""
        return self.configuration == "paper"

    @property
    def exits_by_name(self) -> dict[str, Exit]:
        """The exits by name, cheapest first. The UNet has only `balanced`, and no vehicle head."""
        found: dict[str, Exit] = {each.name: each for each in sorted(self.exits, key=lambda e: (e.cost, e.blocks))}
        return {"balanced": structs.replace(found["balanced"], vertices=0)} if self.is_paper else found

    @property
    def focal_px(self) -> float:
        """Of `balanced`. Training zooms around it."""
        return self.exits_by_name["balanced"].focal_px


def upgraded(document: Any) -> Any:
    """A manifest or a recipe, with the `blocks` and `focal_px` of format 1 as the one exit that they describe."""
    given = document.get("architecture") if isinstance(document, dict) else None
    if not isinstance(given, dict) or "exits" in given:
        return document
    if old := {key: given.pop(key) for key in ("blocks", "focal_px") if key in given}:
        given["exits"] = [{"name": "balanced", "blocks": 3} | old]
    return document
