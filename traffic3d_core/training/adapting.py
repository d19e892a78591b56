"""The recipe that adapts a trained model to a user's own unlabelled recording."""

from __future__ import annotations

from pathlib import Path

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.manifest import TEACHERS, read_manifest
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.training.recipe import Phase, Phases, Recipe, Recording, Source, Teachers, Weights


def adapting_recipe(recording: Path, camera: CameraOptions, model: Path, frames: int, steps: int) -> Recipe:
    """Teachers label frames spread over the recording, and the model is tuned gently on those.

    The encoder stays as it is, so that little of what it knew is lost. Simulated streets, which have exact
    3D labels, keep the vehicle heads in step with the features under them.
    """
    manifest = read_manifest(model)
    if not (model / TEACHERS).is_file():
        raise Traffic3DError(
            f"{model} has no {TEACHERS}, so nothing could label the recording: start from the shipped weights"
        )
    if frames < 1 or steps < 1:
        raise Traffic3DError(f"--frames and --steps must be 1 or more, not {frames} and {steps}")
    described = Recording(
        str(camera.calib.absolute()) if camera.calib else None,
        camera.fov,
        camera.rectified,
        camera.image_topic,
        camera.camera_info_topic,
    )
    own = Source(
        "recording", "recording", "Your own", str(recording.absolute()), share=0.85, frames=frames, camera=described
    )
    simulated = Source(
        "simulation", "simulation", "Traffic3D's own simulator, Apache-2.0", share=0.15, frames=1 + frames // 6
    )
    skipped = Phase(lr=1e-4)
    return Recipe(
        [own, simulated],
        Phases(skipped, Phase(lr=1e-4, steps=steps, frozen=("encoder",)), skipped, skipped),
        manifest.architecture,
        kept_share=0.25,
        zoom_range=(0.7, 1.3),
        weights=Weights(boundary=0.2, objects=0.25, depth=1.2),
        teachers=Teachers(),
        tuning=manifest.tuning,
    )
