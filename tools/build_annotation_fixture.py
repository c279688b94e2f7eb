"""Write a tiny annotation project of the present format, from rendered frames.

    python -m tools.build_annotation_fixture tests/fixtures/v2/annotation

A fixture stands for projects that users already have: build one for each new format, and never rebuild it.
Its marks come from the renderer, and `truth.npy` holds the rendered joints in millimetres.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

from handmill.annotation.project import Project
from tests.annotation.scene import annotate, new_project, render


def main(folder: Path) -> None:
    joints_mm = render(folder / "depth", frames=10)
    with Project(new_project(folder, folder / "depth", share=0.2)) as project:
        annotate(project, joints_mm)
    shutil.rmtree(folder / "depth")
    (folder / "tmp").rmdir()
    np.save(folder / "truth.npy", joints_mm.astype(np.float32))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
