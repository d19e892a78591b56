"""Running a task on each bag, with its progress and outcome on the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from rich.progress import Progress

from traffic3d_core.cli.console import console, errors, needs_extra, progress_bars
from traffic3d_core.offline.fleet import Cluster, Task, attempt, on_ray
from traffic3d_core.offline.results import UNFINISHED, Job, Outcome


def _here(task: Task, jobs: list[Job], progress: Progress) -> Iterator[tuple[Job, Outcome]]:
    bar = progress.add_task("")
    for job in jobs:
        progress.reset(bar, description=job.bag.name)
        yield job, attempt(task, job, lambda total: progress.update(bar, total=total, advance=1))


def run_jobs(task: Task, jobs: list[Job], cluster: Cluster) -> list[Job]:
    """Returns those that are done, in their order."""
    failed = set()
    with progress_bars() as progress, needs_extra("ray"):
        spread = progress.track(on_ray(task, jobs, cluster), len(jobs), description="bags")
        for job, outcome in spread if cluster.is_ray else _here(task, jobs, progress):
            for line in filter(None, (*outcome.warnings, outcome.error)):
                errors.print(f"traffic3d: {line}")
            if outcome.summary:
                console.print(outcome.summary)
            else:
                failed.add(job)
    with suppress(OSError):  # it stays if a stopped run left something there
        (jobs[0].out / UNFINISHED).rmdir()
    return [job for job in jobs if job not in failed]
