"""The main job: download, frames, detect, fit, filter, write (Kulon et al. 2020, section 3.3)."""

from typing import Annotated

from prefect import flow
from prefect.states import State
from pydantic import Field

from handmill.collection.downloads import Media
from handmill.collection.extract import Extraction
from handmill.collection.job import Job
from handmill.collection.summary import Summary
from handmill.flows.form import CollectForm
from handmill.flows.train import train_if_asked
from handmill.tasks.collect import (
    choose_frames,
    detect,
    detect_in_photos,
    download,
    filter_hands,
    fit,
    follow_people,
    write,
)
from handmill.tasks.report import final_state
from handmill.tasks.session import collecting
from handmill.tasks.task import ends_in_a_line

Sources = Annotated[
    str, Field(description="One a line: a link, or the worker's path to a list, video, photo or folder.")
]
Out = Annotated[str, Field(description="The dataset: a folder on the worker, or s3://bucket/prefix.")]


@flow(name="collect", persist_result=False)
@ends_in_a_line
def collect(sources: Sources, out: Out, settings: CollectForm = CollectForm()) -> "State[Summary]":  # noqa: B008
    """Turn videos and photos into a curated dataset of 3D hand meshes. A rerun does only what is new."""
    with collecting(sources, out, given := settings.settings()) as session:
        for batch in session.batches(for_each_source=find_hands):
            fitted = session.workers.run(fit, session.run.workspace, batch)  # with any further stages
            filtered = filter_hands(session.run, fitted)
            if batch.has_motion:
                filtered = session.workers.run(follow_people, session.run.workspace, filtered)
            write(session.run, filtered)
        summary = session.finish()
    return final_state(train_if_asked(summary, given))


def find_hands(job: Job) -> Extraction:
    if job.source.kind == "photo":
        return detect_in_photos(job)
    video = Media.of_file(job) if job.source.kind == "video" else download(job)
    if job.only_keeps_video:
        return Extraction(sources=[])
    frames = choose_frames(job, video)
    return detect(job, frames)
