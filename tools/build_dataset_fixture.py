"""Build the tiny dataset, and its labels-only copy, that every later version of handmill must open.

    python tools/build_dataset_fixture.py

Run it once for each format version. A fixture that has been released is never built again.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import handmill
from handmill.hand.model import load_model
from handmill.hand.synthetic import demo_clip
from handmill.media.encoding import write_video
from handmill.sharing.export import export
from handmill.storage.ledger import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures" / f"v{FORMAT_VERSION}"


def main() -> None:
    for name in ("dataset", "labels"):
        shutil.rmtree(FIXTURES / name, ignore_errors=True)
    with TemporaryDirectory() as scratch:
        clip = demo_clip(load_model())
        write_video(video := Path(scratch, "synthetic-demo.mp4"), clip.frames, clip.fps)
        # Four hands are found and three kept, so that the fixture has a dropped one.
        summary = handmill.collect(video, FIXTURES / "dataset", fps=0.8, max_per_video=3, motion=True)
    export(FIXTURES / "dataset", "labels", FIXTURES / "labels")
    print(f"Wrote {summary.kept} samples to {FIXTURES}")


if __name__ == "__main__":
    main()
