"""The peak memory of choosing references, solving and writing a long depth sequence.

    python benchmarks/annotation_memory.py [--frames 30000] [--json]

To save time, 300 frames are rendered, and then each is held still to make up the length.
Reading frames is not measured at length: it holds a few of them at a time.
"""

import argparse
import json
import logging
import os
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from annotation_scene import INTRINSICS, render_sequence

from handmill.annotation.evidence import Evidence
from handmill.annotation.prepare import create_project
from handmill.annotation.project import Project
from handmill.annotation.publish import publish
from handmill.annotation.settings import Recording
from handmill.annotation.similarity import choose_references, neighbour_graph
from handmill.annotation.solve import solve

RENDERED = 300
SHARE = 0.01
_COPY = "INSERT INTO hands SELECT ?, by_person, centre, descriptor, crop FROM hands WHERE frame = ?"


def measure(folder: Path, count: int) -> dict:
    truth = render_sequence(Path(os.environ["HANDMILL_TEST_DATA"]), 0, slice(RENDERED), folder / "depth")
    create_project(folder, [folder / "depth"], Recording(intrinsics=INTRINSICS, unit_mm=1))
    originals = [*range(RENDERED), *np.linspace(0, RENDERED - 1, count - RENDERED).astype(int).tolist()]
    started = time.perf_counter()
    with Project(folder) as project:
        with project.database.transaction() as connection:
            connection.executemany(_COPY, list(enumerate(originals))[RENDERED:])
        project.update(frames=count)
        for frame in choose_references(neighbour_graph(project.database.hands()[1]), int(SHARE * count)):
            project.save_marks(frame, truth.marks(originals[frame]))
        solution = solve(evidence := Evidence.of(project))
        project.save_solution(solution)
        outcome = publish(evidence, solution, str(folder / "dataset"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "frames": count,
        "kept": outcome.kept,
        "peak_gb": peak / 1e9,
        "seconds": time.perf_counter() - started,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--frames", type=int, default=30_000, help=f"at least {RENDERED}")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("handmill").setLevel(logging.ERROR)
    with TemporaryDirectory() as folder:
        result = measure(Path(folder), arguments.frames)
    for name, value in result.items():
        print(f"{name:12}{round(value, 2):>10}")
    if arguments.json:
        print(json.dumps(result))


if __name__ == "__main__":
    main()
