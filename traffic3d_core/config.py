"""The pipeline's settings. Command options and ROS parameters derive from this class."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from traffic3d_core.classes import NAMES
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.models.architecture import OperatingPoint

_SHIPPED_MODEL = Path(__file__).parent / "weights"


def setting(default: Any, description: str, limits: tuple[float, float] | None = None) -> Any:
    """A dataclass field that describes itself."""
    return field(default=default, metadata={"description": description, "limits": limits})


def check_settings(settings: Any) -> None:
    """Refuse a value that is outside its setting's choices or limits."""
    hints = get_type_hints(type(settings))
    for each in fields(settings):
        value, hint, limits = getattr(settings, each.name), hints[each.name], each.metadata["limits"]
        if get_origin(hint) is Literal and value not in get_args(hint):
            raise Traffic3DError(f"{each.name} must be {' or '.join(get_args(hint))}, not {value!r}")
        if limits and not limits[0] <= value <= limits[1]:
            raise Traffic3DError(f"{each.name} must be from {limits[0]} to {limits[1]}, not {value!r}")


@dataclass(frozen=True)
class PipelineConfig:
    """How the pipeline runs."""

    operating_point: Literal[OperatingPoint, "auto"] = setting(
        "balanced", "fast, balanced or accurate; or auto, the most accurate that keeps within latency_budget_ms."
    )
    model: Path | None = setting(None, "A model folder from `traffic3d train`. Empty means the shipped weights.")
    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto", "auto is CUDA where it works, and otherwise the CPU. cuda makes a GPU that fails an error."
    )
    geometry: Literal["auto", "paper"] = setting(
        "auto", "auto gives metres. paper is the Traffic3D paper's baseline, for comparison, and is not in metres."
    )
    min_score: float = setting(0.45, "Detections that score less are left out.", (0.05, 1.0))
    points: int = setting(10_000, "The most points in a metric cloud.", (2_000, 20_000))
    threads: int = setting(0, "CPU threads for the network. 0 means one a core, up to four.", (0, 256))
    latency_budget_ms: float = setting(50.0, "How long the pipeline may take for a frame, under auto.", (1, 10_000))
    meshes: bool = setting(False, "Give each vehicle a mesh, which also takes its cuboid's place in the cloud.")
    tracking: bool = setting(True, "Give the road users of a sequence stable ids, filtered poses and velocities.")
    motion: bool = setting(True, "While tracking, measure the camera's motion and the depth from the moving picture.")
    drivable: tuple[str, ...] = setting(("road", "sidewalk"), "Which of road, sidewalk and terrain may be free ground.")
    ego_mask: Path | None = setting(None, "An image of the camera's shape, white where it sees our own vehicle.")

    def __post_init__(self) -> None:
        check_settings(self)
        if not set(self.drivable) <= {"road", "sidewalk", "terrain"}:
            raise Traffic3DError(f"drivable must be a list of road, sidewalk or terrain, not {self.drivable!r}")
        object.__setattr__(self, "drivable", tuple(self.drivable))

    @property
    def drivable_labels(self) -> tuple[int, ...]:
        """The train ids of `drivable`."""
        return tuple(map(NAMES.index, self.drivable))

    @property
    def model_folder(self) -> Path:
        """`model`, or the shipped one."""
        return Path(self.model or _SHIPPED_MODEL).expanduser()
