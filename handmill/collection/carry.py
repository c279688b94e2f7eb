"""Keeping the hands that people have reviewed when their source is detected again.

Other settings look at other frames and may number a frame's hands differently. So each reviewed hand moves
into the new rows as it is, with its `sample_id`, and takes the place of its new detection if there is one.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch
from handmill.storage.reviews import Review, carried_file, read_reviews
from handmill.storage.schema import to_numpy, to_table
from handmill.storage.tables import read_table, stream_tables, take_rows, write_tables

# Batches of other origins hold the same hands under the same ids each time.
_DETECTING = ("collect", "predict")
# Detections this close in time, and in hand sizes, are of the same hand.
_NEAR_S = 0.5
_NEAR_SIZES = 0.6
_PLACE = [
    "sample_id",
    "source_id",
    "frame_index",
    "timestamp",
    "track_id",
    "width",
    "keypoints",
    "confidence",
]


@contextmanager
def carrying_reviewed(dataset: Dataset, batch: Batch) -> Iterator[None]:
    """Add its sources' reviewed hands to a new batch, which the block then enters in the ledger.

    Until it has, a copy lies aside, which the next run uses if this one is killed.
    """
    folder, ledger = dataset.folder, dataset.ledger
    detected = (
        source.id for source in batch.sources if source.state == "done" and batch.origin in _DETECTING
    )
    reviews = read_reviews(folder, detected)
    for source_id, review in reviews.items():
        if (
            (earlier := ledger.get(source_id))
            and earlier.found
            and ledger.batch_of(source_id).origin == batch.origin
        ):
            _set_aside(folder, ledger.batch_of(source_id).hands, source_id, review)
    names = [name for name in map(carried_file, reviews) if folder.exists(name)]
    if names:
        _merge(folder, batch, pa.concat_tables(read_table(folder, name) for name in names))
    yield
    for name in names:
        folder.delete(name)


def _set_aside(folder: Folder, hands: str, source_id: str, review: Review) -> None:
    ids = read_table(folder, hands, ["sample_id"])["sample_id"]
    reviewed = pa.array([*review.verdicts, *review.corrections], pa.string())
    if rows := np.flatnonzero(pc.is_in(ids, reviewed)).tolist():
        tables = list(take_rows(folder, hands, rows))
        write_tables(folder, carried_file(source_id), tables[0].schema, tables)


def _merge(folder: Folder, batch: Batch, carried: pa.Table) -> None:
    """Rewrite the batch's hands with the carried ones among them, by source and frame."""
    new = read_table(folder, batch.hands, _PLACE) if batch.found else carried.slice(0, 0)
    tracks, twins = _find_again(carried, new)
    carried = to_table(carried.schema, {"track_id": tracks}, base=carried)
    stays = ~np.isin(np.arange(len(new)), twins)
    ids = _renumbered(new["sample_id"].to_pylist(), stays, set(carried["sample_id"].to_pylist()))
    sources = pa.array([source.id for source in batch.sources])

    def order(table: pa.Table) -> np.ndarray:
        numbers = np.asarray(pc.index_in(table["source_id"], sources), np.int64)
        return np.asarray((numbers << 32) + to_numpy(table, "frame_index"))

    def merged(waiting: pa.Table) -> Iterator[pa.Table]:
        start = 0
        for table in stream_tables(folder, batch.hands) if len(new) else ():
            rows = slice(start, start := start + len(table))
            due = order(waiting) <= order(table)[-1]
            staying = to_table(carried.schema, {"sample_id": ids[rows]}, base=table).filter(stays[rows])
            both, waiting = pa.concat_tables([staying, waiting.filter(due)]), waiting.filter(~due)
            yield both.take(np.argsort(order(both), kind="stable"))
        yield waiting.take(np.argsort(order(waiting), kind="stable"))

    write_tables(folder, batch.hands, carried.schema, merged(carried))
    batch.sha256[batch.hands] = folder.sha256(batch.hands)
    gained = np.bincount(order(carried)[twins < 0] >> 32, minlength=len(sources))
    for source, count in zip(batch.sources, gained, strict=True):
        source.found += int(count)


def _find_again(carried: pa.Table, new: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Each carried hand's track among the new rows, and the new row of that very hand, or -1."""
    source, frame, time_s, track = (to_numpy(new, name) for name in _PLACE[1:5])
    centre = np.nanmean(_seen(new), axis=1)
    tracks = to_numpy(carried, "track_id") + track.max(initial=-1) + 1
    twins = np.full(len(carried), -1)
    places = zip(carried.select(_PLACE[1:4]).to_pylist(), _seen(carried), strict=True)
    for number, (hand, points) in enumerate(places):
        near = np.flatnonzero(np.abs(time_s - hand["timestamp"]) <= _NEAR_S)
        near = near[(source[near] == hand["source_id"]) & ~np.isin(near, twins[:number], kind="table")]
        size = (np.nanmax(points, axis=0) - np.nanmin(points, axis=0)).max()
        gaps = np.linalg.norm(centre[near] - np.nanmean(points, axis=0), axis=1) / size
        steps = np.abs(frame[near] - hand["frame_index"])
        # A track that is elsewhere in this very frame is another hand's.
        fits = (gaps < _NEAR_SIZES) & ((steps == 0) | ~np.isin(track[near], track[near[steps == 0]]))
        if fits.any():
            best = np.where(fits, steps + gaps, np.inf).argmin()
            tracks[number], twins[number] = track[near[best]], -1 if steps[best] else near[best]
    return tracks, twins


def _seen(hands: pa.Table) -> np.ndarray:
    """The keypoints in frame widths, since a video may come back at another size. NaN where missing."""
    points = to_numpy(hands, "keypoints") / to_numpy(hands, "width")[:, None, None]
    return np.where(to_numpy(hands, "confidence")[..., None] > 0, points, np.nan)


def _renumbered(ids: list[str], stays: np.ndarray, carried: set[str]) -> list[str]:
    """A new hand whose id belongs to a carried one takes the first free number in its frame."""
    taken = carried | set(itertools.compress(ids, stays))
    for row in np.flatnonzero(stays):
        if ids[row] in carried:
            names = (f"{ids[row].rpartition('-')[0]}-{rank}" for rank in itertools.count())
            ids[row] = next(name for name in names if name not in taken)
            taken.add(ids[row])
    return ids
