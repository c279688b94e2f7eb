"""Long footage for the benchmarks of commands: a folder's clips, cut together as 720p H.264."""

import math
import random
from pathlib import Path

import ffmpeg
import imageio_ffmpeg

from handmill.media.probing import probe

FPS = 30
WIDTH, HEIGHT = 1280, 720


def build_footage(clips_folder: Path, cache: Path, minutes: float) -> list[Path]:
    """Files that last `minutes` or more together. Each holds every clip once, and no two are alike."""
    clips = sorted(path for path in clips_folder.rglob("*") if path.suffix in (".mp4", ".mkv"))
    file_s = sum(probe(clip).duration_s for clip in clips)
    files = [cache / f"mixed_{number}.mp4" for number in range(math.ceil(minutes * 60 / file_s))]
    cache.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(files):
        if not path.exists():
            _cut_together(clips, path, seed=number)
    return files


def _cut_together(clips: list[Path], path: Path, seed: int) -> None:
    """The clips in a seeded order. Odd seeds mirror them, and each pair of seeds moves 5% closer."""
    zoom = 1 + 0.05 * (seed // 2)
    shots = [
        ffmpeg.input(clip)
        .video.filter("fps", FPS)
        .filter("crop", f"iw/{zoom}", f"ih/{zoom}")
        .filter("scale", WIDTH, HEIGHT, force_original_aspect_ratio="decrease", force_divisible_by=2)
        .filter("pad", WIDTH, HEIGHT, -1, -1)
        .filter("setsar", 1)
        for clip in random.Random(seed).sample(clips, len(clips))
    ]
    film = ffmpeg.concat(*shots).filter("hflip" if seed % 2 else "null")
    partial = path.with_suffix(".part")
    h264 = {"vcodec": "libx264", "preset": "veryfast", "crf": 23, "g": 5 * FPS, "pix_fmt": "yuv420p"}
    encode = film.output(str(partial), f="mp4", r=FPS, **h264).overwrite_output()
    encode.run(cmd=imageio_ffmpeg.get_ffmpeg_exe(), quiet=True)
    partial.replace(path)
