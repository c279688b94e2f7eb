"""What the search for duplicates costs, and which copies of real clips it finds.

python benchmarks/duplicates.py [--only search copies] [--clips 100000]
"""

import argparse
import subprocess
import tempfile
import time
from itertools import combinations
from pathlib import Path

import harness
import imageio_ffmpeg
import numpy as np
import pyarrow as pa

from handmill.detection.registry import load_detector
from handmill.filtering.duplicates import Originals, same_hands
from handmill.media.fingerprint import fingerprint, thumbnail
from handmill.media.probing import probe
from handmill.media.video import read_frames, sample

Figures = dict[str, dict[str, float]]
COPIES = {"re-encoded": "-crf 23", "two thirds the size, coarse": "-crf 28 -vf scale=trunc(iw/3)*2:-2"}


def search(options: argparse.Namespace) -> Figures:
    """Clips of one length in one room, which share half their motion. Each is searched for, then added."""
    random, originals, figures, cpu_s = np.random.default_rng(0), Originals(), {}, 0.0
    room = np.tile(random.uniform(60, 190, (16, 16)), (12, 1, 1))
    room[:, 4:12, 4:12] += random.normal(0, 8, (12, 8, 8))
    for number in range(1, options.clips + 1):
        greys = room.copy()
        greys[:, 4:12, 4:12] += random.normal(0, 8, (12, 8, 8))
        text, started = fingerprint(np.arange(12) / 5, greys.astype(np.uint8)), time.process_time()
        assert not any(originals.same_pictures(str(number), 2.4, text))
        originals.add(str(number), f"{number:064x}", 2.4, text)
        cpu_s += time.process_time() - started
        if number in (options.clips // 100, options.clips // 10, options.clips):
            figures[f"{number:,} clips"] = {"cpu_s": cpu_s, "peak_gb": harness.peak_bytes() / 1e9}
    return figures


def copies(options: argparse.Namespace) -> Figures:
    """Every second sign, and the clips from the wild: those that played no part in setting the thresholds."""
    data = harness.data()
    paths = [*sorted((data / "videos/asl").iterdir())[1::2], *sorted((data / "truth/wild/media").iterdir())]
    clips, originals, figures = {str(path): _collected(path) for path in paths}, Originals(), {}
    for name, (duration_s, text, _) in clips.items():
        originals.add(name, None, duration_s, text)
    for kind, encoding in COPIES.items():
        found = []
        for name, (_, _, hands) in clips.items():
            with tempfile.TemporaryDirectory() as scratch:
                ffmpeg = [
                    imageio_ffmpeg.get_ffmpeg_exe(),
                    "-v",
                    "error",
                    "-i",
                    name,
                    "-an",
                    *encoding.split(),
                ]
                subprocess.run([*ffmpeg, "-preset", "veryfast", copy := Path(scratch, "a.mp4")], check=True)
                duration_s, text, own = _collected(copy)
            looks_same = name in originals.same_pictures("copy", duration_s, text)
            found.append((looks_same, looks_same and same_hands(hands, own)))
        pictures, both = np.sum(found, axis=0).tolist()
        figures[kind] = {"pairs": len(found), "same_pictures": pictures, "same_hands": both}
    others = [same_hands(a[2], b[2]) for a, b in combinations(clips.values(), 2)]
    alike = sum(len(list(originals.same_pictures(name, *clip[:2]))) for name, clip in clips.items())
    return figures | {
        "different clips": {"pairs": len(others), "same_pictures": alike, "same_hands": sum(others)}
    }


def _collected(path: Path) -> tuple[float, str, pa.Table]:
    """A video's length, fingerprint and hands."""
    video, thumbnails, rows = probe(path), [], []
    indices = sample(video, 5)
    for frame, hands in load_detector("builtin").detect(path, read_frames(video, indices)):
        thumbnails.append(thumbnail(frame))
        where = {"timestamp": frame.timestamp, "width": video.width, "height": video.height}
        rows += [
            where | {"keypoints": h.keypoints.tolist(), "confidence": h.confidence.tolist()} for h in hands
        ]
    return video.duration_s, fingerprint(video.timestamps[indices], thumbnails), pa.Table.from_pylist(rows)


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--clips", type=int, default=100_000)
    harness.run_parts(parser, search, copies)
