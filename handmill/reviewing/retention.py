"""Keeping the hands that people have reviewed when their source is detected again.

Other settings look at other frames and may number a frame's hands differently. So each reviewed hand moves
into the new rows as it is, with its `sample_id`, and takes the place of its new detection if there is one.
"""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from handmill.storage.dataset import Dataset
from handmill.storage.draft import Draft, require_sound
from handmill.storage.folder import Folder
from handmill.storage.reviews import Review, set_aside_file
from handmill.storage.schema import to_codes, to_numpy, to_table
from handmill.storage.tables import read_schema, read_table, stream_tables, take_rows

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


def retain_reviewed(dataset: Dataset, draft: Draft, reviews: Mapping[str, Review]) -> None:
    """Add to a new batch's hands those that were reviewed among the earlier rows of its sources."""
    ids = [source.id for source in draft.batch.sources if source.state == "done" and source.id in reviews]
    tables = [table for each in ids for table in _reviewed(dataset, each, reviews[each])]
    if tables:
        has_own = "hands" in draft.batch.files
        schema = read_schema(dataset.folder, draft.file("hands")) if has_own else tables[0].schema
        _merge(dataset.folder, draft, pa.concat_tables(to_table(schema, {}, table) for table in tables))


def _reviewed(dataset: Dataset, source_id: str, review: Review) -> Iterator[pa.Table]:
    earlier, name = dataset.ledger.get(source_id), set_aside_file(source_id)
    if earlier and earlier.found:
        require_sound(dataset.folder, batch := dataset.ledger.batch_of(source_id), "hands")
        name = batch.file("hands")
    elif not dataset.folder.exists(name):
        return
    ids = read_table(dataset.folder, name, ["sample_id"])["sample_id"]
    rows = np.flatnonzero(pc.is_in(ids, pa.array([*review.verdicts, *review.corrections], pa.string())))
    yield from take_rows(dataset.folder, name, rows.tolist())


def _merge(folder: Folder, draft: Draft, retained: pa.Table) -> None:
    """Rewrite the batch's hands with the retained ones among them, by source and frame."""
    hands, schema = draft.file("hands"), retained.schema
    new = read_table(folder, hands, _PLACE) if "hands" in draft.batch.files else schema.empty_table()
    tracks, twins = _find_again(retained, new)
    retained = to_table(schema, {"track_id": tracks}, base=retained)
    stays = ~np.isin(np.arange(len(new)), twins)
    ids = _renumbered(new["sample_id"].to_pylist(), stays, set(retained["sample_id"].to_pylist()))

    def order(table: pa.Table) -> np.ndarray:
        numbers = to_codes(table["source_id"], draft.batch.source_ids, np.int64)
        return np.asarray((numbers << 32) + to_numpy(table, "frame_index"))

    def merged(waiting: pa.Table) -> Iterator[pa.Table]:
        start = 0
        for table in stream_tables(folder, hands) if len(new) else ():
            rows = slice(start, start := start + len(table))
            due = order(waiting) <= order(table)[-1]
            staying = to_table(schema, {"sample_id": ids[rows]}, base=table).filter(stays[rows])
            both, waiting = pa.concat_tables([staying, waiting.filter(due)]), waiting.filter(~due)
            yield both.take(np.argsort(order(both), kind="stable"))
        yield waiting.take(np.argsort(order(waiting), kind="stable"))

    draft.write(folder, "hands", schema, merged(retained))


def _find_again(retained: pa.Table, new: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Each retained hand's track among the new rows, and the new row of that very hand, or -1."""
    source, frame, time_s, track = (to_numpy(new, name) for name in _PLACE[1:5])
    centre = np.nanmean(_seen(new), axis=1)
    tracks = to_numpy(retained, "track_id") + track.max(initial=-1) + 1
    twins = np.full(len(retained), -1)
    places = zip(retained.select(_PLACE[1:4]).to_pylist(), _seen(retained), strict=True)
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


def _renumbered(ids: list[str], stays: np.ndarray, retained: set[str]) -> list[str]:
    """A new hand whose id belongs to a retained one takes the first free number in its frame."""
    taken = retained | set(itertools.compress(ids, stays))
    for row in np.flatnonzero(stays):
        if ids[row] in retained:
            names = (f"{ids[row].rpartition('-')[0]}-{rank}" for rank in itertools.count())
            ids[row] = next(name for name in names if name not in taken)
            taken.add(ids[row])
    return ids
