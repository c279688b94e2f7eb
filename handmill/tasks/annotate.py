"""The stages of solving an annotated depth sequence."""

import logging

from handmill.annotation.crops import follow_marks
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.solve import solve
from handmill.annotation.progress import Progress
from handmill.annotation.project import Project, Solution
from handmill.annotation.publish import Publication, publish
from handmill.storage.folder import Folder
from handmill.storage.layout import CONTACT_SHEET
from handmill.tasks.report import ProgressArtifact, show_picture
from handmill.tasks.task import task

log = logging.getLogger(__name__)


@task("Put the crops on the marks")
def gather_evidence(project: Project, progress: Progress) -> Evidence:
    if moved := follow_marks(project, progress):
        log.info("The marks moved %d crops.", moved)
    return Evidence.of(project)


@task("Solve all frames")
def solve_frames(evidence: Evidence, progress: Progress) -> Solution:
    solution = solve(evidence, _also_in_prefect(progress))
    evidence.project.save_solution(solution)
    return solution


@task("Write the dataset")
def write_dataset(evidence: Evidence, solution: Solution, out: str, progress: Progress) -> Publication:
    publication = publish(evidence, solution, out, progress)
    if (folder := Folder.at(out)).exists(CONTACT_SHEET):
        show_picture("contact-sheet", "Meshes over their frames.", folder.read(CONTACT_SHEET))
    return publication


def _also_in_prefect(progress: Progress) -> Progress:
    artifact, stages = ProgressArtifact("progress", "The present stage"), [""]

    def report(name: str, share: float) -> None:
        if name != stages[-1]:
            stages.append(name)
            log.info("%s", name)
        artifact.show(share)
        progress(name, share)

    return report
