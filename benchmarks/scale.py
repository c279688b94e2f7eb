"""How `handmill collect` grows with its input: start-up, links, the ledger, long videos and many photos.

    python benchmarks/scale.py [--only startup links video photos] [--minutes 60] [--photos 10000]

Commands run as fresh processes. Memory is the peak of the whole process tree, ffmpeg included.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import imageio_ffmpeg

from handmill.collection.job import record_of
from handmill.collection.run import Request, open_run
from handmill.media.probing import probe
from handmill.media.sources import plan
from handmill.settings import Settings
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import Batch

DATA = harness.data()
Figures = dict[str, dict[str, float]]


def collected(source: Path, out: Path, *options: object) -> dict[str, float]:
    cost = harness.measured(*harness.HANDMILL, "collect", source, "--out", out, *options)
    return cost | {"hands": sum(record.found for record in Dataset.open(out).ledger)}


def startup(options: argparse.Namespace) -> Figures:
    clip = DATA / "videos" / "asl" / "yes.mkv"
    collected(clip, options.scratch / "warm-up")
    plain_flow = "import prefect; prefect.flow(lambda: None, name='empty')()"
    return {
        "import handmill": harness.measured(sys.executable, "-c", "import handmill"),
        "handmill --help": harness.measured(*harness.HANDMILL, "--help"),
        "collect a 2 s clip": collected(clip, options.scratch / "short"),
        "the same again": collected(clip, options.scratch / "short"),
        "an empty flow on Prefect's temporary server": harness.measured(sys.executable, "-c", plain_flow),
    }


def links(options: argparse.Namespace) -> Figures:
    """Plans YouTube links and enters them in a ledger, ten a batch. Nothing is downloaded."""
    (listed := options.scratch / "links.txt").write_text(
        "".join(f"https://youtu.be/v{n:010d}\n" for n in range(10_000))
    )
    figures: Figures = {}
    with Dataset.create_or_edit(options.scratch / "ledger") as dataset:
        dataset.update(settings={"fps": 5})
        sources = plan([str(listed)]).sources
        for first in range(0, len(sources), 1000):
            started = time.perf_counter()
            for start in range(first, first + 1000, 10):
                records = [
                    record_of(source, fingerprint="x" * 4800) for source in sources[start : start + 10]
                ]
                dataset.ledger.save(Batch(number=dataset.ledger.next_number, sources=records))
            if first in (0, 9000):
                figures[f"enter sources {first + 1:,} to {first + 1000:,}"] = {
                    "wall_s": time.perf_counter() - started
                }
    started = time.perf_counter()
    with open_run(Request(plan([str(listed)]), dataset.folder.uri, Settings())) as run:
        assert not run.jobs
    return figures | {"plan 10,000 links against that ledger": {"wall_s": time.perf_counter() - started}}


def video(options: argparse.Namespace) -> Figures:
    """A two-handed signing clip as 1080p H.264, repeated."""
    ffmpeg, loop = (imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error"), options.scratch / "loop.mp4"
    fill = "fps=30,scale=-2:1080,pad=1920:1080:-1:-1"
    clip = DATA / "videos" / "rsl_slovo_portrait.mp4"
    subprocess.run([*ffmpeg, "-i", clip, "-an", "-vf", fill, "-preset", "veryfast", loop], check=True)
    figures = {}
    for minutes in (options.minutes / 10, options.minutes):
        film, out = options.scratch / f"{minutes}.mp4", options.scratch / f"{minutes}-minutes"
        repeats = str(round(minutes * 60 / probe(loop).duration_s) - 1)
        subprocess.run([*ffmpeg, "-stream_loop", repeats, "-i", loop, "-c", "copy", film], check=True)
        figures[f"{minutes:g} minutes of 1080p"] = collected(film, out)
    return figures | {"the same with a new cap": collected(film, out, "--max-per-video", 300)}


def photos(options: argparse.Namespace) -> Figures:
    """The Ge 2019 photos over and over, with bytes appended so that none is a duplicate."""
    originals = [path.read_bytes() for path in sorted((DATA / "photos" / "ge2019").glob("*.jpg"))]
    figures = {}
    for count in (options.photos // 10, options.photos):
        (folder := options.scratch / f"{count}-photos").mkdir()
        for number in range(count):
            (folder / f"{number}.jpg").write_bytes(originals[number % len(originals)] + b"%d" % number)
        figures[f"{count:,} photos"] = collected(folder, options.scratch / f"{count}-photos-out")
    return figures


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--photos", type=int, default=10_000)
    with tempfile.TemporaryDirectory() as scratch:
        parser.set_defaults(scratch=Path(scratch))
        harness.run_parts(parser, startup, links, video, photos)


if __name__ == "__main__":
    main()
