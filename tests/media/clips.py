"""Small clips with each frame's number burnt into its picture."""

import subprocess

import cv2
import imageio_ffmpeg
import numpy as np

WIDTH, HEIGHT, BITS = 128, 96, 8


def run_ffmpeg(*args, data=None):
    """Strings are split into words; paths are passed whole."""
    words = [word for arg in args for word in (arg.split() if isinstance(arg, str) else [arg])]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", *words]
    return subprocess.run(command, input=data or b"", check=True, capture_output=True).stdout


def picture(number, seed=0):
    """A drifting texture, which frames must predict from one another, under a row of bits."""
    texture = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    bgr = np.roll(cv2.resize(texture, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC), number, axis=1)
    bits = (number >> np.arange(BITS)) & 1
    bgr[:16] = np.repeat(bits * 255, WIDTH // BITS)[:, None]
    return bgr


def burnt_number(bgr):
    height, width = bgr.shape[:2]
    cells = bgr[height // 12, (np.arange(BITS) * 2 + 1) * width // (2 * BITS), 1]
    return int((cells > 128) @ (1 << np.arange(BITS)))


def encode(path, options="", numbers=range(120), fps=30):
    """A clip of numbered frames; by default H.264 with B-frames and a keyframe every 25."""
    raw = f"-f rawvideo -pix_fmt bgr24 -s {WIDTH}x{HEIGHT} -r {fps} -i -"
    defaults = "-c:v libx264 -pix_fmt yuv420p -g 25 -bf 3 -b_strategy 0 -sc_threshold 0 -threads 1"
    run_ffmpeg(raw, defaults, options, path, data=b"".join(picture(n).tobytes() for n in numbers))
    return path


def write(path, content=None):
    """A file in a new folder; by default, one that is like no other."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = b"\0" + bytes(path) if content is None else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
