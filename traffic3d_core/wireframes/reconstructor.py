"""From one building's cloud to its roof: two stages of flow, and the ensemble."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.special import expit

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.networks import OnnxNetwork, default_threads
from traffic3d_core.wireframes.cloud import FEWEST_POINTS, BuildingCloud, by_priority
from traffic3d_core.wireframes.encoding import SIDES, Encoding, encoding
from traffic3d_core.wireframes.ensemble import consensus, decided
from traffic3d_core.wireframes.evidence import shows_a_roof
from traffic3d_core.wireframes.manifest import SHIPPED_WIREFRAME_MODEL, network_file, read_wireframe_manifest
from traffic3d_core.wireframes.roof_classes import Origin
from traffic3d_core.wireframes.slots import Slots, cropped, jittered
from traffic3d_core.wireframes.wireframe import Wireframe

_MOST_POINTS, _MOST_SAMPLES = 50_000, 64
_NARROWEST_M, _WIDEST_M = 1.5, 150.0
_LEAST_AGREEMENT = 0.55


class NoWireframe(Traffic3DError):
    """The points do not show a roof. The message says why."""


@dataclass(frozen=True)
class WireframeConfig:
    """How roofs are reconstructed."""

    samples: int = 16
    """Trajectories in the ensemble."""
    stages: Literal[1, 2] = 2
    """1 leaves out the hull-cropped refinement."""
    seed: int = 0
    """The same seed gives the same wireframes."""
    model: Path | None = None
    """A wireframe model's folder, in place of the shipped one."""

    def __post_init__(self) -> None:
        if not 1 <= self.samples <= _MOST_SAMPLES or self.seed < 0:
            raise Traffic3DError(f"samples must be 1 to {_MOST_SAMPLES}, and the seed 0 or more")


class Reconstructor:
    """Call it with one building's points. It keeps no state, so threads may share it."""

    def __init__(self, config: WireframeConfig | None = None, threads: int = 0) -> None:
        self.config = config or WireframeConfig()
        folder = Path(self.config.model or SHIPPED_WIREFRAME_MODEL)
        self._sizes = read_wireframe_manifest(folder).architecture
        self._networks = {
            (part, network): OnnxNetwork(folder / network_file(part, network), threads or default_threads())
            for part in ("encoder", "denoiser")
            for network in set(self._sizes.stages)
        }

    def __call__(self, points: BuildingCloud | Array) -> Wireframe:
        """Its roof, in the same frame. Raises NoWireframe if the points do not show one."""
        rng, samples = np.random.default_rng(self.config.seed), self.config.samples
        cloud = _usable(points if isinstance(points, BuildingCloud) else BuildingCloud.of(points), rng)
        counts = [len(part) for part in np.array_split(range(samples), min(samples, len(SIDES)))]
        scenes = [encoding(cloud, self._sizes, rng, side=side) for side in range(len(counts))]
        found = [self._flow(0, s, s.scattered(n, self._sizes.slots, rng)) for s, n in zip(scenes, counts, strict=True)]
        if self.config.stages == 2:
            crop, edges = cropped(cloud, Slots.join(found))
            for side, first in enumerate(found):
                scene = encoding(crop, self._sizes, rng, edges, side)
                found[side] = self._flow(1, scene, jittered(scene.frame.inward(first.xyz), len(first), rng))
        slots = Slots.join(found)
        agreed, agreement = consensus([slots.merged(sample) for sample in range(samples)])
        if len((wireframe := decided(agreed)).edges) < 3:
            raise NoWireframe("the points show no roof edges that the samples agree on")
        if agreement < _LEAST_AGREEMENT:
            raise NoWireframe(f"the samples do not agree: they share {agreement:.0%}, and need {_LEAST_AGREEMENT:.0%}")
        if not shows_a_roof(wireframe, cloud):
            raise NoWireframe("the points show walls, and too little of a roof")
        return wireframe

    def _flow(self, stage: int, scene: Encoding, slots: Array) -> Slots:
        """Euler steps from time 0 to 1. Probabilities are averaged along the way."""
        network, steps = self._sizes.stages[stage], self._sizes.steps
        encoded = self._networks["encoder", network](**{name: value[None] for name, value in scene.inputs.items()})
        tokens = {name: encoded[name].repeat(len(slots), 0) for name in ("tokens", "tokens_at")}
        validity, edges = [], []
        for step in range(steps):
            time = np.full(len(slots), step / steps, np.float32)
            flow = self._networks["denoiser", network](("guesses",), slots=slots, time=time, **tokens)
            slots = slots + flow["velocity"] / steps
            validity.append(expit(flow["validity"]))
            edges.append(expit(flow["edges"]))
        return Slots(scene.frame.outward(slots), np.mean(validity, 0), np.mean(edges, 0))


def _usable(cloud: BuildingCloud, rng: np.random.Generator) -> BuildingCloud:
    cloud = cloud[np.isfinite(cloud.xyz.sum(1))]
    measured = cloud.xyz[cloud.origin != Origin.CAMERA]
    if len(measured) < FEWEST_POINTS:
        raise NoWireframe(f"it has {len(measured)} points, and needs {FEWEST_POINTS}")
    across_m = np.hypot(*np.ptp(np.percentile(measured[:, :2], (3, 97), axis=0), axis=0))
    if not _NARROWEST_M < across_m < _WIDEST_M:
        raise NoWireframe(
            f"it is {across_m:.3g} across, and a building must be {_NARROWEST_M:g} to {_WIDEST_M:g} m: is it in metres?"
        )
    return cloud[by_priority(cloud.tiers(), cloud.origin, rng)[:_MOST_POINTS]] if len(cloud) > _MOST_POINTS else cloud
