"""The time and peak memory of `handmill annotate` on a long depth sequence.

    python benchmarks/annotation_memory.py [--frames 30000] [--json]

3,000 frames are rendered, and played forwards and backwards to make up the length. A hundredth are marked.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import harness
from annotation_scene import INTRINSICS, render_sequence

from handmill.annotation.project import Project

RENDERED = 3000


def measure(folder: Path, count: int) -> harness.Rows:
    truth = render_sequence(harness.data(), 0, slice(RENDERED), folder / "rendered")
    there_and_back = [*range(len(truth.joints)), *reversed(range(len(truth.joints)))]
    originals = [there_and_back[frame % len(there_and_back)] for frame in range(count)]
    (depth := folder / "depth").mkdir()
    for frame, original in enumerate(originals):
        (depth / f"{frame}.png").hardlink_to(folder / f"rendered/depth_{original}.png")
    annotate, work = (*harness.HANDMILL, "annotate"), folder / "project"
    options = ("--intrinsics", *INTRINSICS, "--unit-mm", 1, "--share", 0.01)
    new = harness.measured(*annotate, "new", work, depth, *options)
    with Project(work) as project:
        for frame in project.info.references:
            project.save_marks(frame, truth.marks(originals[frame]))
    return {"new": new, "solve": harness.measured(*annotate, "solve", work)}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--frames", type=int, default=30_000)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        result = measure(Path(folder), options.frames)
    harness.show(f"{options.frames:,} frames", result)
    harness.finish(options, {"frames": options.frames} | result)


if __name__ == "__main__":
    main()
