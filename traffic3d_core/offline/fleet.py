"""Many bags: one after another, or spread over a Ray cluster."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.offline.results import Job, Outcome

Task = Callable[[Job, Callable[[int], None]], Outcome]
_RETRIES = 3  # of a job whose worker died


@dataclass(frozen=True)
class Cluster:
    """Where bags are processed. By default, here and one at a time."""

    workers: int = 0
    """Start a Ray cluster of so many workers on this machine."""
    ray_address: str | None = None
    """Use a running Ray cluster, whose machines all see the bags and --out at the same paths."""

    def __post_init__(self) -> None:
        if self.workers < 0 or (self.workers and self.ray_address):
            raise Traffic3DError("give a positive number of --workers or a --ray-address, not both")

    @property
    def is_ray(self) -> bool:
        """Whether jobs leave this process."""
        return bool(self.workers or self.ray_address)


def attempt(task: Task, job: Job, advance: Callable[[int], None] = lambda _: None) -> Outcome:
    """One bad bag is an outcome, and does not stop the others."""
    try:
        return task(job, advance)
    except (Traffic3DError, OSError) as error:
        return Outcome(error=str(error))


def on_ray(task: Task, jobs: list[Job], cluster: Cluster) -> Iterator[tuple[Job, Outcome]]:
    """The outcome of each job, as it ends. Each takes one core."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    if cluster.ray_address:
        ray.init(cluster.ray_address, logging_level=logging.ERROR)
    else:
        ray.init(
            "local",
            num_cpus=cluster.workers,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )
    try:
        remote = ray.remote(num_cpus=1, max_retries=_RETRIES)(attempt)
        running = {remote.remote(task, job.for_worker()): job for job in jobs}
        while running:
            (done,), _ = ray.wait(list(running))
            job = running.pop(done)
            try:
                yield job, ray.get(done)
            except ray.exceptions.RayError as error:
                yield job, Outcome(error=f"{job.bag}: its worker failed: {str(error).strip().splitlines()[-1]}")
    finally:
        ray.shutdown()
