"""From a project's annotated frames to a dataset of all its frames (Oberweger et al. 2016)."""

from contextvars import ContextVar
from pathlib import Path
from typing import Annotated

from prefect import flow
from prefect.states import Completed, State
from pydantic import Field

from handmill.annotation.progress import Progress, silent
from handmill.annotation.project import Project
from handmill.annotation.publish import Publication, check_destination
from handmill.tasks.annotate import gather_evidence, solve_frames, write_dataset
from handmill.tasks.task import ends_in_a_line

# A caller in this process may watch the stages; Prefect could not store that as a parameter.
watcher: ContextVar[Progress] = ContextVar("watcher", default=silent)


@flow(name="annotate", persist_result=False)
@ends_in_a_line
def annotate(
    project: Annotated[str, Field(description="The annotation project: a folder on the worker.")],
    out: Annotated[
        str, Field(description="The dataset: a folder, or s3://bucket/prefix. By default the project's own.")
    ] = "",
) -> State[Publication]:
    """Solve every frame of a depth sequence from the annotated ones, and write them as a dataset."""
    with Project(Path(project.strip())) as opened:
        out = check_destination(opened, out.strip())
        evidence = gather_evidence(opened, watcher.get())
        solution = solve_frames(evidence, watcher.get())
        publication = write_dataset(evidence, solution, out, watcher.get())
    return Completed(message=publication.headline, data=publication)
