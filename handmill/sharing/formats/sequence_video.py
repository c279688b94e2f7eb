"""A source's sequences as one video at its real speed, with everybody's hands drawn in every frame."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat

import numpy as np
import pyarrow as pa

from handmill.collection.downloads import kept_videos
from handmill.collection.overlays import write_overlay
from handmill.hand.arrays import Picture
from handmill.hand.camera import image_vertices
from handmill.hand.model import HandModel
from handmill.hand.render import draw_mesh
from handmill.motion.gaps import FILLED
from handmill.reviewing.labels import label_vertices
from handmill.sharing.frames import own_copies
from handmill.sharing.locator import FootageLocator, Report
from handmill.sharing.matching import Match
from handmill.sharing.playback import MESH_COLUMNS, Playback, meshes_of
from handmill.sharing.shards import Samples
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.schema import MESH, extended, to_table
from handmill.storage.tables import take_rows
from handmill.threads import in_parallel

_WINDOW_FRAMES = 256
_CHECKED_HANDS = 200
# One hand in a frame: its mesh in camera space, the camera, and whether it is left and filled in.
_Drawn = tuple[np.ndarray, np.ndarray, bool, bool]


def write(
    dataset: Dataset, locator: FootageLocator, out: Folder, on_source: Callable[[Report], None]
) -> None:
    folder, kept = dataset.folder, kept_videos(dataset.folder)
    for source in (each for each in dataset.ledger if each.has_sequences):
        playback = Playback.open(folder, dataset.ledger.batch_of(source.id), source)
        landmarks = Samples(source, partial(_landmarks, playback, dataset.model))
        with own_copies(folder, source, kept.get(source.id)) as own, locator.find(landmarks, own) as found:
            _write(playback, found if isinstance(found, Match) else None, dataset.model, out)
            on_source(Report(source, error=None if isinstance(found, Match) else found))


def _landmarks(playback: Playback, model: HandModel) -> Iterator[pa.Table]:
    """Hands from all over the source, by which a copy of it is checked. It may have no samples."""
    rows = range(playback.hand_rows[0], playback.hand_rows[-1])
    chosen = rows[:: len(rows) // _CHECKED_HANDS + 1]
    hands = pa.concat_tables(take_rows(playback.folder, playback.batch.file("hands"), chosen))
    hands = hands.filter(hands["valid"])
    yield to_table(extended(hands.schema, MESH), {"vertices": label_vertices(model, hands)}, base=hands)


def _write(playback: Playback, found: Match | None, model: HandModel, out: Folder) -> None:
    rows = range(len(playback.indices))
    pictures = (
        playback.pictures(rows, found.footage, _delay_s(playback, found))
        if found
        else playback.pictures(rows, None)
    )
    hands = chain.from_iterable(
        _hands(playback, rows[at : at + _WINDOW_FRAMES], model) for at in rows[::_WINDOW_FRAMES]
    )

    def draw(frame: tuple[Picture, list[_Drawn]]) -> Picture:
        return _with_hands(*frame, playback.source.width, model)

    fps, counts = _clock(playback)
    drawn = in_parallel(draw, zip(pictures, hands, strict=True))
    write_overlay(out, playback.source.id, chain.from_iterable(map(repeat, drawn, counts)), fps)


def _delay_s(playback: Playback, found: Match) -> float:
    """How much later the copy shows the same frames."""
    own_s = np.interp(list(found.indices), playback.indices, playback.timestamps)
    return float(np.median(found.footage.timestamps[list(found.indices.values())] - own_s))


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
