"""The decoder's part of gpu.py."""

import logging
import math
import resource
import time
from logging.handlers import BufferingHandler

import cv2
import harness
from gpu_kit import Kit

from handmill.media.encoding import write_video
from handmill.media.probing import probe
from handmill.media.video import logger, read_frames, sample


def decoding(kit: Kit) -> harness.Rows:
    """One stream of 1080p H.264. CPU time includes ffmpeg's."""
    size, pictures = ((320, 180), kit.footage()[:12]) if kit.small else ((1920, 1080), [*kit.footage()] * 4)
    write_video(path := kit.scratch / "clip.mp4", (cv2.resize(each, size) for each in pictures), 30)
    video, rows = probe(path), {}
    logger.setLevel(logging.DEBUG)
    logger.addHandler(fallbacks := BufferingHandler(1000))
    for name, fps in {"5 frames a second": 5, "every frame": math.inf}.items():
        indices, row = sample(video, fps), {}
        for prefix, device in {"": kit.device, "cpu_path_": "cpu"}.items():
            wall_s, cpu_s = time.perf_counter(), _cpu_s()
            count = sum(1 for _ in read_frames(video, indices, device=device))
            row[f"{prefix}frames_per_s"] = count / (time.perf_counter() - wall_s)
            row[f"{prefix}cpu_ms_a_frame"] = 1000 * (_cpu_s() - cpu_s) / count
        pairs = zip(*(read_frames(video, indices, device=each) for each in (kit.device, "cpu")), strict=True)
        levels = max(cv2.norm(ours.bgr, theirs.bgr, cv2.NORM_INF) for ours, theirs in pairs)
        rows[name] = row | {"levels_apart": levels, "agrees": levels == 0}
    if fallbacks.buffer:  # and so the CPU was compared with itself
        raise RuntimeError(fallbacks.buffer[0].getMessage())
    return rows


def _cpu_s() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
