"""How `handmill collect` grows with its input: start-up, links, the ledger, long videos and many photos.

    python benchmarks/scale.py [SECTION...] [--minutes 60] [--photos 10000]

Commands run as fresh processes. Memory is the peak of the whole process tree, ffmpeg included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import imageio_ffmpeg
import psutil

from handmill.collection.job import Job
from handmill.collection.roster import Roster
from handmill.media.probing import probe
from handmill.media.sources import plan
from handmill.settings import Settings
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import Batch

DATA = Path(os.environ["HANDMILL_TEST_DATA"]).resolve()
HANDMILL = (sys.executable, "-m", "handmill")
Figures = dict[str, dict[str, float]]


def measured(*command: object) -> dict[str, float]:
    started, peak = time.perf_counter(), 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.2)
    if process.returncode:
        sys.exit(f"{command} failed")
    return {"wall_s": time.perf_counter() - started, "peak_mb": peak / 1e6}


def collected(source: Path, out: Path, *options: object) -> dict[str, float]:
    cost = measured(*HANDMILL, "collect", source, "--out", out, *options)
    return cost | {"hands": sum(record.found for record in Dataset.open(out).ledger)}


def startup(scratch: Path, _: argparse.Namespace) -> Figures:
    clip = DATA / "videos" / "asl" / "yes.mkv"
    collected(clip, scratch / "warm-up")
    plain_flow = "import prefect; prefect.flow(lambda: None, name='empty')()"
    return {
        "import handmill": measured(sys.executable, "-c", "import handmill"),
        "handmill --help": measured(*HANDMILL, "--help"),
        "collect a 2 s clip": collected(clip, scratch / "short"),
        "the same again": collected(clip, scratch / "short"),
        "an empty flow on Prefect's temporary server": measured(sys.executable, "-c", plain_flow),
    }


def links(scratch: Path, _: argparse.Namespace) -> Figures:
    """Plans YouTube links and enters them in a ledger, ten a batch. Nothing is downloaded."""
    (listed := scratch / "links.txt").write_text(
        "".join(f"https://youtu.be/v{n:010d}\n" for n in range(10_000))
    )
    figures: Figures = {}
    with Dataset.create_or_edit(scratch / "ledger") as dataset:
        job = Job(dataset.folder.uri, dataset.claim, Settings(), {"name": "builtin", "sha256": None})
        sources = plan([str(listed)]).sources
        for first in range(0, len(sources), 1000):
            started = time.perf_counter()
            for start in range(first, first + 1000, 10):
                records = [
                    job.record(source, fingerprint="x" * 4800) for source in sources[start : start + 10]
                ]
                dataset.ledger.save(Batch(number=dataset.ledger.next_number, sources=records))
            if first in (0, 9000):
                figures[f"enter sources {first + 1:,} to {first + 1000:,}"] = {
                    "wall_s": time.perf_counter() - started
                }
    started = time.perf_counter()
    assert not Roster(Dataset.open(job.out), job).enrol(plan([str(listed)]).sources)
    return figures | {"plan 10,000 links against that ledger": {"wall_s": time.perf_counter() - started}}


def video(scratch: Path, options: argparse.Namespace) -> Figures:
    """A two-handed signing clip as 1080p H.264, repeated."""
    ffmpeg, loop = (imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error"), scratch / "loop.mp4"
    fill = "fps=30,scale=-2:1080,pad=1920:1080:-1:-1"
    clip = DATA / "videos" / "rsl_slovo_portrait.mp4"
    subprocess.run([*ffmpeg, "-i", clip, "-an", "-vf", fill, "-preset", "veryfast", loop], check=True)
    figures = {}
    for minutes in (options.minutes / 10, options.minutes):
        film, out = scratch / f"{minutes}.mp4", scratch / f"{minutes}-minutes"
        repeats = str(round(minutes * 60 / probe(loop).duration_s) - 1)
        subprocess.run([*ffmpeg, "-stream_loop", repeats, "-i", loop, "-c", "copy", film], check=True)
        figures[f"{minutes:g} minutes of 1080p"] = collected(film, out)
    return figures | {"the same with a new cap": collected(film, out, "--max-per-video", 300)}


def photos(scratch: Path, options: argparse.Namespace) -> Figures:
    """The Ge 2019 photos over and over, with bytes appended so that none is a duplicate."""
    originals = [path.read_bytes() for path in sorted((DATA / "photos" / "ge2019").glob("*.jpg"))]
    figures = {}
    for count in (options.photos // 10, options.photos):
        (folder := scratch / f"{count}-photos").mkdir()
        for number in range(count):
            (folder / f"{number}.jpg").write_bytes(originals[number % len(originals)] + b"%d" % number)
        figures[f"{count:,} photos"] = collected(folder, scratch / f"{count}-photos-out")
    return figures


SECTIONS: dict[str, Callable[[Path, argparse.Namespace], Figures]] = {
    section.__name__: section for section in (startup, links, video, photos)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--photos", type=int, default=10_000)
    parser.add_argument("--json", action="store_true")
    options, figures = parser.parse_args(), {}
    print(f"{'':46}{'wall s':>9}{'peak MB':>9}{'hands':>9}")
    for name in options.sections or SECTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            figures |= (section := SECTIONS[name](Path(scratch), options))
        for label, row in section.items():
            rest = "".join(f"{row[column]:9,.0f}" for column in ("peak_mb", "hands") if column in row)
            print(f"{label:46}{row['wall_s']:9.2f}{rest}", flush=True)
    if options.json:
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
