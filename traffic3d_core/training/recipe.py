"""A training recipe, as read from YAML."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from traffic3d_core.datasets import Layout
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.models.architecture import Architecture, Count, upgraded
from traffic3d_core.perception.tuning import Tuning

Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Side = Annotated[int, Meta(ge=64, multiple_of=32)]
S = TypeVar("S", bound=Struct)
_LR_KEYS = {"rate": "lr", "final_rate_share": "final_lr_share", "encoder_rate_share": "encoder_lr_share"}


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A misspelt key is an error, never a silent default."""


class Recording(Section, frozen=True):
    """What `traffic3d run` would be told about a recording's camera."""

    calib: str | None = None
    fov: float | None = None
    rectified: bool = False
    image_topic: str | None = None
    camera_info_topic: str | None = None


class Source(Section, frozen=True):
    """One data set of the mix."""

    name: Annotated[str, Meta(pattern=r"^[\w-]+$")]
    layout: Layout | Literal["simulation", "recording"]
    terms: str
    """Its credit and licence, which the model folder records."""
    root: str = "."
    """Under the data folder."""
    split: str = "train"
    share: Annotated[float, Meta(ge=0)] = 1.0
    """Its weight among the crops. At 0 its pictures are never read, and its 3D labels train the graph network."""
    zoom: Positive = 1.0
    """For frames with no calibration: the scale that brings them near the network's focal length."""
    scale_by_cars: bool = True
    """For frames with no 3D truth. Turn it off for the camera of a source with LiDAR, whose depth the teacher knows."""
    every: Count = 1
    """Keep one frame in so many."""
    frames: Count = 100
    """How many to simulate, or to take from a recording."""
    camera: Recording = Recording()
    teach: bool = True
    """Teachers are slow. Without them, a source still teaches what it has labels for."""
    cut_out: bool = True
    """Whether the teachers' masker, which is the slowest of them, cuts road users out of it."""

    @property
    def is_taught(self) -> bool:
        """Whether the recipe's teachers, if it has any, label it."""
        return self.teach and self.layout != "simulation"


class Phase(Section, frozen=True):
    """One of the four phases. The learning rate falls along a cosine."""

    lr: Positive
    steps: Annotated[int, Meta(ge=0)] = 0
    epochs: Annotated[float, Meta(ge=0)] = 0
    """Passes over the frames, added to `steps`."""
    batch: Count = 8
    batches: Count = 1
    """A step averages so many, rounded up so that the processes of torchrun get equal shares."""
    echoes: Count = 1
    """How many times each batch is used, for a GPU that learns faster than the cores make crops."""
    crop: tuple[Side, Side] | None = None
    """In place of the recipe's. Small crops teach more in a minute, and large ones teach what fills a picture."""
    final_lr_share: Share = 0.0
    frozen: tuple[str, ...] = ()
    """Patterns for the parts of the image network's body that this phase leaves alone, such as `encoder.blocks.0`."""
    exits_in_turn: bool = False
    """A step trains `balanced` and only one other exit, which weighs more to make up for it."""
    plain: bool = False
    """No pasted road users, night or rain, and half the class balance. End on one, or rare classes abound."""


class Phases(Section, frozen=True):
    """The four phases, in order."""

    segmentation: Phase
    edges: Phase
    graph: Phase
    joint: Phase


class Teachers(Section, frozen=True):
    """Pretrained models that label what the data sets leave out."""

    encoder: str = "vit_base_patch14_dinov2.lvd142m"
    steps: Count = 900
    lessons: Count = 800
    """How many pictures each of the dense teacher's two rounds is fitted on. Each takes 5 MB of the device's memory."""
    fine_tuning_steps: Annotated[int, Meta(ge=0)] = 0
    """Then the dense teacher's encoder is trained too, for so many steps. That needs a GPU."""
    detector: str | None = "facebook/detr-resnet-50"
    """Without one, the model of --start-from gives the boxes."""
    masker: str | None = None
    """A SAM, such as facebook/sam-vit-base, to cut out rare road users, for their labels and for pasting."""
    masks: Count = 500
    """How many it cuts out of each class of a source, tallest first."""
    headings: Count = 100_000
    """About how many of each class of a source get a heading, if it has only 2D boxes."""
    self_training: bool = False
    """The model of --start-from gives the labels, the depth and the boxes, and no teacher is fitted again."""


class Weights(Section, frozen=True):
    """Of the terms of the loss."""

    labels: float = 1.0
    overlap: float = 0.0
    """Of the labels' soft IoU."""
    boundary: float = 0.4
    relational: float = 0.1
    visibility: float = 0.3
    objects: float = 0.3
    depth: float = 0.5
    taught_depth: float = 0.5
    """Of model-labelled depth, as a multiple of `depth`."""
    depth_gradients: float = 0.0
    """Of the differences in depth between nearby cells, likewise."""
    vehicles: float = 0.3
    fast: float = 0.4
    balanced: float = 1.0
    accurate: float = 0.6
    """These three weigh each exit's whole loss."""


class Recipe(Section, frozen=True):
    """Everything that decides a model."""

    sources: Annotated[list[Source], Meta(min_length=1)]
    phases: Phases
    architecture: Architecture = Architecture()
    seed: Annotated[int, Meta(ge=0)] = 0
    pretrained: bool = True
    """Start the encoder from timm's weights."""
    kept_share: Share = 0.0
    """With --start-from, the result is blended with so much of that model, which may beat either alone."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """Of the image network's filters. All else has AdamW."""
    encoder_lr_share: Positive = 1.0
    weight_decay: float = 1e-4
    bf16: bool = True
    crop: tuple[Side, Side] = (320, 256)
    """Width and height."""
    zoom_range: tuple[Positive, Positive] = (0.75, 1.45)
    class_balance: Share = 0.0
    """Each class weighs its frequency to the power of minus this."""
    rare_share: Share = 0.0
    """Of the crops, which are aimed at a road user other than an ordinary car, from whichever frames have one."""
    remounted_share: Share = 0.12
    """Of the crops, which are seen as if from another height."""
    pasted_share: Share = 1.0
    """Of the crops, which may get road users that the masker cut out. A long run would learn those by heart."""
    obstacle_share: Share = 0.35
    """Of the crops, which get things of no known class. As many get flat marks, which must stay free."""
    blinded_share: Share = 0.08
    """Of the crops, which are covered, blurred, rotated or filled by a near surface."""
    virtual_graphs: Count = 1000
    """How many scenes to make for the graph network, from 3D labels seen through virtual cameras."""
    int8_crops: Annotated[int, Meta(ge=0)] = 64
    """How many crops the ranges of the int8 networks are measured on. At 0 they stay in float32."""
    weights: Weights = Weights()
    teachers: Teachers | None = None
    tuning: Tuning = Tuning()
    """Constants that were fitted to the finished weights, for `model.json`."""

    def __post_init__(self) -> None:
        if len({source.name for source in self.sources}) < len(self.sources):
            raise ValueError("it has two sources of one name")
        if not any(source.share for source in self.sources):
            raise ValueError("it has no source with a share above 0")


class _Kind(Struct):
    model: Literal["wireframes"] | None = None


def _with_lr(document: Any) -> Any:
    """Recipes up to 0.3.0 have `rate` in their keys where ours have `lr`."""
    if not isinstance(document, dict):
        return document
    return {_LR_KEYS.get(key, key): _with_lr(value) for key, value in document.items()}


def read_as(path: Path, kind: type[S]) -> S:
    """A YAML file, as a recipe of some kind."""
    try:
        document = msgspec.yaml.decode(path.read_bytes())
        return msgspec.convert(_with_lr(upgraded(document) if kind is Recipe else document), kind, strict=False)
    except msgspec.DecodeError as error:
        raise Traffic3DError(f"{path} is not a recipe: {' '.join(str(error).split())}") from error


def read_recipe(path: Path) -> Recipe:
    """The recipe of a scene model."""
    return read_as(path, Recipe)


def is_for_wireframes(path: Path) -> bool:
    """Whether a recipe trains the wireframe model."""
    return read_as(path, _Kind).model == "wireframes"
