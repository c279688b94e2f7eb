"""The time and peak memory of each export, for one video and for one that is ten times as long.

    python benchmarks/exports.py [--seconds 12] [--formats webdataset gltf ...]

The video is 320 x 240 at 20 frames a second, with two scripted hands, all of which are kept. So it is one
source and one sequence, the hardest case for streaming. Each export has a process of its own, and its time
leaves out the imports.
"""

import json
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import get_args

import harness

from handmill.sharing.options import Format

sys.path.append(str(Path(__file__).parent.parent))


def build(folder: Path, seconds: float) -> int:
    """The number of samples."""
    from handmill.storage.dataset import Dataset
    from tests.collecting import collect
    from tests.motion.scenes import MOTION, film

    folder.mkdir()
    collect([film(folder, "hands", seconds)], folder / "dataset", **MOTION, max_per_video=10**6)
    return sum(source.kept for source in Dataset.open(folder / "dataset").ledger)


def measure(dataset: Path, form: Format) -> dict[str, float]:
    """The peak is that of this process. ffmpeg, which some formats run, holds a few frames."""
    from handmill.sharing.export import export

    import_module(f"handmill.sharing.formats.{form}")
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        export(dataset, form, out)
        seconds = time.perf_counter() - started
        size = sum(path.stat().st_size for path in Path(out).rglob("*") if path.is_file())
    return {"s": seconds, "peak_mb": harness.peak_bytes() / 1e6, "written_mb": size / 1e6}


def apart(*arguments: object) -> dict[str, float]:
    """In a process of its own. Its peak starts at this one's, so this one does no work."""
    return json.loads(subprocess.check_output([sys.executable, __file__, *map(str, arguments)]))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=12, help="the length of the shorter video")
    parser.add_argument("--formats", nargs="+", choices=get_args(Format), default=get_args(Format))
    parser.add_argument("--build", type=Path, help="only build a dataset there")
    parser.add_argument("--measure", type=Path, help="only export that dataset, in the first format")
    options = parser.parse_args()
    if options.build:
        return print(json.dumps({"samples": build(options.build, options.seconds)}))
    if options.measure:
        return print(json.dumps(measure(options.measure, options.formats[0])))
    with tempfile.TemporaryDirectory() as scratch:
        folders, rows = {times: Path(scratch, f"{times}x") for times in (1, 10)}, {}
        samples = [
            apart("--build", folder, "--seconds", times * options.seconds)["samples"]
            for times, folder in folders.items()
        ]
        for form in options.formats:
            one, ten = (apart("--measure", each / "dataset", "--formats", form) for each in folders.values())
            rows[form] = {"1x_s": one["s"], "10x_s": ten["s"], "time_ratio": ten["s"] / one["s"]}
            rows[form] |= {"1x_peak_mb": one["peak_mb"], "10x_peak_mb": ten["peak_mb"]}
            rows[form] |= {"10x_written_mb": ten["written_mb"]}
    harness.show("{:,} and {:,} samples".format(*samples), rows)
    harness.finish(options, {"samples": samples, "formats": rows})


if __name__ == "__main__":
    main()
