"""From a project's annotated frames to a dataset of all its frames (Oberweger et al. 2016)."""

import logging
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated

from prefect import flow
from pydantic import Field

from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.progress import Progress, silent
from handmill.annotation.project import Project
from handmill.annotation.publish import Outcome, check_destination
from handmill.tasks.annotate import solve_frames, write_dataset
from handmill.tasks.workers import unvisited

log = logging.getLogger(__name__)

# A caller in this process may watch the stages; Prefect could not store that as a parameter.
watcher: ContextVar[Progress] = ContextVar("watcher", default=silent)


@flow(name="annotate", persist_result=False)
def annotate(
    project: Annotated[str, Field(description="The annotation project: a folder on the worker.")],
    out: Annotated[
        str, Field(description="The dataset: a folder, or s3://bucket/prefix. By default the project's own.")
    ] = "",
) -> Outcome:
    """Solve every frame of a depth sequence from the annotated ones, and write them as a dataset."""
    with Project(Path(project)) as opened:
        evidence, out = Evidence.of(opened), check_destination(opened, out)
        solution = solve_frames(**unvisited(evidence=evidence, progress=watcher.get()))
        outcome = write_dataset(
            out=out, **unvisited(evidence=evidence, solution=solution, progress=watcher.get())
        )
    log.info("%s", outcome.headline)
    return outcome
