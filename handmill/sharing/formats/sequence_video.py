"""A source's sequences as one video at its real speed, with everybody's hands drawn in every frame."""

from collections.abc import Iterator
from itertools import chain, repeat

import numpy as np

from handmill.collection.overlays import write_overlay
from handmill.errors import SourceError
from handmill.hand.arrays import Picture
from handmill.hand.camera import image_vertices
from handmill.hand.model import HandModel
from handmill.hand.render import draw_mesh
from handmill.motion.gaps import FILLED
from handmill.sharing.frames import BLACK, copy_of
from handmill.sharing.job import Job
from handmill.sharing.locator import Report
from handmill.sharing.playback import MESH_COLUMNS, Playback, meshes_of
from handmill.storage.folder import Folder
from handmill.threads import in_parallel

_WINDOW_FRAMES = 256
# One hand in a frame: its mesh in camera space, the camera, and whether it is left and filled in.
_Drawn = tuple[np.ndarray, np.ndarray, bool, bool]


def write(job: Job) -> None:
    for batch in job.batches:
        for source in (each for each in batch.sources if each.has_sequences):
            playback = Playback.open(job.dataset.folder, batch, source)
            rows, errors = range(len(playback.indices)), list[SourceError]()
            with copy_of(job, batch, source) as copy:
                if isinstance(copy, SourceError):
                    errors.append(copy)
                    pictures = playback.pictures(rows, None)
                else:
                    pictures = playback.pictures(rows, copy.footage, copy.delay_s, errors.append)
                _write(playback, pictures, job.dataset.model, job.out)
            job.report(Report(source, error=errors[0], outcome=BLACK) if errors else Report(source))


def _write(playback: Playback, pictures: Iterator[Picture], model: HandModel, out: Folder) -> None:
    rows = range(len(playback.indices))
    hands = chain.from_iterable(
        _hands(playback, rows[at : at + _WINDOW_FRAMES], model) for at in rows[::_WINDOW_FRAMES]
    )

    def draw(frame: tuple[Picture, list[_Drawn]]) -> Picture:
        return _with_hands(*frame, playback.source.width, model)

    fps, counts = _clock(playback)
    drawn = in_parallel(draw, zip(pictures, hands, strict=True))
    write_overlay(out, playback.source.id, chain.from_iterable(map(repeat, drawn, counts)), fps)


def _clock(playback: Playback) -> tuple[float, list[int]]:
    """The video's rate, and how often each frame is repeated so that it lasts until the next one's time."""
    source, times_s = playback.source, playback.timestamps
    steps_s = np.diff(times_s)
    usual_s = float(np.median(steps_s)) if len(steps_s) else 1 / source.fps
    for start_s, _ in source.spans:  # what lies between the parts that were taken is left out
        steps_s[(times_s[:-1] < start_s - usual_s) & (times_s[1:] >= start_s - usual_s)] = usual_s
    ticks = np.round(np.cumsum([0, *steps_s, usual_s]) * source.fps).astype(int)
    return source.fps, np.diff(ticks).tolist()


def _hands(playback: Playback, rows: range, model: HandModel) -> list[list[_Drawn]]:
    hands: list[list[_Drawn]] = [[] for _ in rows]
    for sequence, first in zip(playback.sequences, playback.first_rows, strict=True):
        if (start := max(rows.start, first)) < (stop := min(rows.stop, first + sequence.frames)):
            arrays = sequence.arrays(start - first, stop - first, [*MESH_COLUMNS, "K"])
            meshes, state = meshes_of(model, arrays), arrays["state"]
            for row, side in np.argwhere(state):
                drawn = meshes[row, side], arrays["K"][row], side == 0, state[row, side] == FILLED
                hands[start - rows.start + row].append(drawn)
    return hands


def _with_hands(bgr: Picture, hands: list[_Drawn], source_width: int, model: HandModel) -> Picture:
    picture, scale = bgr.copy(), bgr.shape[1] / source_width
    for mesh, K, is_left, is_filled in sorted(hands, key=lambda hand: -hand[0][:, 2].mean()):
        draw_mesh(picture, (image_vertices(mesh, K) + 0.5) * scale - 0.5, model.faces, is_left, is_filled)
    return picture
