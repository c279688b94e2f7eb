"""The labels-only copy, as a format."""

from handmill.sharing.job import Job
from handmill.sharing.labels import NAMES, write_labels

__all__ = ["NAMES", "write"]


def write(job: Job) -> None:
    write_labels(job.dataset, job.out)
