"""handmill annotate."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from handmill.annotation.progress import Progress
from handmill.annotation.settings import Recording
from handmill.cli.options import Model

annotate = App(name="annotate", help="Annotate a tenth of a depth sequence, and get all of it in 3D.")


@annotate.command(sort_key=0)
def new(project: Path, depth: list[Path], /, *, recording: Annotated[Recording, Parameter(name="*")]) -> None:
    """Start a project: find the hand in each frame, and choose the frames to annotate.

    Args:
        project: The folder to keep the work in.
        depth: A folder of frames, or their files: 16-bit PNG, NYU's packed PNG, or .npy.
    """
    from handmill.annotation.prepare import create_project

    with _progress_bar() as progress:
        info = create_project(project, depth, recording, progress)
    verb = "Confirm the proposed marks in" if info.color else "Annotate"
    print(f"{verb} {len(info.references):,} of the {info.frames:,} frames with `handmill annotate edit`.")


@annotate.command(sort_key=1)
def edit(
    project: Path,
    /,
    *,
    out: str = "",
    model: Model = None,
    port: int | None = None,
    open_browser: Annotated[bool, Parameter(name="--browser")] = True,
) -> None:
    """Annotate in a web page that only this machine can reach. Every change is saved at once.

    Args:
        project: The project's folder.
        out: The dataset that the page's Solve button writes; by default `dataset` within the project.
        port: By default 8765, or any free port if that is in use.
        open_browser: Open the page, if there is a desktop.
    """
    from handmill.annotation.project import Project
    from handmill.threads import one_thread
    from handmill.web.annotate import PAGE, Annotator
    from handmill.web.server import serve

    with one_thread(), Project(project) as opened, Annotator(opened, out) as annotator:
        serve(PAGE, annotator.routes(), port, open_browser)


@annotate.command(name="import", sort_key=2)
def import_(
    project: Path, file: Path, /, *, replace: Annotated[bool, Parameter(negative="")] = False
) -> None:
    """Take confirmed marks from COCO keypoints, as CVAT and other tools write them.

    Args:
        project: The project's folder.
        file: The .json file, or CVAT's zip. Each picture's `file_name` names its frame.
        replace: Give up the marks that those frames have already.
    """
    from handmill.annotation.coco.importing import import_marks
    from handmill.annotation.project import Project
    from handmill.threads import one_thread

    with one_thread(), Project(project) as opened, _progress_bar() as progress:
        count = import_marks(opened, file, replace, progress)
    print(f"Imported the marks of {count:,} frames. Label all frames with `handmill annotate solve`.")


@annotate.command(sort_key=3)
def solve(project: Path, /, *, out: str = "", model: Model = None) -> None:
    """Solve all frames from the annotated ones, and write them as a dataset.

    Args:
        project: The project's folder.
        out: The dataset: a folder, or s3://bucket/prefix; by default `dataset` within the project.
    """
    from handmill.annotation.inference.evidence import Evidence
    from handmill.annotation.project import Project
    from handmill.annotation.publish import check_destination

    with Project(project) as opened:  # a mistake need not wait for Prefect
        if not any(marks.confirmed for marks in opened.marks().values()):
            Evidence.of(opened)
        folder, out = str(opened.folder), check_destination(opened, out)

    from handmill.flows import annotate as flows
    from handmill.launch.local import local_run, result_of

    with local_run(), _progress_bar() as progress:
        flows.watcher.set(progress)
        written = result_of(flows.annotate(folder, out, return_state=True))
    print(f"{written.headline}\nThe dataset is {written.out}")


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    from rich import console, progress

    terminal = console.Console(stderr=True)
    with progress.Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda stage, share: bar.update(task, description=stage, completed=share)
